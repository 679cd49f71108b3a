#include "analyzers/diagnosis/gains.hpp"

#include <algorithm>

namespace ampscope {
namespace {

using Gain = std::optional<PredictedGain>;
using enum PredictedGain::Supposes;

constexpr double kAtOnce = 1e9;

Gain supposing(PredictedGain::Supposes supposes, Gain gain) {
  if (gain) gain->supposes = supposes;
  return gain;
}

class GainFinder {
 public:
  explicit GainFinder(const Figures& figures) : figures_(figures), predictor_(figures.forecast->predictor) {}

  Gain of(const Finding& finding, const Findings& all) const {
    switch (finding.id) {
      case FindingId::straggler:
        return of_straggler(finding, std::ranges::count(all, FindingId::straggler, &Finding::id) > 1);
      case FindingId::uneven_experts:
        return predicted_gain(figures_, {.without_straggler = true});
      case FindingId::unbalanced_stages:
        return of_balanced_stages();
      case FindingId::pipeline_bubble:
        return supposing(
            twice_the_chunks,
            predicted_gain(figures_, {.chunks = 2 * std::min(*figures_.pipeline->chunks, 1 << 29)}));
      case FindingId::exposed_comm:
        return of_exposed_comm(std::get<ExposedComm>(finding.details).reason);
      case FindingId::slow_network:
        return of_transfers([reached = std::get<SlowNetwork>(finding.details).share_of_baseline](
                                const Operation&) { return reached; });
      case FindingId::slow_input:
        return of_work({.factor = kAtOnce,
                        .phases = {Phase::data},
                        .kinds = {WorkKind::host, WorkKind::synchronisation}});
      case FindingId::launch_bound:
        return of_waiting_for_host(WorkKind::host);
      case FindingId::synchronisation:
        return of_waiting_for_host(WorkKind::synchronisation);
      case FindingId::overlap_slowdown:
        return supposing(none_of_it, of_time(predictor_.gain_without_slowdown()));
      case FindingId::slow_module:
        return of_module(std::get<SlowModule>(finding.details));
      case FindingId::fp32_matmul:
        return of_faster_products();
      default:
        return std::nullopt;
    }
  }

 private:
  Gain of_time(Nanoseconds time) const {
    return PredictedGain{std::max<Nanoseconds>(0, time), is_worth_telling(time, predictor_.measured())};
  }
  Gain of_work(SpeedUp speed_up) const {
    return predicted_gain(figures_, {.speed_ups = {std::move(speed_up)}});
  }
  Gain of_transfers(const std::function<double(const Operation&)>& factor_of) const {
    return predictor_.knows_the_link() ? of_time(predictor_.gain_if(factor_of)) : std::nullopt;
  }

  Gain of_straggler(const Finding& finding, bool has_company) const {
    // Evening out batches moves work to the other ranks, and the replay would drop it.
    if (finding.cause == Cause::uneven_batches) return std::nullopt;
    const Gain all = predicted_gain(figures_, {.without_straggler = true});
    if (!all) return std::nullopt;
    Gain own = has_company
                   ? predicted_gain(figures_, {.without_straggler = true, .only_stragglers = finding.ranks})
                   : all;
    if (has_company) own->with_the_others = all->time;
    // The replay gives the median step, and the rank may be late in only some of the others.
    const auto& late = std::get<Straggler>(finding.details);
    own->time = std::max(std::min(own->time, *finding.cost),
                         scaled_by(own->time, share(late.late_steps, late.steps)));
    return own;
  }

  Gain of_balanced_stages() const {
    const PipelineResult& pipeline = *figures_.pipeline;
    Change change;
    for (const StageWork& stage : pipeline.work_by_stage) {
      const TimeBy<Phase>& phases = figures_.run.find_traced(stage.ranks.front())->steps.back().phases;
      if (stage.work <= 0) continue;
      SpeedUp& own = change.speed_ups.emplace_back(
          SpeedUp{.factor = share(stage.work, pipeline.mean_work), .ranks = stage.ranks});
      if (phases[Phase::forward] > 0 && phases[Phase::backward] > 0) {
        own.phases = {Phase::forward, Phase::backward};
      } else {
        own.kinds = {WorkKind::compute};
      }
    }
    return predicted_gain(figures_, change);
  }

  Gain of_exposed_comm(ExposedComm::Reason reason) const {
    using enum ExposedComm::Reason;
    if (reason == shards_too_slow || (reason == shards_not_overlapped && !figures_.run.job.on_gpu)) {
      if (const Gain gain = predicted_gain(figures_, {.without_resharding = true}))
        return supposing(no_resharding, gain);
    }
    return supposing(free_transfers, of_transfers([](const Operation&) { return 0; }));
  }

  Gain of_waiting_for_host(WorkKind kind) const {
    return supposing(none_of_it,
                     of_work({.factor = kAtOnce,
                              .phases = {Phase::forward, Phase::backward, Phase::optimizer, Phase::outside},
                              .kinds = {kind}}));
  }

  Gain of_module(const SlowModule& module) const {
    SpeedUp speed_up = speed_up_of_module(figures_.run, module.path,
                                          share(module.time, std::max<Nanoseconds>(1, module.usual)));
    return speed_up.modules.empty() ? std::nullopt : of_work(std::move(speed_up));
  }

  Gain of_faster_products() const {
    SpeedUp speed_up{.factor = PredictedGain::kFasterProducts};
    for (StringId id = 1; id < figures_.run.strings->size(); ++id) {
      const std::string name = figures_.run.text(id);
      if (figures_.run.totals.kernels.contains(name) && matrix_precision(name) == Precision::full)
        speed_up.kernels.push_back(id);
    }
    return speed_up.kernels.empty() ? std::nullopt : supposing(faster_products, of_work(std::move(speed_up)));
  }

  const Figures& figures_;
  const Predictor& predictor_;
};

bool saves_transfers(FindingId id) {
  using enum FindingId;
  constexpr std::array kOfTransfers{exposed_comm,   single_bucket, small_buckets, reduction_every_micro_batch,
                                    fp32_gradients, slow_network,  slow_link};
  return std::ranges::count(kOfTransfers, id) > 0;
}

/// What was measured comes first, and then a change that can be made. A bound gets what those leave.
int precedence_of(const PredictedGain* gain) {
  if (gain->supposes == as_measured) return 0;
  return gain->supposes == free_transfers || gain->supposes == none_of_it ? 2 : 1;
}

bool saves_waiting(FindingId id) {
  using enum FindingId;
  return id != fp32_matmul && id != slow_module && id != overlap_slowdown;
}

std::vector<PredictedGain*> gains_of(Findings& findings, const std::function<bool(FindingId)>& is_wanted) {
  std::vector<PredictedGain*> gains;
  for (Finding& each : findings) {
    if (each.gain && is_wanted(each.id)) gains.push_back(&*each.gain);
  }
  std::ranges::stable_sort(gains, {}, precedence_of);
  return gains;
}

/// One saving alone may exceed `time`, since the replay also counts the compute that its cause slows down.
void share_out(Nanoseconds time, const std::vector<PredictedGain*>& gains) {
  for (const PredictedGain* gain : gains) time = std::max(time, gain->time);
  for (PredictedGain* gain : gains) {
    if (gain->time > time) gain->on_its_own = gain->on_its_own.value_or(gain->time);
    gain->time = std::min(gain->time, time);
    time -= gain->time;
  }
}

}  // namespace

std::optional<PredictedGain> predicted_gain(const Figures& figures, const Change& change) {
  const auto gain = figures.forecast ? figures.forecast->gain_of(change) : std::nullopt;
  if (!gain) return std::nullopt;
  return PredictedGain{std::max<Nanoseconds>(0, *gain),
                       is_worth_telling(*gain, figures.forecast->predictor.measured())};
}

Findings with_gains(Findings findings, const Figures& figures) {
  const bool can_replay = figures.forecast && figures.forecast->predictor.replays_well();
  for (Finding& each : findings) {
    if (!each.cost || each.gain) continue;
    // These lie outside the usual step, and their cost is already the time for which they held the job up.
    const bool is_held_up = each.id == FindingId::stalls || each.id == FindingId::slowdown;
    if (is_held_up && each.cause != Cause::uneven_batches)
      each.gain = PredictedGain{.time = *each.cost, .worth_it = true, .supposes = as_measured};
    if (!is_held_up && can_replay) each.gain = GainFinder(figures).of(each, findings);
  }
  return findings;
}

Findings with_time_saved_once(Findings findings, const Figures& figures) {
  const std::int64_t steps = figures.run_time ? figures.run_time->steps_after_warm_up : 0;
  if (steps == 0) return findings;
  const Nanoseconds step = figures.run_time->working_time / steps;
  // Ranks that are late in the same steps are waited for at once.
  const std::vector<PredictedGain*> of_late_ranks =
      gains_of(findings, [](FindingId id) { return id == FindingId::straggler; });
  if (!of_late_ranks.empty()) share_out(of_late_ranks.front()->with_the_others.value_or(0), of_late_ranks);
  if (const std::optional<SplitStatistics>& split = figures.summary.split) {
    share_out(split->exposed_comm.mean, gains_of(findings, saves_transfers));
    share_out(step - split->compute.min, gains_of(findings, saves_waiting));
  }
  const std::vector<PredictedGain*> all = gains_of(findings, [](FindingId /*any*/) { return true; });
  share_out(step, all);
  for (PredictedGain* gain : all) gain->run_time = scaled_by(gain->time, static_cast<double>(steps));
  return findings;
}

}  // namespace ampscope
