#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "analyzers/base/statistics.hpp"
#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/diagnosis/stalled_steps.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

/// How much time a rank has to spare in a step. Only the differences between ranks mean anything.
using Slack = Nanoseconds (*)(const Step&, const Split&);

/// Whichever group a delay spreads through, every rank but the one that began it spends it waiting.
Nanoseconds slack_among_peers(const Step& /*step*/, const Split& split) { return split.exposed_comm; }

/// Stages differ in their passes by design, and wait for each other in any case.
Nanoseconds slack_among_stages(const Step& step, const Split& /*split*/) {
  return -(step.phases[Phase::data] + step.phases[Phase::optimizer] + step.phases[Phase::outside]);
}

/// A rank's steady steps that every compared rank has.
struct Candidate {
  const Rank* rank = nullptr;
  std::vector<std::size_t> steps;
  std::vector<Nanoseconds> slack;
  std::vector<double> weights;  ///< How many of the run's steps each of them stands for.
  double mean_slack = 0;

  double weighted_mean(auto value_at) const {
    double sum = 0;
    double total = 0;
    for (std::size_t index = 0; index < steps.size(); ++index) {
      sum += weights[index] * static_cast<double>(value_at(index));
      total += weights[index];
    }
    return share(sum, total);
  }

  Nanoseconds mean_of(auto part) const {
    return std::llround(weighted_mean(
        [&](std::size_t index) { return part(rank->steps[steps[index]], *rank->split_of(steps[index])); }));
  }
  Nanoseconds mean_of(Nanoseconds Split::* part) const {
    return mean_of([part](const Step& /*step*/, const Split& split) { return split.*part; });
  }
  Nanoseconds mean_of(Phase phase) const {
    return mean_of([phase](const Step& step, const Split& /*split*/) { return step.phases[phase]; });
  }
};

/// The latest first.
std::vector<Candidate> comparable(const Figures& figures, const std::vector<RankIndex>& ranks, Slack slack,
                                  const std::set<std::int64_t>& stalled) {
  std::vector<Candidate> candidates;
  std::map<std::int64_t, std::size_t> ranks_with_step;
  const auto counts = [&stalled](const Rank& rank, std::size_t step) {
    const auto split = rank.split_of(step);
    return rank.steps[step].steady && split && split->comm() > 0 &&
           !stalled.contains(rank.steps[step].number);
  };
  for (const RankIndex index : ranks) {
    const Rank& rank = figures.run[index];
    bool any = false;
    for (std::size_t step = 0; step < rank.steps.size(); ++step) {
      if (!counts(rank, step)) continue;
      ++ranks_with_step[rank.steps[step].number];
      any = true;
    }
    if (any) candidates.push_back({&rank});
  }
  for (Candidate& candidate : candidates) {
    const Rank& rank = *candidate.rank;
    for (std::size_t step = 0; step < rank.steps.size(); ++step) {
      if (!counts(rank, step) || ranks_with_step[rank.steps[step].number] < candidates.size()) continue;
      candidate.steps.push_back(step);
      candidate.weights.push_back(figures.summary.windows.weight_of(rank.steps[step].number));
      // A pause has a finding of its own.
      candidate.slack.push_back(slack(rank.steps[step], *rank.split_of(step)) +
                                rank.pauses.in_step(step).total());
    }
    candidate.mean_slack = candidate.weighted_mean([&](std::size_t index) { return candidate.slack[index]; });
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::mean_slack);
  return candidates;
}

/// Whether the leads, one a step, are there in most steps, and more than chance.
bool is_habit(const Candidate& late, const std::vector<Nanoseconds>& leads, double threshold) {
  const auto lead = [&leads](std::size_t index) { return static_cast<double>(leads[index]); };
  const auto share_beyond = [&](double limit) {
    return late.weighted_mean([&](std::size_t index) { return lead(index) > limit; });
  };
  if (leads.size() < kStepsOfAHabit) return share_beyond(threshold) >= kLateInFewSteps;
  const double average = late.weighted_mean(lead);
  const double variance =
      late.weighted_mean([&](std::size_t index) { return std::pow(lead(index) - average, 2); });
  // Unequal weights leave fewer steps' worth of evidence. This is Kish's effective sample size.
  const double count = std::accumulate(late.weights.begin(), late.weights.end(), 0.0) /
                       late.weighted_mean([&](std::size_t index) { return late.weights[index]; });
  return share_beyond(average / 3) >= kMostSteps && average > kLateMargin * std::sqrt(variance / (count - 1));
}

void count_arrivals(const Run& run, const Rank& rank, Straggler& details) {
  for (const Collective& collective : rank.collectives) {
    if (!collective.match || !synchronises_ranks(collective.op)) continue;
    ++details.matched;
    if (run.wait_in(collective) == 0) ++details.arrived_last;
  }
}

double expert_bytes(const Rank& rank) {
  const StepSample sample = sample_steps(rank);
  double bytes = 0;
  for (const Collective& each : sample.collectives) {
    if (each.purpose == Purpose::experts) bytes += static_cast<double>(each.bytes.value_or(0));
  }
  return share(bytes, sample.steps);
}

/// In a step, in the collectives for norms and flags.
double wait_in_other_collectives(const Run& run, const Rank& rank) {
  const StepSample sample = sample_steps(rank);
  double wait = 0;
  for (const Collective& each : sample.collectives) {
    if (each.purpose == Purpose::other) wait += static_cast<double>(run.wait_in(each).value_or(0));
  }
  return share(wait, sample.steps);
}

double batch_size(const Candidate& candidate) {
  double elements = 0;
  for (const std::size_t step : candidate.steps)
    elements += static_cast<double>(candidate.rank->usage_in(step).elements.value_or(0));
  return elements;
}

/// The phase in which the rank loses the most, if that is a fair part of its delay.
std::optional<Phase> phase_of_delay(const Candidate& late, const Candidate& usual, Nanoseconds cost,
                                    bool among_stages) {
  std::optional<Phase> worst;
  Nanoseconds worst_excess = cost / 3;
  for (const Phase phase : {Phase::data, Phase::forward, Phase::backward, Phase::optimizer, Phase::outside}) {
    // In a trace that marks only some phases, the rest of the step is not known to be outside it.
    const bool known = phase != Phase::outside || late.rank->step_source == StepSource::annotations;
    const bool compared = !among_stages || (phase != Phase::forward && phase != Phase::backward);
    const Nanoseconds excess = late.mean_of(phase) - usual.mean_of(phase);
    if (!late.rank->has_phases || !known || !compared || excess <= worst_excess) continue;
    worst = phase;
    worst_excess = excess;
  }
  return worst;
}

void find_cause(const Candidate& late, const Candidate& usual, Finding& finding, Straggler& details) {
  const auto explains = [&](Nanoseconds Split::* part) {
    details.cause_time = late.mean_of(part);
    details.usual_cause_time = usual.mean_of(part);
    return details.cause_time - details.usual_cause_time > *finding.cost / 2;
  };
  const bool on_gpu = late.rank->main_lane()->device.has_value();
  if (on_gpu && explains(&Split::idle)) {
    finding.cause = Cause::host;
  } else if (explains(&Split::compute)) {
    details.expert_load = share(expert_bytes(*late.rank), expert_bytes(*usual.rank));
    if (on_gpu) finding.cause = Cause::device;
    if (share(batch_size(late), batch_size(usual)) > kUnevenWork) finding.cause = Cause::uneven_batches;
    if (details.expert_load > kUnevenWork) {
      finding.cause = Cause::expert_load;
      // Experts run in both passes.
      finding.phase.reset();
    }
  }
}

class LateRankSearch {
 public:
  explicit LateRankSearch(const Figures& figures) : figures_(figures), stalled_(stalled_steps(figures)) {}

  void among_peers(const std::vector<RankIndex>& peers) { search(peers, slack_among_peers, std::nullopt); }

  /// A pipeline's bubble may hide a stage's delay, so it costs no more than the step has beyond its schedule.
  void among_stages(const PipelineResult& pipeline) {
    std::vector<RankIndex> everyone;
    for (const auto& peers : figures_.layout.peers)
      everyone.insert(everyone.end(), peers.begin(), peers.end());
    search(everyone, slack_among_stages, pipeline.beyond_schedule);
  }

  Findings findings() && {
    constexpr std::size_t kMostFindings = 8;
    std::ranges::stable_sort(found_, std::greater(), &Finding::cost);
    while (found_.size() > kMostFindings) {
      found_[kMostFindings - 1].ranks.push_back(*found_.back().rank);
      found_.pop_back();
    }
    for (Finding& each : found_) {
      each.ranks.push_back(*each.rank);
      std::ranges::reverse(each.ranks);
    }
    return std::move(found_);
  }

 private:
  bool is_first_stage(const Rank& rank) const {
    return std::ranges::any_of(figures_.layout.peers.front(),
                               [&](RankIndex each) { return &figures_.run[each] == &rank; });
  }

  void search(const std::vector<RankIndex>& set, Slack slack, std::optional<Nanoseconds> beyond_schedule) {
    const std::vector<Candidate> ranks = comparable(figures_, set, slack, stalled_);
    if (ranks.size() < 2 || ranks.front().steps.empty()) return;
    const Candidate& usual = ranks[(ranks.size() + 1) / 2];
    const Nanoseconds step =
        usual.mean_of([](const Step& each, const Split& /*split*/) { return each.time.length(); });
    const bool on_gpu = usual.rank->main_lane()->device.has_value();
    const double threshold = std::max(kLateShare.on(on_gpu) * static_cast<double>(step),
                                      static_cast<double>(kLeastDelay.on(on_gpu)));

    double worst = 0;
    for (const Candidate* late = ranks.data(); late != &usual; ++late) {
      std::vector<Nanoseconds> leads(late->slack.size());
      std::ranges::transform(usual.slack, late->slack, leads.begin(), std::minus());
      const bool few = leads.size() < kStepsOfAHabit;
      double cost = few ? static_cast<double>(*median(leads)) : usual.mean_slack - late->mean_slack;
      if (beyond_schedule) cost = std::min(cost, static_cast<double>(*beyond_schedule) + usual.mean_slack);
      // The first stage ends its backward pass last. The others' GPUs then wait for it in the norm's
      // allreduce, which hides the same work of their hosts that leaves its GPU idle.
      if (beyond_schedule && figures_.run.job.on_gpu && is_first_stage(*late->rank))
        cost -= wait_in_other_collectives(figures_.run, *usual.rank);
      // With so few steps, only the ranks that are about as late as the latest stand out.
      if (cost < threshold || (few && cost < worst / 2) || !is_habit(*late, leads, threshold)) continue;
      worst = std::max(worst, cost);
      const Nanoseconds loss = std::llround(cost);
      Finding finding{.id = FindingId::straggler,
                      .severity = leads.size() >= 3 ? Severity::warning : severity_of(loss, step),
                      .rank = late->rank->number,
                      .cost = loss,
                      .phase = phase_of_delay(*late, usual, loss, beyond_schedule.has_value())};
      if ((beyond_schedule && !finding.phase) || !named_.insert(*finding.rank).second) continue;
      Straggler details{
          .host = late->rank->traced->host,
          .late_steps = std::ranges::count_if(
              leads,
              [=](Nanoseconds lead) { return static_cast<double>(lead) > std::max(threshold, cost / 2); }),
          .steps = std::ssize(leads),
          .too_few_steps = few,
          .usual_rank = usual.rank->number,
          .phase_time = finding.phase ? late->mean_of(*finding.phase) : 0,
          .usual_phase_time = finding.phase ? usual.mean_of(*finding.phase) : 0,
          .exposed = late->mean_of(&Split::exposed_comm),
          .usual_exposed = usual.mean_of(&Split::exposed_comm)};
      count_arrivals(figures_.run, *late->rank, details);
      if (!beyond_schedule) {
        find_cause(*late, usual, finding, details);
        finding.module = module_of_delay(figures_.run, *late->rank, *usual.rank, loss);
      }
      finding.details = details;
      found_.push_back(std::move(finding));
    }
  }

  const Figures& figures_;
  std::set<std::int64_t> stalled_;
  Findings found_;
  std::set<RankNumber> named_;
};

/// Where the router favours another rank in each step, no rank is late by habit, and all wait in turn.
Findings find_uneven_experts(const Figures& figures) {
  const Traffic* experts = figures.communication.find(Purpose::experts);
  if (experts == nullptr || !experts->wait || !has_uneven_experts(figures)) return {};
  const Nanoseconds step = figures.summary.split->duration.mean;
  const Nanoseconds cost = std::min(*experts->wait, *experts->exposed);
  if (share(cost, step) < kLargeShare) return {};
  return {{.id = FindingId::uneven_experts,
           .severity = severity_of(cost, step),
           .cost = cost,
           .cause = Cause::expert_load,
           .details = UnevenExperts{*figures.communication.expert_imbalance}}};
}

}  // namespace

bool has_uneven_experts(const Figures& figures) {
  return figures.communication.expert_imbalance > kUnevenWork;
}

Findings find_stragglers(const Figures& figures) {
  LateRankSearch search(figures);
  for (const auto& peers : figures.layout.peers) search.among_peers(peers);
  if (figures.pipeline && figures.pipeline->beyond_schedule) search.among_stages(*figures.pipeline);
  Findings late = std::move(search).findings();
  return late.empty() ? find_uneven_experts(figures) : late;
}

}  // namespace ampscope
