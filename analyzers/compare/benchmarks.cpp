#include "analyzers/compare/benchmarks.hpp"

#include <algorithm>
#include <cmath>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

double log_of(Nanoseconds time) { return std::log(static_cast<double>(time)); }

MessageKind kind_of(CollectiveOp op, std::optional<int> ranks, std::int64_t bytes) {
  return {counted_as(op), ranks, bytes};
}

/// nccl-tests times each size out of place and in place, which is all that shows its noise.
Benchmark from_log(const std::vector<BandwidthRow>& rows) {
  std::map<MessageKind, std::vector<Estimate>> estimates;
  for (const BandwidthRow& row : rows) {
    if (!(row.bytes > 0) || !(row.transfer > 0)) continue;
    Estimate estimate{log_of(*row.transfer)};
    if (row.in_place_transfer > 0) {
      estimate.variance = std::pow(estimate.log_time - log_of(*row.in_place_transfer), 2) / 2;
      estimate.degrees_of_freedom = 1;
    }
    estimates[kind_of(row.op, row.ranks, *row.bytes)].push_back(estimate);
  }
  Benchmark benchmark;
  for (const auto& [kind, each] : estimates) benchmark[kind] = combine_runs(each);
  return benchmark;
}

/// The trainer keeps its ranks in step with allreduces of one value, which are no part of its sweep.
void drop_barriers(const SettingTexts& config, Benchmark& benchmark) {
  constexpr std::int64_t kOneValue = 4;
  const auto collective = config.find("collective");
  const auto smallest = config.find("min_size");
  const bool sweeps_that_too =
      (collective == config.end() || collective->second == "allreduce") &&
      (smallest == config.end() || parse_number<std::int64_t>(smallest->second) <= kOneValue);
  if (sweeps_that_too) return;
  std::erase_if(benchmark, [](const auto& entry) {
    return entry.first.op == CollectiveOp::allreduce && entry.first.bytes == kOneValue;
  });
}

Benchmark from_recording(const Run& run) {
  std::map<MessageKind, std::vector<Nanoseconds>> transfers;
  run.for_each_match([&](const Match& match) {
    if (run.job.tests_links && !is_swept_by_link_test(match.op, match.bytes)) return;
    if (match.bytes > 0 && match.transfer > 0 && match.op != CollectiveOp::barrier)
      transfers[kind_of(match.op, match.ranks, *match.bytes)].push_back(*match.transfer);
  });
  Benchmark benchmark;
  for (const auto& [kind, times] : transfers) benchmark[kind] = estimate_run(times);
  drop_barriers(run.ranks.front().config, benchmark);
  return benchmark;
}

/// A message's time as a sum of measured ones.
struct Interpolation {
  std::vector<std::pair<MessageKind, double>> weights;
  bool extrapolated = false;

  double time_on(const Benchmark& benchmark) const {
    double time = 0;
    for (const auto& [kind, weight] : weights) time += weight * std::exp(benchmark.at(kind).log_time);
    return time;
  }
};

/// Time is linear in size between two measured sizes. Beyond them, a message has the bandwidth of the
/// nearest, unless that one is all latency. Nothing if the operation was not measured.
std::optional<Interpolation> interpolate(const Benchmark& benchmark, MessageKind message) {
  const auto distance = [&message](const MessageKind& kind) {
    return std::abs(std::log(share(kind.ranks.value_or(1), std::max(1, message.ranks.value_or(1)))));
  };
  const MessageKind* nearest = nullptr;
  for (const auto& [kind, estimate] : benchmark) {
    if (kind.op == message.op && (nearest == nullptr || distance(kind) < distance(*nearest))) nearest = &kind;
  }
  if (nearest == nullptr) return std::nullopt;
  const std::optional<int> ranks = nearest->ranks;
  Interpolation result{.extrapolated = ranks != message.ranks && !is_point_to_point(message.op)};
  const auto own_factor = bus_factor(message.op, message.ranks);
  const auto measured_factor = bus_factor(message.op, ranks);
  const double bytes = static_cast<double>(message.bytes) *
                       (own_factor && measured_factor > 0 ? *own_factor / *measured_factor : 1);

  std::optional<MessageKind> below;
  std::optional<MessageKind> above;
  for (const auto& [kind, estimate] : benchmark) {
    if (kind.op != message.op || kind.ranks != ranks) continue;
    if (static_cast<double>(kind.bytes) <= bytes) below = kind;
    if (static_cast<double>(kind.bytes) >= bytes && !above) above = kind;
  }
  if (below && above) {
    const double part = share(bytes - static_cast<double>(below->bytes), above->bytes - below->bytes);
    result.weights = {{*below, 1 - part}, {*above, part}};
    return result;
  }
  constexpr std::int64_t kAllLatency = 64 << 10;
  const MessageKind end = below ? *below : *above;
  const bool at_the_floor = above && end.bytes <= kAllLatency;
  result.weights = {{end, at_the_floor ? 1 : share(bytes, end.bytes)}};
  result.extrapolated = result.extrapolated || !at_the_floor;
  return result;
}

/// The variance of a sum of logarithms, each with its weight. Degrees of freedom are Satterthwaite's.
Estimate with_variance(double log_time, const Benchmark& benchmark,
                       const std::map<MessageKind, double>& weights) {
  double variance = 0;
  double squares = 0;
  for (const auto& [kind, weight] : weights) {
    const Estimate& each = benchmark.at(kind);
    if (!each.variance) return {log_time};
    variance += weight * weight * *each.variance;
    squares += std::pow(weight * weight * *each.variance, 2) / each.degrees_of_freedom;
  }
  return {log_time, variance, std::max(1.0, share(variance * variance, squares))};
}

}  // namespace

Benchmark benchmark_of(const Figures& figures) {
  const Run& run = figures.run;
  if (run.traced_ranks().empty()) return from_log(figures.bandwidth);
  if (run.job.tests_links) return from_recording(run);
  const SettingTexts& config = run.ranks.front().config;
  const auto mode = config.find("mode");
  return mode != config.end() && mode->second == "allreduce_sweep" ? from_recording(run) : Benchmark();
}

Benchmark mean_benchmark(const std::vector<const Benchmark*>& repeats) {
  std::map<MessageKind, std::vector<Estimate>> estimates;
  for (const Benchmark* repeat : repeats) {
    for (const auto& [kind, estimate] : *repeat) estimates[kind].push_back(estimate);
  }
  Benchmark mean;
  for (const auto& [kind, each] : estimates) mean[kind] = combine_runs(each);
  return mean;
}

std::vector<SizeResult> compare_by_size(const std::vector<Benchmark>& runs) {
  std::map<MessageKind, std::vector<std::optional<Nanoseconds>>> transfers;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    for (const auto& [kind, estimate] : runs[run])
      transfers.try_emplace(kind, runs.size()).first->second[run] = std::llround(std::exp(estimate.log_time));
  }
  std::vector<SizeResult> sizes;
  for (const auto& [kind, times] : transfers) {
    std::vector<std::pair<Nanoseconds, std::size_t>> order;
    for (std::size_t run = 0; run < times.size(); ++run) {
      if (times[run]) order.emplace_back(*times[run], run);
    }
    std::ranges::sort(order);
    SizeResult& size = sizes.emplace_back(SizeResult{kind, times});
    if (order.size() < 2) continue;
    size.best = order[0].second;
    size.lead = 1 - share(order[0].first, order[1].first);
  }
  return sizes;
}

std::vector<Crossover> crossovers_in(const std::vector<SizeResult>& sizes) {
  std::vector<Crossover> crossovers;
  const SizeResult* last_won = nullptr;
  for (const SizeResult& size : sizes) {
    if (!size.best) continue;
    if (last_won != nullptr && (last_won->kind.op != size.kind.op || last_won->kind.ranks != size.kind.ranks))
      last_won = nullptr;
    if (last_won == nullptr) {
      // Two equal runs may share the lead, so it is against the slowest that a first winner must be clear.
      const Nanoseconds slowest = *std::ranges::max(size.transfers);
      if (1 - share(*size.transfers[*size.best], slowest) > kSameMargin) last_won = &size;
    } else if (size.best == last_won->best) {
      last_won = &size;
    } else if (const auto own = size.transfers[*last_won->best];
               own && 1 - share(*size.transfers[*size.best], *own) > kSameMargin) {
      crossovers.push_back({last_won->kind, size.kind.bytes, *last_won->best, *size.best});
      last_won = &size;
    }
  }
  return crossovers;
}

Estimate mean_message(const Benchmark& benchmark, const std::vector<MessageKind>& kinds) {
  const double weight = share(1, kinds.size());
  std::map<MessageKind, double> weights;
  double log_time = 0;
  for (const MessageKind& kind : kinds) {
    weights[kind] = weight;
    log_time += weight * benchmark.at(kind).log_time;
  }
  return with_variance(log_time, benchmark, weights);
}

JobMessages::JobMessages(const Figures& job, const std::vector<Benchmark>& runs) : job_(job) {
  const auto ranks = job.run.traced_ranks();
  std::map<MessageKind, double> counts;
  std::map<MessageKind, double> times;
  for (const Rank& rank : ranks) {
    const StepSample sample = sample_steps(rank);
    const double weight = 1.0 / std::max(1, sample.steps) / static_cast<double>(ranks.size());
    for (const Collective& each : sample.collectives) {
      const Match match = job.run.match_of(each).value_or(lone_match(each, job.run.world_size));
      // A collective with no kernel in the trace has no time, and still counts.
      const double time = weight * static_cast<double>(match.transfer.value_or(1));
      if (match.ranks == 1) continue;
      recorded_ += time;
      if (!(match.bytes > 0)) continue;
      const MessageKind kind =
          kind_of(match.op, match.ranks ? match.ranks : job.run.world_size, *match.bytes);
      counts[kind] += weight;
      times[kind] += time;
    }
  }
  for (const auto& [kind, count] : counts) {
    std::vector<Interpolation> found;
    for (const Benchmark& run : runs) {
      if (auto one = interpolate(run, kind)) found.push_back(std::move(*one));
    }
    if (found.size() < runs.size()) continue;
    counts_[kind] = count;
    covered_ += times[kind];
    if (std::ranges::any_of(found, &Interpolation::extrapolated)) extrapolated_ += times[kind];
  }
}

Estimate JobMessages::time_on(const Benchmark& benchmark) const {
  std::map<MessageKind, double> times;
  double total = 0;
  for (const auto& [message, count] : counts_) {
    const Interpolation found = *interpolate(benchmark, message);
    for (const auto& [kind, weight] : found.weights) {
      const double time = count * weight * std::exp(benchmark.at(kind).log_time);
      times[kind] += time;
      total += time;
    }
  }
  for (auto& [kind, time] : times) time /= total;
  return with_variance(std::log(total), benchmark, times);
}

std::optional<Nanoseconds> JobMessages::recorded_time() const {
  // Messages without a time count 1 ns each, and no real transfer is near that.
  double messages = 0;
  for (const auto& [kind, count] : counts_) messages += count;
  return covered_ > 2 * messages ? std::optional<Nanoseconds>(std::llround(covered_)) : std::nullopt;
}

Interval JobMessages::sizes() const {
  std::optional<Interval> sizes;
  for (const auto& [kind, count] : counts_) sizes = spanning(sizes, {kind.bytes, kind.bytes});
  return sizes.value_or(Interval{});
}

std::optional<Nanoseconds> JobMessages::step_gain(const Benchmark& from, const Benchmark& to) const {
  if (!job_.forecast || !job_.forecast->predictor.replays_well() || job_.summary.steps == 0)
    return std::nullopt;
  std::map<MessageKind, double> factors;
  return job_.forecast->predictor.gain_if([&](const Operation& operation) {
    const MessageKind kind = kind_of(operation.op, operation.ranks, std::llround(operation.bytes));
    const auto [known, is_new] = factors.try_emplace(kind, 1);
    if (!is_new || kind.bytes <= 0) return known->second;
    const auto before = interpolate(from, kind);
    const auto after = interpolate(to, kind);
    if (before && after) known->second = share(after->time_on(to), before->time_on(from));
    return known->second;
  });
}

}  // namespace ampscope
