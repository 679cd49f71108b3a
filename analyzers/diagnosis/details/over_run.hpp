// What the findings about the whole run, the model's parts and memory hold.
#pragma once

#include "analyzers/measure/modules.hpp"
#include "analyzers/measure/run_time.hpp"
#include "analyzers/memory/growth.hpp"

namespace ampscope {

/// The finding gives the cause, the ranks and the phase.
struct Stalls {
  double share = 0;  ///< Of the time after warm-up.
  std::int64_t slow_steps = 0;
  std::int64_t steps = 0;
  Nanoseconds worst = 0;
  bool in_turn = false;  ///< The ranks stall in different steps, so that each waits for all.
  bool others_wait = false;
  Cause side = Cause::unknown;
};

struct SlowerPace {
  Slowdown slowdown;
  bool on_all_ranks = false;
  bool has_summaries = false;  ///< The input is a recording, and some of its steps lack detail.
};

struct Fp32Matmul {
  double share_of_step = 0;
  std::string device;
  bool has_tf32 = false;
};

/// A loss of a tenth or more that no finding accounts for.
struct Unexplained {
  enum class Kind { slow_steps, thrown_away, waiting, idle, copies };
  Kind kind = Kind::idle;
  double share = 0;  ///< Of the time after warm-up for the first two, and else of a step.
};
template <>
inline constexpr auto kNames<Unexplained::Kind> =
    names("slow_steps", "thrown_away", "waiting", "idle", "copies");

}  // namespace ampscope
