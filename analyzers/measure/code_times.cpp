#include "analyzers/measure/code_times.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

/// A line, with the time of each frame that was seen inside it or around it.
struct LineTimes {
  Frame place;
  SampledTime own;
  std::map<Frame, double> insides;
  std::map<Frame, double> callers;
};
using FunctionTimes = std::map<int, LineTimes>;
/// Two checkouts of a project lie in different folders, so a function is known by its file's name.
using FunctionName = std::pair<std::string_view, std::string_view>;
using Functions = std::map<FunctionName, FunctionTimes>;

FunctionName name_of(const Frame& frame) { return {frame.file_name(), frame.function}; }

/// The user's line in a stack, and the frames on either side of it.
CodeLine line_of(const std::vector<Frame>& stack) {
  const Frame& place = place_in(stack);
  return {.place = place,
          .inside = &place != &stack.front() ? std::optional(stack.front()) : std::nullopt,
          .caller = &place != &stack.back() ? std::optional(*std::next(&place)) : std::nullopt};
}

Functions by_function(const CodeTimes& times) {
  Functions functions;
  for (const auto& [stack, time] : times) {
    const Frame& place = place_in(stack);
    LineTimes& line = functions[name_of(place)].try_emplace(place.line, place).first->second;
    line.own.add(time);
    const CodeLine seen = line_of(stack);
    if (seen.inside) line.insides[*seen.inside] += time.time;
    if (seen.caller) line.callers[*seen.caller] += time.time;
  }
  return functions;
}

const LineTimes& line_in(const FunctionTimes& function, int number) {
  static const LineTimes kNone;
  const auto found = function.find(number);
  return found != function.end() ? found->second : kNone;
}

SampledTime total_of(const FunctionTimes& function) {
  SampledTime total;
  for (const auto& [number, line] : function) total.add(line.own);
  return total;
}

SampledTime growth_of(SampledTime before, SampledTime after) {
  after.add(before, -1);
  return after;
}

bool is_sure(SampledTime growth) {
  return growth.time > thresholds::kSampledMargin * std::sqrt(growth.variance);
}

double likeness(const LineTimes& old, const LineTimes& now) {
  // Of two lines with about the old time, the one that has kept its number is the likelier.
  constexpr double kForSameNumber = 1.2;
  const auto [less, more] = std::minmax(old.own.time, now.own.time);
  return less * share(less, more) * (old.place.line == now.place.line ? kForSameNumber : 1);
}

/// The old lines under the numbers that they have after an edit, without those that it removed. Lines keep
/// their order, so this is the alignment of two sequences in which the times are the most alike.
FunctionTimes renumbered(const FunctionTimes& before, const FunctionTimes& after) {
  constexpr std::size_t kMostPairs = 1'000'000;
  if (before.size() * after.size() > kMostPairs) return before;
  std::vector<const LineTimes*> old;
  std::vector<const LineTimes*> now;
  for (const auto& [number, line] : before) old.push_back(&line);
  for (const auto& [number, line] : after) now.push_back(&line);
  // best[i][j] is the likeness of the first i old lines and the first j new ones.
  std::vector best(old.size() + 1, std::vector<double>(now.size() + 1));
  for (std::size_t i = 1; i <= old.size(); ++i) {
    for (std::size_t j = 1; j <= now.size(); ++j)
      best[i][j] =
          std::max({best[i - 1][j], best[i][j - 1], best[i - 1][j - 1] + likeness(*old[i - 1], *now[j - 1])});
  }
  FunctionTimes lines;
  for (std::size_t i = old.size(), j = now.size(); i > 0 && j > 0;) {
    if (best[i][j] == best[i - 1][j]) {
      --i;
    } else if (best[i][j] == best[i][j - 1]) {
      --j;
    } else {
      lines.emplace(now[--j]->place.line, *old[--i]);
    }
  }
  return lines;
}

/// The frame that has most of a line's growth, if one has.
std::optional<Frame> grown_frame(const std::map<Frame, double>& before, const std::map<Frame, double>& after,
                                 double growth) {
  std::map<FunctionName, double> by_name;
  for (const auto& [frame, time] : before) by_name[name_of(frame)] -= time;
  for (const auto& [frame, time] : after) by_name[name_of(frame)] += time;
  for (const auto& [frame, time] : after) {
    const auto old = before.find(frame);
    const double own = time - (old != before.end() ? old->second : 0);
    // A frame that an edit has moved looks new, but its function has not grown.
    if (std::min(own, by_name[name_of(frame)]) > growth / 2) return frame;
  }
  return std::nullopt;
}

std::optional<CodeLine> grown_line(const FunctionTimes& before, const FunctionTimes& after, Lines lines) {
  const FunctionTimes kept = lines == Lines::may_have_moved ? renumbered(before, after) : before;
  const SampledTime whole = growth_of(total_of(before), total_of(after));
  const auto growth_at = [&](int number) {
    return growth_of(line_in(kept, number).own, after.at(number).own);
  };
  // Lines that have changed places look new. The function's growth is still right, and tells which of them
  // is.
  const auto is_heavy = [](const auto& each) { return is_sure(each.second.own); };
  const bool some_are_gone = std::ranges::count_if(kept, is_heavy) < std::ranges::count_if(before, is_heavy);
  const int number = std::ranges::max_element(after, {}, [&](const auto& each) {
                       const double time = growth_at(each.first).time;
                       return some_are_gone ? -std::abs(time - whole.time) : time;
                     })->first;
  const SampledTime growth = growth_at(number);
  const bool is_spread = is_sure(whole) && growth.time < whole.time / 2;
  if (!is_spread && !is_sure(growth)) return std::nullopt;
  const LineTimes& now = after.at(number);
  const LineTimes& then = line_in(kept, number);
  const double time = is_spread       ? whole.time
                      : some_are_gone ? std::min(growth.time, whole.time)
                                      : growth.time;
  return CodeLine{.place = now.place,
                  .time = std::llround(time),
                  .is_spread = is_spread,
                  .inside = grown_frame(then.insides, now.insides, time),
                  .caller = grown_frame(then.callers, now.callers, time)};
}

/// A function that has left one file and appears in another, as when a script is copied, takes its new name.
void follow_to_other_files(Functions& before, const Functions& after) {
  for (const FunctionName& name : std::views::keys(after)) {
    if (before.contains(name)) continue;
    const auto has_left = [&](const Functions::value_type& old) {
      return old.first.second == name.second && !after.contains(old.first);
    };
    if (std::ranges::count_if(before, has_left) != 1) continue;
    auto moved = before.extract(std::ranges::find_if(before, has_left));
    moved.key() = name;
    before.insert(std::move(moved));
  }
}

/// What the functions have lost that are gone, or most of which is. An edit may have put it anywhere.
double time_moved_out(const Functions& before, const Functions& after) {
  double moved = 0;
  for (const auto& [name, function] : before) {
    const auto now = after.find(name);
    const SampledTime left = now != after.end() ? total_of(now->second) : SampledTime();
    const SampledTime lost = growth_of(left, total_of(function));
    if (is_sure(lost) && lost.time > left.time) moved += lost.time;
  }
  return moved;
}

std::set<std::int64_t> chosen_steps(const Rank& rank, const StepChoice& counts) {
  std::set<std::int64_t> numbers;
  for (std::size_t index = 0; index < rank.steps.size(); ++index) {
    if (rank.split_of(index) && counts(rank, rank.steps[index])) numbers.insert(rank.steps[index].number);
  }
  return numbers;
}

/// The calls of some steps of each rank, by stack.
class CallTotals {
 public:
  void add(const std::vector<CallSite>& sites, const std::set<std::int64_t>& steps) {
    steps_ += steps.size();
    for (const CallSite& each : sites) {
      if (!steps.contains(each.step)) continue;
      CallSite& sum = sums_.try_emplace(each.stack, CallSite{.module = each.module}).first->second;
      sum.calls += each.calls;
      sum.time += each.time;
    }
  }

  std::vector<CodeLine> lines(const Run& run) const {
    std::map<std::pair<Frame, std::optional<Frame>>, CodeLine> by_line;
    for (const auto& [stack, sum] : sums_) {
      const std::vector<Frame> frames = frames_of(run.text(stack));
      if (frames.empty()) continue;
      CodeLine seen = line_of(frames);
      seen.module = run.text(sum.module);
      CodeLine& line = by_line.try_emplace({seen.place, seen.inside}, seen).first->second;
      line.time += sum.time / static_cast<Nanoseconds>(steps_);
      line.calls = line.calls.value_or(0) + share(sum.calls, steps_);
      if (line.caller != seen.caller) line.caller.reset();
      if (line.module != seen.module) line.module.clear();
    }
    std::vector<CodeLine> lines;
    lines.reserve(by_line.size());
    for (auto& [key, line] : by_line) lines.push_back(std::move(line));
    std::ranges::stable_sort(lines, std::greater(), &CodeLine::time);
    return lines;
  }

 private:
  std::map<StringId, CallSite> sums_;
  std::size_t steps_ = 0;
};

}  // namespace

std::optional<CodeTimes> code_times(const Run& run, const StepChoice& counts,
                                    std::optional<IdleCause> cause) {
  std::map<StringId, SampledTime> sums;
  std::size_t steps = 0;
  for (const Rank& rank : run.ranks) {
    if (!rank.code.has_stacks) continue;
    const std::set<std::int64_t> chosen = chosen_steps(rank, counts);
    steps += chosen.size();
    for (const StackTime& each : rank.code.times) {
      if (each.cause == cause.value_or(each.cause) && chosen.contains(each.step))
        sums[each.stack].add({static_cast<double>(each.time), static_cast<double>(each.variance)});
    }
  }
  if (steps == 0) return std::nullopt;
  CodeTimes times;
  for (const auto& [stack, sum] : sums) {
    if (const std::vector<Frame> frames = frames_of(run.text(stack)); !frames.empty())
      times[frames].add(sum, share(1, steps));
  }
  return times;
}

std::vector<CodeLine> grown_lines(const CodeTimes& before, const CodeTimes& after, Lines lines) {
  Functions old_functions = by_function(before);
  const Functions functions = by_function(after);
  double moved = 0;
  if (lines == Lines::may_have_moved) {
    follow_to_other_files(old_functions, functions);
    moved = time_moved_out(old_functions, functions);
  }
  std::vector<CodeLine> grown;
  for (const auto& [name, function] : functions) {
    auto line = grown_line(old_functions[name], function, lines);
    // Code that was only renamed, or moved to another function, looks new there.
    if (line && static_cast<double>(line->time) >= 2 * moved) grown.push_back(std::move(*line));
  }
  std::ranges::stable_sort(grown, std::greater(), &CodeLine::time);
  return grown;
}

std::vector<CodeLine> synchronising_lines(const Run& run) {
  CallTotals totals;
  for (const Rank& rank : run.ranks) {
    if (rank.code.has_stacks) totals.add(rank.code.synchronisations, chosen_steps(rank, is_steady_step));
  }
  return totals.lines(run);
}

std::vector<CodeLine> communicating_lines(const Run& run) {
  const auto after_warm_up = [](const Rank& /*rank*/, const Step& step) { return !step.warm_up; };
  CallTotals totals;
  for (const Rank& rank : run.ranks) {
    // The hook looks for the callers only on a few sampled steps, which are not steady.
    const std::set<std::int64_t> usable = chosen_steps(rank, after_warm_up);
    std::set<std::int64_t> with_callers;
    for (const CallSite& each : rank.code.collectives) {
      if (usable.contains(each.step)) with_callers.insert(each.step);
    }
    totals.add(rank.code.collectives, with_callers);
  }
  return totals.lines(run);
}

}  // namespace ampscope
