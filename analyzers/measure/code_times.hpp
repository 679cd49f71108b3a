// Which lines of the job's code take the time, and which take more of it than they did.
#pragma once

#include <functional>
#include <map>

#include "analyzers/model/frames.hpp"
#include "analyzers/model/run.hpp"

namespace ampscope {

struct SampledTime {
  double time = 0;
  double variance = 0;

  void add(SampledTime more, double weight = 1) {
    time += more.time * weight;
    variance += more.variance * weight * weight;
  }
};

/// Means a step, by stack.
using CodeTimes = std::map<std::vector<Frame>, SampledTime>;

using StepChoice = std::function<bool(const Rank&, const Step&)>;
inline bool is_steady_step(const Rank& /*rank*/, const Step& step) { return step.steady; }

/// Over the chosen steps that have detail, of all ranks. Nothing if none of them has stacks.
std::optional<CodeTimes> code_times(const Run& run, const StepChoice& counts,
                                    std::optional<IdleCause> cause = {});

/// A line of code, and what it costs a step.
struct CodeLine {
  Frame place;
  Nanoseconds time = 0;
  /// The time is that of the whole function, in which this line only has the most.
  bool is_spread = false;
  std::optional<Frame> inside;  ///< The line of an installed package that has most of the time.
  std::optional<Frame> caller;  ///< The user's line from which most of it is called.
  std::optional<double> calls;
  std::string module;
};

/// Whether the two sides ran the same version of the code, or an edit may have moved its lines.
enum class Lines { fixed, may_have_moved };

/// At most one line of each function, whose time has grown by more than sampling explains. The most first.
std::vector<CodeLine> grown_lines(const CodeTimes& before, const CodeTimes& after,
                                  Lines lines = Lines::fixed);

/// The lines that wait for the GPU, with means over steps and ranks. The most costly first.
std::vector<CodeLine> synchronising_lines(const Run& run);
/// The same for the lines that call collectives of no known purpose.
std::vector<CodeLine> communicating_lines(const Run& run);

}  // namespace ampscope
