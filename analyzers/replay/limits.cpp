// What a run cannot answer, and where an answer goes beyond its data.
#include <algorithm>

#include "analyzers/replay/edits.hpp"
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
    case Question::no_reshard:
      return change.without_resharding;
    case Question::chunks:
      return change.chunks.has_value();
  }
  return false;
}

}  // namespace

std::vector<Gap> Predictor::all_gaps() const {
  using enum Question;
  using enum Gap::Reason;
  std::vector<Gap> gaps;
  const auto add = [&gaps](bool holds, std::initializer_list<Question> questions, Gap::Reason reason) {
    for (const Question question : questions) {
      if (holds && std::ranges::count(gaps, question, &Gap::question) == 0)
        gaps.push_back({question, reason});
    }
  };
  const std::vector<Operation>& operations = workload_.usual_step().operations;
  add(operations.empty(), {bucket_size, comm_dtype, link, ranks, Question::baseline}, no_collectives);
  add(!workload_.data_ranks, {bucket_size, comm_dtype, ranks}, no_gradients);
  add(workload_.buckets.empty(), {bucket_size}, no_buckets);
  add(!workload_.sizes_known, {bucket_size, comm_dtype, link, ranks, Question::baseline}, no_sizes);
  add(!workload_.rule, {bucket_size}, workload_.gradients.empty() ? no_gradient_times : buckets_unexplained);
  add(std::ranges::any_of(operations,
                          [](const Operation& each) {
                            return each.purpose == Purpose::gradients && each.element_bytes == 0;
                          }),
      {comm_dtype}, no_dtype);
  add(workload_.stages.has_value(), {accumulate}, is_pipeline);
  add(!workload_.micro_batches || !workload_.has_steps(), {accumulate}, no_micro_batches);
  add(workload_.ranks_traced < 2, {no_straggler}, workload_.ranks == 1 ? runs_on_one_rank : one_rank_traced);
  add(std::ranges::none_of(operations, &Operation::gathers_again), {no_reshard}, no_second_gathers);
  add(!workload_.stages, {chunks}, no_pipeline);
  add(workload_.stages &&
          !(workload_.chunks && has_plain_pipeline(workload_.usual_step(), *workload_.chunks)),
      {chunks}, unusual_schedule);
  return gaps;
}

std::vector<Gap> Predictor::gaps() const {
  std::vector<Gap> gaps = all_gaps();
  std::erase_if(gaps, [this](const Gap& gap) {
    return gap.reason == Gap::Reason::no_pipeline ||
           (gap.question == Question::no_reshard && !workload_.is_sharded);
  });
  return gaps;
}

std::optional<Gap> Predictor::gap_for(const Change& change) const {
  for (const Gap& gap : all_gaps()) {
    if (asks(change, gap.question, has_baseline())) return gap;
  }
  const int ranks = Network(workload_, baseline_, change).main_ranks();
  if (has_baseline() && !link_of_baseline(baseline_, ranks))
    return Gap{Question::baseline, Gap::Reason::baseline_lacks_allreduce};
  if (change.ranks > 1 && !workload_.fit && !change.link_rate && !has_baseline())
    return Gap{Question::ranks, Gap::Reason::shows_no_link};
  if (change.ranks && std::int64_t{*change.ranks} * *workload_.data_ranks % workload_.ranks != 0)
    return Gap{Question::ranks, Gap::Reason::uneven_replicas};
  constexpr std::int64_t kMostMessages = 1 << 22;
  if (change.chunks &&
      *change.chunks * std::int64_t{workload_.ranks_traced} * std::ssize(workload_.steps) > kMostMessages)
    return Gap{Question::chunks, Gap::Reason::too_many_chunks};
  return std::nullopt;
}

Extrapolation Predictor::extrapolation_of(const Change& change) const {
  const Network network(workload_, baseline_, change);
  const auto link = network.main_link();
  if (!link || !workload_.sizes_known) return {};
  Extrapolation ways;
  if (link->ranks() > network.ranks_covered()) ways.ranks = {link->ranks(), network.ranks_covered()};

  constexpr double kFar = 8;
  const auto measured = link_of_baseline(baseline_, link->ranks());
  const auto known = measured ? measured : workload_.recorded_link();
  if (known && std::abs(std::log(link->rate() / known->rate())) > std::log(kFar))
    ways.rate = {link->rate(), known->rate()};

  const std::vector<Payload> buckets = buckets_for(change);
  if (buckets.empty()) return ways;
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
