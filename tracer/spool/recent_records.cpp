#include "tracer/spool/recent_records.hpp"

#include <algorithm>

#include "tracer/records/shelves.hpp"

namespace ampscope::spool {
namespace {

/// Nothing for a record that has none.
std::optional<Nanoseconds> time_of(const Record& record) {
  return std::visit(
      [](const auto& typed) -> std::optional<Nanoseconds> {
        if constexpr (requires { typed.start; })
          return typed.start;
        else if constexpr (requires { typed.time; })
          return typed.time;
        return std::nullopt;
      },
      record);
}

}  // namespace

void RecentRecords::add(const Record& record) {
  std::visit(
      [&](const auto& typed) {
        if (is_lasting(typed, strings_)) return lasting_.push_back(record);
        (is_detail(typed, strings_) ? detail_ : summaries_).push_back(record);
      },
      record);
  if (const Range* range = std::get_if<Range>(&record)) {
    if (const auto number = step_number_of(*range, strings_)) add_step({*number, range->end});
  }
  // Streams are read one after the other, so old records come late too, and a sweep must pass over all.
  if (summaries_.size() + detail_.size() >= size_after_sweep_ + size_after_sweep_ / 2) sweep();
}

void RecentRecords::add_step(EndedStep step) {
  // The steps between were not read.
  if (!steps_.empty() && step.number > steps_.back().number + 1) steps_.clear();
  if (!steps_.empty()) longest_step_ = std::max(longest_step_.value_or(0), step.end - steps_.back().end);
  steps_.push_back(step);
  if (steps_.size() > most_steps_ + 1) steps_.pop_front();
}

void RecentRecords::sweep() {
  constexpr std::size_t kFewest = 256;
  constexpr std::size_t kMostSummaries = 1 << 21;
  if (steps_.size() > most_steps_) {
    const EndedStep before = steps_.front();
    const auto is_old = [before](const Record& record) {
      return std::visit(
          [&](const auto& typed) {
            if constexpr (requires { typed.step; }) return typed.step <= before.number;
            return time_of(record) < before.end;
          },
          record);
    };
    std::erase_if(summaries_, is_old);
    std::erase_if(detail_, is_old);
  }
  // A process may record for ever without a step.
  if (summaries_.size() > kMostSummaries)
    summaries_.erase(summaries_.begin(), summaries_.end() - kMostSummaries);
  if (detail_.size() > most_detail_) shed_detail();
  size_after_sweep_ = std::max(kFewest, summaries_.size() + detail_.size());
}

void RecentRecords::shed_detail() {
  std::vector<Nanoseconds> times(detail_.size());
  std::ranges::transform(detail_, times.begin(),
                         [](const Record& record) { return time_of(record).value_or(0); });
  const auto last_shed = times.end() - static_cast<std::ptrdiff_t>(most_detail_) - 1;
  std::ranges::nth_element(times, last_shed);
  std::erase_if(detail_, [until = *last_shed](const Record& record) { return time_of(record) <= until; });
  const auto step = std::ranges::upper_bound(steps_, *last_shed, {}, &EndedStep::end);
  lose_detail_until(step != steps_.end() ? step->number : steps_.empty() ? 0 : steps_.back().number + 1);
}

void RecentRecords::send_to(ProcessSink& sink) const {
  for (const Record& record : lasting_) sink.add(record);
  for (const Record& record : summaries_) sink.add(record);
  for (const Record& record : detail_) sink.add(record);
  if (steps_.size() > most_steps_) sink.add(Excerpt{steps_[1].number, steps_.front().end});
  if (!detail_lost_until_ || (!steps_.empty() && *detail_lost_until_ < steps_.front().number)) return;
  const auto step = std::ranges::find(steps_, *detail_lost_until_, &EndedStep::number);
  sink.add(Range{.end = step != steps_.end() ? step->end : std::numeric_limits<Nanoseconds>::max(),
                 .name = strings_.find(kDetailRemoved),
                 .domain = strings_.find(kAnnotationDomain)});
}

}  // namespace ampscope::spool
