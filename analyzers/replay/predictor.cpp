#include "analyzers/replay/predictor.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/base/statistics.hpp"
#include "analyzers/replay/edits.hpp"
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

std::vector<SimulatedStep> simulate_all(const std::vector<StepGraph>& graphs, double slowdown) {
  std::vector<SimulatedStep> steps;
  steps.reserve(graphs.size());
  for (const StepGraph& graph : graphs) steps.push_back(simulate(graph, slowdown));
  std::ranges::sort(steps, {}, &SimulatedStep::time);
  return steps;
}

/// A GPU's host launches collectives while the device computes. A CPU does that with the cores that compute.
double host_work_of_a_launch(const Workload& workload) { return workload.on_gpu ? 0 : 600'000; }

}  // namespace

Predictor::Predictor(Workload workload, Nanoseconds measured, std::vector<BandwidthRow> baseline)
    : workload_(std::move(workload)), measured_(measured), baseline_(std::move(baseline)) {
  const auto steps = simulate_all(workload_.steps, workload_.slowdown(workload_.recorded_link()));
  replay_ = typical(steps);
  noise_ = noise_of(steps);
  rebuilt_ = rebuild();
}

double Predictor::replay_error() const { return share(replay_.time, measured_) - 1; }

std::optional<SimulatedStep> Predictor::rebuild() const {
  const bool has_chunks = workload_.chunks && has_plain_pipeline(workload_.usual_step(), *workload_.chunks);
  if (!has_chunks && !workload_.rule) return std::nullopt;
  const Change nothing;
  const std::vector<BandwidthRow> no_baseline;
  const std::optional<LinkModel> link = workload_.recorded_link();
  std::vector<StepGraph> graphs = workload_.steps;
  for (StepGraph& graph : graphs) {
    if (has_chunks) {
      if (has_plain_pipeline(graph, *workload_.chunks)) set_chunks(graph, workload_, *workload_.chunks, 0);
      continue;
    }
    replace_buckets(graph, workload_.rounds, workload_.rule->cap > 0 ? buckets_for({}) : workload_.buckets,
                    workload_.waits_for_each_bucket);
    Network(workload_, no_baseline, nothing).retime(graph);
  }
  return typical(simulate_all(graphs, workload_.slowdown(link)));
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

/// A GPU's casts run at memory speed.
double Predictor::more_host_work(const Change& change) const {
  if (workload_.on_gpu) return 0;
  constexpr double kForEachCastElement = 3;
  const auto type = canonical_dtype(change.comm_dtype);
  double more = host_work_of_a_launch(workload_) *
                static_cast<double>(std::ssize(buckets_for(change)) - std::ssize(workload_.buckets));
  for (const Payload& gradient : workload_.gradients) {
    const bool was_cast = gradient.bytes != gradient.own_bytes;
    const bool is_cast = type ? gradient.elements * type->bytes != gradient.own_bytes : was_cast;
    if (is_cast != was_cast) more += (is_cast ? 1 : -1) * kForEachCastElement * gradient.elements;
  }
  return more;
}

std::vector<StepGraph> Predictor::edited(std::vector<StepGraph> graphs, const Change& change) const {
  for (StepGraph& graph : graphs) {
    for (const SpeedUp& each : change.speed_ups) speed_up(graph, each);
  }
  if (change.without_straggler) remove_stragglers(graphs, change.only_stragglers);
  const int rounds = change.accumulate && !workload_.has_closure ? 1 : workload_.rounds;
  const std::vector<Payload> buckets = buckets_for(change);
  const double more_work = more_host_work(change);
  for (StepGraph& graph : graphs) {
    if (change.without_resharding) remove_second_gathers(graph, host_work_of_a_launch(workload_));
    if (change.accumulate) set_micro_batches(graph, workload_, *change.accumulate);
    if (change.ranks && change.ranks != workload_.ranks && workload_.shards_with_data_ranks)
      scale_optimizer(graph, share(workload_.ranks, *change.ranks));
    add_work_to_rounds(graph, rounds, more_work);
    // DDP, in the place of another strategy, waits for no bucket.
    if (change.bucket_size)
      replace_buckets(graph, rounds, buckets, workload_.waits_for_each_bucket && workload_.rule->cap > 0);
  }
  return graphs;
}

std::vector<SimulatedStep> Predictor::play(const std::vector<StepGraph>& graphs, const Change& change,
                                           Outlook outlook) const {
  const Network network(workload_, baseline_, change, outlook);
  const std::optional<LinkModel> link = network.main_link();
  std::vector<StepGraph> timed = graphs;
  for (StepGraph& graph : timed) {
    network.retime(graph);
    if (change.chunks && has_plain_pipeline(graph, *workload_.chunks)) {
      const auto fit = workload_.fits.find(Purpose::pipeline);
      set_chunks(graph, workload_, *change.chunks,
                 fit != workload_.fits.end() ? fit->second.link.latency() : usual_latency(workload_.on_gpu));
    }
  }
  return simulate_all(timed, workload_.slowdown(link));
}

double Predictor::gain_in_steps_with_modules(const Change& change) const {
  Change without = change;
  without.speed_ups.clear();
  std::vector<double> gains;
  const std::vector<StepGraph> before = edited(workload_.steps_with_modules, without);
  const std::vector<StepGraph> after = edited(workload_.steps_with_modules, change);
  gains.reserve(before.size());
  for (std::size_t index = 0; index < before.size(); ++index)
    gains.push_back(play({before[index]}, change, Outlook::likely)[0].time -
                    play({after[index]}, change, Outlook::likely)[0].time);
  return *median(gains);
}

/// What the simulation leaves out, or knows only roughly, in nanoseconds either way.
double Predictor::doubt_in(const Change& change, const SimulatedStep& step) const {
  const auto lost = [](double overlapped, double slowdown) { return overlapped * (1 - 1 / slowdown); };
  const double slowdown = std::abs(lost(step.overlapped, workload_.slowdown(link_for(change))) -
                                   lost(replay_.overlapped, workload_.slowdown(workload_.recorded_link())));
  const double overlap = workload_.measured_slowdown ? 0 : std::abs(step.overlapped - replay_.overlapped);
  const double compute = std::abs((step.time - step.exposed) - (replay_.time - replay_.exposed));
  const double more_buckets =
      std::abs(static_cast<double>(std::ssize(buckets_for(change)) - std::ssize(workload_.buckets)));
  // Each halving of a chunk may leave a device a little emptier.
  const double smaller_chunks =
      change.chunks ? 0.03 * step.time * std::abs(std::log2(share(*change.chunks, *workload_.chunks))) : 0;
  // The cost of a launch is uncertain by about the link's least latency, on a GPU and on a CPU.
  return 0.5 * slowdown + 0.05 * (overlap + compute) + more_buckets * usual_latency(workload_.on_gpu) +
         smaller_chunks;
}

Prediction Predictor::predict(const Change& change) const { return predict(change, true); }

Prediction Predictor::predict(const Change& change, bool with_range) const {
  const bool needs_marks =
      !workload_.steps_with_modules.empty() &&
      std::ranges::any_of(change.speed_ups, [](const SpeedUp& each) { return !each.modules.empty(); });
  Change of_steady_steps = change;
  if (needs_marks) of_steady_steps.speed_ups.clear();
  const std::vector<StepGraph> graphs = edited(workload_.steps, of_steady_steps);
  const double gain = needs_marks ? gain_in_steps_with_modules(change) : 0;
  const auto step_with = [&](Outlook outlook) {
    SimulatedStep step = typical(play(graphs, change, outlook));
    step.time = std::max(step.time - gain, 0.0);
    step.exposed = std::min(step.exposed, step.time);
    return step;
  };
  const SimulatedStep likely = step_with(Outlook::likely);
  const bool has_outlooks = with_range && Network(workload_, baseline_, change).differs();
  const auto [low, high] =
      std::minmax({has_outlooks ? step_with(Outlook::best).time : likely.time, likely.time,
                   has_outlooks ? step_with(Outlook::worst).time : likely.time,
                   knows_the_link() ? likely.time : replay_.time});

  // A small error of the replay is taken out, so that a change of nothing gives the measured step.
  const double reference = (change.bucket_size || change.chunks) && rebuilt_ ? rebuilt_->time : replay_.time;
  const double error = share(reference, measured_) - 1;
  const double correction = std::abs(error) <= kPoorReplay ? 1 / (1 + error) : 1;
  const double doubt = doubt_in(change, likely) + likely.time * (noise_ + std::abs(error));
  // That error says nothing of the time that another link adds.
  const bool other_link = change.link_rate || has_baseline();
  const double most_corrected = std::max(reference, likely.time - likely.exposed);
  const auto corrected = [&](double time) {
    const double part = other_link ? std::min(time, most_corrected) : time;
    constexpr double kLongest = 1e18;
    return std::llround(std::clamp(time + part * (correction - 1), 0.0, kLongest));
  };

  Prediction prediction{.change = change,
                        .step = corrected(likely.time),
                        .range = {corrected(low - doubt), corrected(high + doubt)},
                        .exposed_comm = corrected(likely.exposed),
                        .extrapolation = extrapolation_of(change),
                        .memory = memory_change_of(workload_, change)};
  for (const Payload& bucket : buckets_for(change)) {
    ++prediction.buckets;
    if (workload_.sizes_known) prediction.bucket_bytes.push_back(std::llround(bucket.bytes));
  }
  return prediction;
}

Nanoseconds Predictor::gain_of(const Change& change) const {
  return (replays_well() && !has_baseline() ? measured_ : predict({}, false).step) -
         predict(change, false).step;
}

Nanoseconds Predictor::gain_if(const std::function<double(const Operation&)>& factor_of) const {
  return gain_if(
      [&factor_of](const Operation& operation, const StepGraph& /*graph*/) { return factor_of(operation); });
}

Nanoseconds Predictor::gain_if(
    const std::function<double(const Operation&, const StepGraph&)>& factor_of) const {
  std::vector<StepGraph> graphs = workload_.steps;
  for (StepGraph& graph : graphs) {
    for (Operation& each : graph.operations) each.set_transfer(each.transfer * factor_of(each, graph));
  }
  const double time = typical(simulate_all(graphs, workload_.slowdown(workload_.recorded_link()))).time;
  return scaled_by(measured_, 1 - share(time, replay_.time));
}

Nanoseconds Predictor::gain_without_slowdown() const {
  return scaled_by(measured_, 1 - share(typical(simulate_all(workload_.steps, 1)).time, replay_.time));
}

}  // namespace ampscope
