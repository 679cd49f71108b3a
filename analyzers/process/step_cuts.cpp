#include "analyzers/process/step_cuts.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using Optimizers = std::set<std::string_view>;

/// With fewer updates in view, what every step does cannot be told from what one step did.
constexpr std::ptrdiff_t kFewestUpdatesForRoutine = 3;

struct Call {
  UpdateCall call;
  std::size_t range = 0;      ///< The provisional step that holds it.
  bool closes_range = false;  ///< That step ended with it.
  bool is_attempt = true;     ///< Not so for gradients that are discarded within a step.
  bool ends_step = false;
  bool is_guess = false;  ///< Nothing says whether the next update belongs to its step.
};

bool any_between(const std::vector<Nanoseconds>& times, Nanoseconds from, Nanoseconds until) {
  const auto first = std::ranges::upper_bound(times, from);
  return first != times.end() && *first < until;
}

std::int64_t number_of(const Range& step) { return static_cast<std::int64_t>(*step.value); }

/// A capture that opens in mid-step has calls that no range holds. They are left out.
std::vector<Call> calls_in_ranges(const LoopCalls& loop) {
  std::vector<Call> calls;
  for (const UpdateCall& call : loop.updates) {
    // A step that was cut at a call ends at that very time, and the next one starts at it.
    const auto after = std::ranges::lower_bound(loop.provisional, call.time, {}, &Range::start);
    if (after == loop.provisional.begin() || call.time > std::prev(after)->end) continue;
    const Range& range = *std::prev(after);
    const auto place = static_cast<std::size_t>(after - loop.provisional.begin() - 1);
    if (!calls.empty() && calls.back().range == place) calls.back().closes_range = false;
    calls.push_back({call, place, !range.open && !any_between(loop.backwards, call.time, range.end)});
  }
  return calls;
}

/// The fewest times that gradients were discarded between two updates.
std::int64_t routine_discards(const std::vector<Call>& calls) {
  std::int64_t fewest = std::numeric_limits<std::int64_t>::max();
  std::int64_t count = 0;
  for (const Call& each : calls) {
    if (!each.call.discarded) fewest = std::min(fewest, count);
    count = each.call.discarded ? count + 1 : 0;
  }
  return fewest;
}

/// A loop with a scaler of its own, or one that checks its norm, skips a step by discarding the gradients.
/// But sharpness-aware and adversarial training discard a pass in every step, and a warm-up does so once.
void find_dropped_steps(const LoopCalls& loop, std::vector<Call>& calls) {
  const auto updates = std::ranges::count_if(calls, [](const Call& each) { return !each.call.discarded; });
  const std::int64_t routine = routine_discards(calls);
  bool is_warm_up = number_of(loop.provisional.front()) == 0;
  std::int64_t in_a_row = 0;
  for (Call& each : calls) {
    const UpdateCall& call = each.call;
    in_a_row = call.discarded ? in_a_row + 1 : 0;
    is_warm_up = is_warm_up && call.discarded;
    if (!call.discarded) continue;
    const auto later_pass = std::ranges::upper_bound(loop.backwards, call.time);
    const bool has_moved_on =
        later_pass != loop.backwards.begin() && any_between(loop.batches, *std::prev(later_pass), call.time);
    const bool is_unusual =
        updates < kFewestUpdatesForRoutine ? each.closes_range : !is_warm_up && in_a_row > routine;
    each.is_attempt =
        call.hidden_scaler || loop.not_finite.contains(call.serial) || has_moved_on || is_unusual;
  }
}

Optimizers optimizers_of(const Call& each, const StringPool& strings) {
  Optimizers optimizers;
  for (std::string_view list = strings[each.call.optimizers]; !list.empty();)
    optimizers.insert(take_until(list, ','));
  return optimizers;
}

bool overlap(const Optimizers& left, const Optimizers& right) {
  return std::ranges::any_of(left, [&right](std::string_view each) { return right.contains(each); });
}

/// An optimizer that has a pass of its own, and runs only between the others' updates, may be the end of one
/// step or the start of the next. It is taken for the end if the run ends with it.
StringId trailing_optimizer(const std::vector<Call*>& attempts) {
  const StringId last = attempts.back()->call.optimizers;
  const auto is_last = [last](const Call* each) { return each->call.optimizers == last; };
  const auto twice_in_a_row = [&](const Call* left, const Call* right) {
    return is_last(left) && is_last(right);
  };
  const bool trails = std::ranges::count_if(attempts, is_last) > 1 &&
                      std::ranges::adjacent_find(attempts, twice_in_a_row) == attempts.end();
  return trails ? last : kNoString;
}

/// Whether the next thing that the loop did after this time was to fetch a batch.
bool batch_follows(const LoopCalls& loop, Nanoseconds time) {
  const auto pass = std::ranges::upper_bound(loop.backwards, time);
  return pass != loop.backwards.end() && any_between(loop.batches, time, *pass);
}

/// A step ends before the next batch, and before an optimizer runs for the second time. Another optimizer
/// stays in it if that uses the same gradients, if the job was waiting for it, or if it is the last to work
/// on the batch.
void find_ends(const LoopCalls& loop, const StringPool& strings, std::vector<Call>& calls) {
  std::vector<Call*> attempts;
  for (Call& each : calls) {
    if (each.is_attempt) attempts.push_back(&each);
  }
  if (attempts.empty()) return;
  const StringId trailing = trailing_optimizer(attempts);
  Optimizers in_step;
  bool is_complete = false;
  for (std::size_t index = 0; index < attempts.size(); ++index) {
    Call& each = *attempts[index];
    in_step.merge(optimizers_of(each, strings));
    is_complete = is_complete || each.closes_range || each.call.discarded;
    if (index + 1 == attempts.size()) {
      each.ends_step = is_complete;
      return;
    }
    const Call& next = *attempts[index + 1];
    const bool may_join = !overlap(in_step, optimizers_of(next, strings)) &&
                          !any_between(loop.batches, each.call.time, next.call.time);
    const bool joins = !any_between(loop.backwards, each.call.time, next.call.time) || !is_complete ||
                       batch_follows(loop, next.call.time);
    const bool takes_over =
        index + 2 < attempts.size() && attempts[index + 2]->call.optimizers == next.call.optimizers;
    each.is_guess = may_join && !joins && !takes_over;
    each.ends_step = !(may_join && (joins || next.call.optimizers == trailing));
    if (!each.ends_step) continue;
    in_step.clear();
    is_complete = false;
  }
}

/// Makes the steps' ranges, one provisional range at a time.
class Cutter {
 public:
  explicit Cutter(const LoopCalls& loop) : loop_(loop), number_(loop.shift) {
    if (loop.shift != 0) cuts_.shifts[std::numeric_limits<std::int64_t>::min()] = loop.shift;
  }

  void begin_range(const Range& range) {
    // A jump in the job's numbers means that steps were not recorded, and stays one.
    number_ += number_of(range) - (provisional_ ? *provisional_ + 1 : 0);
    provisional_ = number_of(range);
    if (!start_) start_ = range.start;
    last_in_range_ = number_;
  }

  void add(const Call& each) {
    const Range& range = loop_.provisional[each.range];
    cuts_.step_of_call[each.call.serial] = each.is_attempt ? std::optional(number_) : std::nullopt;
    last_in_range_ = number_;
    cuts_.guessed_ends += each.is_guess ? 1 : 0;
    if (!each.ends_step) return;
    end_step(range, each.closes_range ? range.end : each.call.time, false);
    if (!each.closes_range) start_ = each.call.time;
  }

  void end_step(const Range& range, Nanoseconds end, bool open) {
    Range& step = cuts_.steps.emplace_back(range);
    step.start = *std::exchange(start_, std::nullopt);
    step.end = end;
    step.open = open;
    step.value = static_cast<double>(number_++);
  }

  void end_range() {
    const std::int64_t shift = last_in_range_ - *provisional_;
    if (shift != (cuts_.shifts.empty() ? 0 : cuts_.shifts.rbegin()->second))
      cuts_.shifts[*provisional_] = shift;
  }

  /// What is left of the last range is a step only if work began in it.
  StepCuts finish() && {
    const Range& last = loop_.provisional.back();
    if (start_ && (*start_ <= last.start || any_between(loop_.backwards, *start_, last.end)))
      end_step(last, last.end, last.open);
    cuts_.next_shift = number_ - (*provisional_ + 1);
    return std::move(cuts_);
  }

 private:
  const LoopCalls& loop_;
  StepCuts cuts_;
  std::optional<Nanoseconds> start_;  ///< Of the step under way.
  std::optional<std::int64_t> provisional_;
  std::int64_t number_;
  std::int64_t last_in_range_ = 0;
};

}  // namespace

std::int64_t StepCuts::step_for(std::int64_t provisional) const {
  const auto after = shifts.upper_bound(provisional);
  return saturating_add(provisional, after == shifts.begin() ? 0 : std::prev(after)->second);
}

StepCuts cut_steps(const LoopCalls& loop, const StringPool& strings) {
  std::vector<Call> calls = calls_in_ranges(loop);
  if (loop.provisional.empty() || (calls.empty() && loop.shift == 0))
    return {.steps = loop.provisional, .next_shift = loop.shift};
  find_dropped_steps(loop, calls);
  find_ends(loop, strings, calls);

  Cutter cutter(loop);
  auto next = calls.begin();
  for (std::size_t place = 0; place < loop.provisional.size(); ++place) {
    const Range& range = loop.provisional[place];
    cutter.begin_range(range);
    if (!range.open && (next == calls.end() || next->range != place))
      cutter.end_step(range, range.end, false);
    for (; next != calls.end() && next->range == place; ++next) cutter.add(*next);
    cutter.end_range();
  }
  return std::move(cutter).finish();
}

}  // namespace ampscope
