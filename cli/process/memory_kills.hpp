#pragma once

#include <cstdint>
#include <optional>

namespace ampscope::cli {

/// How many processes of this one's cgroup the kernel has ever killed for lack of memory. Nothing where the
/// kernel does not say.
std::optional<std::int64_t> count_memory_kills();

}  // namespace ampscope::cli
