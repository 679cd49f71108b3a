// What a run cannot answer, and where an answer goes beyond its data.
#include <algorithm>

#include "analyzers/replay/predictor.hpp"

namespace ampscope {
namespace {

bool asks(const Change& change, Question question, bool has_baseline) {
  switch (question) {
    case Question::bucket_size:
      return change.bucket_size.has_value();
    case Question::comm_dtype:
      return !change.comm_dtype.empty();
    case Question::link:
      return change.link_rate.has_value();
    case Question::ranks:
      return change.ranks.has_value();
    case Question::baseline:
      return has_baseline;
    case Question::accumulate:
      return change.accumulate.has_value();
    case Question::no_straggler:
      return change.without_straggler;
  }
  return false;
}

}  // namespace

std::vector<Gap> Predictor::gaps() const {
  using enum Question;
  using enum Gap::Reason;
  std::vector<Gap> gaps;
  if (!workload_.sizes_known) {
    for (const Question question : {bucket_size, comm_dtype, link, ranks, Question::baseline})
      gaps.push_back({question, no_sizes});
  } else {
    if (!workload_.rule)
      gaps.push_back({bucket_size, workload_.gradients.empty() ? no_gradient_times : buckets_unexplained});
    if (std::ranges::any_of(workload_.buckets, [](const Payload& bucket) { return bucket.elements == 0; }))
      gaps.push_back({comm_dtype, no_dtype});
  }
  if (!workload_.micro_batches) gaps.push_back({accumulate, no_micro_batches});
  if (workload_.ranks_traced < 2)
    gaps.push_back({no_straggler, workload_.ranks == 1 ? runs_on_one_rank : one_rank_traced});
  return gaps;
}

std::optional<Gap> Predictor::gap_for(const Change& change) const {
  for (const Gap& gap : gaps()) {
    if (asks(change, gap.question, has_baseline())) return gap;
  }
  const int ranks = change.ranks.value_or(workload_.ranks);
  if (has_baseline() && !link_of_baseline(baseline_, ranks))
    return Gap{Question::baseline, Gap::Reason::baseline_lacks_allreduce};
  if (ranks > 1 && !workload_.fit && !change.link_rate && !has_baseline())
    return Gap{Question::ranks, Gap::Reason::shows_no_link};
  return std::nullopt;
}

Extrapolation Predictor::extrapolation_of(const Change& change) const {
  const auto link = link_for(change);
  if (!link || !workload_.sizes_known) return {};
  Extrapolation ways;
  if (link->ranks() > ranks_covered(change)) ways.ranks = {link->ranks(), ranks_covered(change)};

  constexpr double kFar = 8;
  const auto measured = link_of_baseline(baseline_, link->ranks());
  const auto known = measured ? measured : recorded_link();
  if (known && std::abs(std::log(link->rate() / known->rate())) > std::log(kFar))
    ways.rate = {link->rate(), known->rate()};

  const std::vector<Payload> buckets = buckets_for(change);
  const double largest = std::ranges::max(buckets, {}, &Payload::bytes).bytes;
  const double bus_bytes = largest * bus_factor(CollectiveOp::allreduce, link->ranks()).value_or(1);
  // Between a measured latency and a measured rate, a smaller message is no guess.
  const bool too_small = measured ? bus_bytes * kFar < measured->smallest_measured()
                                  : workload_.fit && !workload_.fit->latency_measured &&
                                        bus_bytes * kFar < static_cast<double>(workload_.fit->sizes.start) &&
                                        link->time(bus_bytes) < kFar * link->latency();
  const bool too_large =
      measured ? bus_bytes > kFar * measured->largest_measured()
               : workload_.fit && bus_bytes > kFar * static_cast<double>(workload_.fit->sizes.end);
  if (too_small) ways.far_smaller_message = std::llround(largest);
  if (too_large) ways.far_larger_message = std::llround(largest);
  return ways;
}

}  // namespace ampscope
