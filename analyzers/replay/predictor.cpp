#include "analyzers/replay/predictor.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/base/statistics.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope {
namespace {

SimulatedStep typical(const std::vector<SimulatedStep>& steps) {
  const SimulatedStep& low = steps[(steps.size() - 1) / 2];
  const SimulatedStep& high = steps[steps.size() / 2];
  return {std::midpoint(low.time, high.time), std::midpoint(low.exposed, high.exposed),
          std::midpoint(low.overlapped, high.overlapped)};
}

/// McGill's 95% interval of a median, and no less than what two equal runs differ by.
double noise_of(const std::vector<SimulatedStep>& steps) {
  const double spread = steps[steps.size() * 3 / 4].time - steps[steps.size() / 4].time;
  return std::max(0.02, share(1.58 * spread / std::sqrt(steps.size()), typical(steps).time));
}

double time_on(const std::optional<LinkModel>& link, CollectiveOp op, double bytes) {
  return link ? link->time(bytes * bus_factor(op, link->ranks()).value_or(1)) : 0;
}

}  // namespace

Predictor::Predictor(Workload workload, Nanoseconds measured, std::vector<BandwidthRow> baseline)
    : workload_(std::move(workload)), measured_(measured), baseline_(std::move(baseline)) {
  const auto steps = simulate(workload_, setup_for({}, recorded_link()));
  replay_ = typical(steps);
  noise_ = noise_of(steps);
}

double Predictor::replay_error() const { return share(replay_.time, measured_) - 1; }

std::optional<LinkModel> Predictor::recorded_link() const {
  return workload_.fit ? std::optional(workload_.fit->link) : std::nullopt;
}

std::optional<LinkModel> Predictor::link_for(const Change& change) const {
  return link_for(change, Outlook::likely);
}

std::optional<LinkModel> Predictor::link_for(const Change& change, Outlook outlook) const {
  const int ranks = change.ranks.value_or(workload_.ranks);
  if (ranks == 1) return std::nullopt;
  const auto by_outlook = [outlook](double best, double likely, double worst) {
    return outlook == Outlook::best ? best : outlook == Outlook::likely ? likely : worst;
  };

  std::optional<LinkModel> link = link_of_baseline(baseline_, ranks);
  const bool guessed_latency = !link && !(workload_.fit && workload_.fit->latency_measured);
  if (!link) link = recorded_link();
  if (!link) link = LinkModel::straight(usual_latency(workload_.on_gpu), change.link_rate.value_or(1), 2);
  if (change.link_rate) {
    link =
        link->with_rate(*change.link_rate * change.link_efficiency.value_or(by_outlook(
                                                kMostLinkEfficiency, kLinkEfficiency, kLeastLinkEfficiency)));
  }
  // A link fills better with some message sizes than with others, which one run does not show.
  const bool other_messages = (change.bucket_size || !change.comm_dtype.empty()) && baseline_.empty();
  const double latency = other_messages && guessed_latency ? by_outlook(0.5, 1, 3) : 1;
  double time = other_messages ? by_outlook(0.95, 1, 1.05) : 1;
  // Each doubling beyond the data may cost bandwidth, in switches and in waiting for the slowest rank.
  time *= 1 + by_outlook(0, 0, 0.15) * std::max(0.0, std::log2(share(ranks, ranks_covered(change))));
  // NCCL turns to trees as ranks grow. Gloo keeps its ring.
  const bool ring =
      !workload_.on_gpu || (outlook == (ranks > link->ranks() ? Outlook::worst : Outlook::best));
  if (latency != 1 || time != 1) link = link->scaled(latency, time);
  return link->with_ranks(ranks, ring ? Topology::ring : Topology::tree);
}

int Predictor::ranks_covered(const Change& change) const {
  const auto measured = link_of_baseline(baseline_, change.ranks.value_or(workload_.ranks));
  return measured ? measured->ranks() : workload_.ranks;
}

std::vector<Payload> Predictor::buckets_for(const Change& change) const {
  std::vector<Payload> buckets = workload_.buckets;
  if (workload_.rule && (change.bucket_size || workload_.rule->cap > 0)) {
    BucketRule rule = *workload_.rule;
    if (change.bucket_size) {
      rule.cap = *change.bucket_size;
      if (!workload_.job.first_bucket_fixed || rule.first_cap == 0) rule.first_cap = rule.cap;
    }
    buckets = fill_buckets(workload_.gradients, rule);
  }
  if (const auto type = canonical_dtype(change.comm_dtype)) {
    for (Payload& bucket : buckets) bucket.bytes = bucket.elements * type->bytes;
  }
  return buckets;
}

/// A GPU's host launches buckets while the device computes, and its casts run at memory speed. A CPU does
/// both with the cores that compute.
double Predictor::more_host_work(const Change& change, std::size_t buckets) const {
  if (workload_.on_gpu) return 0;
  constexpr double kForEachBucket = 600'000;
  constexpr double kForEachCastElement = 3;

  const auto type = canonical_dtype(change.comm_dtype);
  double more =
      kForEachBucket * (static_cast<double>(buckets) - static_cast<double>(workload_.buckets.size()));
  for (const Payload& gradient : workload_.gradients) {
    const bool was_cast = gradient.bytes != gradient.own_bytes;
    const bool is_cast = type ? gradient.elements * type->bytes != gradient.own_bytes : was_cast;
    if (is_cast != was_cast) more += (is_cast ? 1 : -1) * kForEachCastElement * gradient.elements;
  }
  return more;
}

Setup Predictor::setup_for(const Change& change, const std::optional<LinkModel>& link) const {
  Setup setup{.slowdown = workload_.slowdown(link),
              .rounds = change.accumulate && !workload_.has_closure ? 1 : workload_.rounds,
              .more_micro_batches = change.accumulate ? *change.accumulate - *workload_.micro_batches : 0,
              .without_stragglers = change.without_straggler};
  for (const Payload& bucket : buckets_for(change))
    setup.transfers.push_back({bucket.ready, time_on(link, CollectiveOp::allreduce, bucket.bytes)});

  setup.more_work = more_host_work(change, setup.transfers.size());

  double before = 0;
  double after = 0;
  for (const OtherCollective& other : workload_.others) {
    before += time_on(recorded_link(), other.op, other.bytes);
    after += time_on(link, other.op, other.bytes);
  }
  setup.other_exposed = before > 0 && workload_.sizes_known ? workload_.other_exposed * after / before
                        : workload_.fit                     ? workload_.other_exposed
                                                            : after;
  return setup;
}

/// What the simulation leaves out, or knows only roughly, in nanoseconds either way.
double Predictor::doubt_in(const Change& change, const SimulatedStep& step,
                           const std::optional<LinkModel>& link) const {
  const auto lost = [](double overlapped, double slowdown) { return overlapped * (1 - 1 / slowdown); };
  const double slowdown = std::abs(lost(step.overlapped, workload_.slowdown(link)) -
                                   lost(replay_.overlapped, workload_.slowdown(recorded_link())));
  const double overlap = workload_.measured_slowdown ? 0 : std::abs(step.overlapped - replay_.overlapped);
  const double compute = std::abs((step.time - step.exposed) - (replay_.time - replay_.exposed));
  const double more_buckets =
      std::abs(static_cast<double>(std::ssize(buckets_for(change)) - std::ssize(workload_.buckets)));
  // The cost of a launch is uncertain by about the link's least latency, on a GPU and on a CPU.
  return 0.5 * slowdown + 0.05 * (overlap + compute) + more_buckets * usual_latency(workload_.on_gpu);
}

Prediction Predictor::predict(const Change& change) const {
  const auto link = link_for(change);
  const SimulatedStep likely = typical(simulate(workload_, setup_for(change, link)));
  const auto time_with = [&](Outlook outlook) {
    return typical(simulate(workload_, setup_for(change, link_for(change, outlook)))).time;
  };
  const auto [low, high] = std::minmax({time_with(Outlook::best), likely.time, time_with(Outlook::worst),
                                        knows_the_link() ? likely.time : replay_.time});
  const double doubt = doubt_in(change, likely, link) + likely.time * (noise_ + std::abs(replay_error()));
  // A small error of the replay is taken out, so that a change of nothing gives the measured step.
  const double correction = replays_well() ? 1 / (1 + replay_error()) : 1;
  // That error says nothing of the time that another link adds.
  const bool other_link = change.link_rate || has_baseline();
  const double most_corrected = std::max(replay_.time, likely.time - likely.exposed);
  const auto corrected = [&](double time) {
    const double part = other_link ? std::min(time, most_corrected) : time;
    constexpr double kLongest = 1e18;
    return std::llround(std::clamp(time + part * (correction - 1), 0.0, kLongest));
  };

  Prediction prediction{.change = change,
                        .step = corrected(likely.time),
                        .range = {corrected(low - doubt), corrected(high + doubt)},
                        .exposed_comm = corrected(likely.exposed),
                        .extrapolation = extrapolation_of(change)};
  for (const Payload& bucket : buckets_for(change)) {
    ++prediction.buckets;
    if (workload_.sizes_known) prediction.bucket_bytes.push_back(std::llround(bucket.bytes));
  }
  return prediction;
}

}  // namespace ampscope
