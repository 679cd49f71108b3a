#include "cli/output/pending_records.hpp"

#include <algorithm>

#include "tracer/records/shelves.hpp"

namespace ampscope::cli {
namespace {

constexpr Nanoseconds kForEver = std::numeric_limits<Nanoseconds>::max();

/// Tells which records belong to a stretch.
struct Membership {
  const PendingRecords::Stretch& stretch;
  std::optional<Interval> launched;  ///< The correlation ids of its calls, which rise with time.

  template <typename Kind>
  bool operator()(const Kind& record) const {
    const Nanoseconds until = stretch.time.end;
    if (until == kForEver) return true;
    if constexpr (kIsOneOf<Kind, Kernel, Copy>) {
      return record.start < until || (launched && launched->holds(record.correlation));
    } else if constexpr (requires { record.step; }) {
      return record.step < stretch.next_step;
    } else if constexpr (requires { record.start; }) {
      return record.start < until;
    } else if constexpr (requires { record.time; }) {
      return record.time <= until;
    }
    return true;
  }
};

}  // namespace

void PendingRecords::add(const Record& record) {
  ++size_;
  std::visit(
      [this]<typename Kind>(const Kind& typed) {
        std::get<std::deque<Kind>>(lists_).push_back(typed);
        if constexpr (requires { typed.end; }) latest_ = std::max(latest_, typed.end);
        if constexpr (kIsOneOf<Kind, Mark, Stack>) latest_ = std::max(latest_, typed.time);
        if constexpr (std::is_same_v<Kind, Kernel>) latest_kernel_ = std::max(latest_kernel_, typed.end);
        if constexpr (std::is_same_v<Kind, Range>) {
          if (const auto number = step_number_of(typed, strings_); number && !typed.open)
            steps_.push_back({*number, typed.end});
        }
      },
      record);
}

std::optional<std::int64_t> PendingRecords::first_step() const {
  return steps_.empty() ? std::nullopt : std::optional(steps_.front().number);
}

/// CUPTI keeps a buffer with an unfinished kernel and hands over later ones, so no kernel vouches for earlier
/// ones.
Nanoseconds PendingRecords::gpu_complete_until() const {
  constexpr Nanoseconds kLongestQueue = 3'000'000'000;
  constexpr Nanoseconds kLongestHold = 30'000'000'000;
  if (!unflushed_since_) return kForEver;
  return std::min(std::max(*unflushed_since_, latest_ - kLongestHold),
                  std::max(latest_kernel_, latest_ - kLongestQueue));
}

std::size_t PendingRecords::complete_steps() const {
  constexpr std::size_t kStepsOfLateValues = 2;
  std::size_t count = steps_.size() - std::min(steps_.size(), kStepsOfLateValues);
  // A step's kernels may run during the next one.
  const Nanoseconds until = gpu_complete_until();
  while (count > 0 && steps_[count].end > until) --count;
  return count;
}

std::optional<std::int64_t> PendingRecords::first_incomplete_step() const {
  return steps_.empty() ? std::nullopt : std::optional(steps_[complete_steps()].number);
}

PendingRecords::Stretch PendingRecords::before_step(std::int64_t number) const {
  const std::size_t complete = complete_steps();
  std::size_t count = 0;
  while (count < complete && steps_[count].number < number) ++count;
  if (count == 0) return {{taken_until_, taken_until_}};
  return {{taken_until_, steps_[count - 1].end}, count, steps_[count].number};
}

PendingRecords::Stretch PendingRecords::everything() const {
  return {{taken_until_, kForEver}, steps_.size()};
}

void PendingRecords::take(const Stretch& stretch, ProcessSink& sink) {
  Membership belongs{stretch};
  for (const ApiCall& call : std::get<std::deque<ApiCall>>(lists_)) {
    if (call.correlation != 0 && call.start >= stretch.time.start && belongs(call))
      belongs.launched = spanning(belongs.launched, {call.correlation, call.correlation + 1});
  }
  const auto take_from = [&](auto& list) {
    size_ -= std::erase_if(list, [&](const auto& record) {
      const bool is_taken = belongs(record);
      if (is_taken) sink.add(record);
      return is_taken;
    });
  };
  std::apply([&](auto&... lists) { (take_from(lists), ...); }, lists_);
  std::erase_if(steps_, [&stretch](const EndedStep& step) { return step.end <= stretch.time.end; });
  taken_until_ = std::min(stretch.time.end, latest_);
}

}  // namespace ampscope::cli
