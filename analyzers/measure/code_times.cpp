#include "analyzers/measure/code_times.hpp"

#include <algorithm>
#include <cmath>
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

FunctionName name_of(const Frame& frame) { return {frame.file_name(), frame.function}; }

std::map<FunctionName, FunctionTimes> by_function(const CodeTimes& times) {
  std::map<FunctionName, FunctionTimes> functions;
  for (const auto& [stack, time] : times) {
    const Frame& place = place_in(stack);
    LineTimes& line = functions[name_of(place)].try_emplace(place.line, place).first->second;
    line.own.add(time);
    if (&place != &stack.front()) line.insides[stack.front()] += time.time;
    if (&place != &stack.back()) line.callers[*std::next(&place)] += time.time;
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

/// By how many lines an edit has moved the function. It has not while its heaviest line stays in place.
int shift_between(const FunctionTimes& before, const FunctionTimes& after) {
  const auto heaviest =
      std::ranges::max_element(before, {}, [](const auto& each) { return each.second.own.time; });
  if (heaviest == before.end() || line_in(after, heaviest->first).own.time > heaviest->second.own.time / 2)
    return 0;
  const auto likeness = [&](int shift) {
    double sum = 0;
    for (const auto& [number, line] : before) {
      const auto [less, more] = std::minmax(line.own.time, line_in(after, number + shift).own.time);
      sum += less * share(less, more);
    }
    return sum;
  };
  int best = 0;
  for (const auto& [number, line] : after) {
    if (likeness(number - heaviest->first) > likeness(best)) best = number - heaviest->first;
  }
  return best;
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
  const int shift = lines == Lines::may_have_moved ? shift_between(before, after) : 0;
  const SampledTime whole = growth_of(total_of(before), total_of(after));
  const auto growth_at = [&](int number) {
    return growth_of(line_in(before, number - shift).own, after.at(number).own);
  };
  // Lines below an insertion move further than those above it, and so look new. The function's growth is
  // still right, and tells which of them is.
  const bool some_are_gone =
      lines == Lines::may_have_moved && std::ranges::any_of(before, [&](const auto& each) {
        return is_sure(each.second.own) && !after.contains(each.first + shift);
      });
  const int number = std::ranges::max_element(after, {}, [&](const auto& each) {
                       const double time = growth_at(each.first).time;
                       return some_are_gone ? -std::abs(time - whole.time) : time;
                     })->first;
  const SampledTime growth = growth_at(number);
  const bool is_spread = is_sure(whole) && growth.time < whole.time / 2;
  if (!is_spread && !is_sure(growth)) return std::nullopt;
  const LineTimes& now = after.at(number);
  const LineTimes& then = line_in(before, number - shift);
  const double time = is_spread       ? whole.time
                      : some_are_gone ? std::min(growth.time, whole.time)
                                      : growth.time;
  return CodeLine{.place = now.place,
                  .time = std::llround(time),
                  .is_spread = is_spread,
                  .inside = grown_frame(then.insides, now.insides, time),
                  .caller = grown_frame(then.callers, now.callers, time)};
}

std::set<std::int64_t> chosen_steps(const Rank& rank, const StepChoice& counts) {
  std::set<std::int64_t> numbers;
  for (std::size_t index = 0; index < rank.steps.size(); ++index) {
    if (rank.split_of(index) && counts(rank, rank.steps[index])) numbers.insert(rank.steps[index].number);
  }
  return numbers;
}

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
  auto old_functions = by_function(before);
  std::vector<CodeLine> grown;
  for (const auto& [name, function] : by_function(after)) {
    if (auto line = grown_line(old_functions[name], function, lines)) grown.push_back(std::move(*line));
  }
  std::ranges::stable_sort(grown, std::greater(), &CodeLine::time);
  return grown;
}

std::vector<CodeLine> calling_lines(const Run& run, std::vector<CallSite> CodeProfile::* calls,
                                    const StepChoice& counts) {
  std::map<StringId, CallSite> sums;
  std::size_t steps = 0;
  for (const Rank& rank : run.ranks) {
    const std::set<std::int64_t> chosen = chosen_steps(rank, counts);
    std::set<std::int64_t> with_calls;
    for (const CallSite& each : rank.code.*calls) {
      if (!chosen.contains(each.step)) continue;
      with_calls.insert(each.step);
      CallSite& sum = sums.try_emplace(each.stack, CallSite{.module = each.module}).first->second;
      sum.calls += each.calls;
      sum.time += each.time;
    }
    steps += with_calls.size();
  }
  std::map<std::pair<Frame, std::optional<Frame>>, CodeLine> by_line;
  for (const auto& [stack, sum] : sums) {
    const std::vector<Frame> frames = frames_of(run.text(stack));
    if (frames.empty()) continue;
    const Frame& place = place_in(frames);
    const auto inside = &place != &frames.front() ? std::optional(frames.front()) : std::nullopt;
    const auto caller = &place != &frames.back() ? std::optional(*std::next(&place)) : std::nullopt;
    const CodeLine first{.place = place, .inside = inside, .caller = caller, .module = run.text(sum.module)};
    CodeLine& line = by_line.try_emplace({place, inside}, first).first->second;
    line.time += sum.time / static_cast<Nanoseconds>(steps);
    line.calls = line.calls.value_or(0) + share(sum.calls, steps);
    if (line.caller != caller) line.caller.reset();
    if (line.module != first.module) line.module.clear();
  }
  std::vector<CodeLine> lines;
  lines.reserve(by_line.size());
  for (auto& [key, line] : by_line) lines.push_back(std::move(line));
  std::ranges::stable_sort(lines, std::greater(), &CodeLine::time);
  return lines;
}

}  // namespace ampscope
