#pragma once

#include "tracer/records/names.hpp"

namespace ampscope {

/// Why a rank is late, or a step slow.
enum class Cause {
  host,           ///< Its GPU idles, waiting for launches.
  device,         ///< Its kernels take longer.
  expert_load,    ///< Its experts get more tokens.
  communication,  ///< No rank's own time has grown.
  garbage_collection,
  allocator,
  checkpoint,
  evaluation,
  compilation,
  data,
  uneven_batches,
  unknown,
};
template <>
inline constexpr auto kNames<Cause> =
    names("host", "device", "expert_load", "communication", "garbage_collection", "allocator", "checkpoint",
          "evaluation", "compilation", "data", "uneven_batches", "unknown");

}  // namespace ampscope
