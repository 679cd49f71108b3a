#include "analyzers/measure/exposure.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "analyzers/base/quantiles.hpp"
#include "analyzers/base/statistics.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// A step of one rank.
struct Place {
  const Rank* rank = nullptr;
  StepIndex index;

  const Step& step() const { return (*rank)[index]; }
  Split split() const { return *rank->split_of(index.get()); }
};

struct StepView {
  explicit StepView(Place place)
      : step(&place.step()),
        split(place.split()),
        collectives(place.rank->collectives.launched_in(step->host)) {}

  std::vector<const Collective*> gradients() const {
    std::vector<const Collective*> found;
    for (const Collective& each : collectives) {
      if (each.reduces_gradients() && each.measured()) found.push_back(&each);
    }
    return found;
  }

  const Step* step;
  Split split;
  std::vector<Collective> collectives;
};

/// The steps in which any rank saves or evaluates, unless those are most of them.
std::set<std::int64_t> interrupted_steps(const Run& run) {
  std::set<std::int64_t> numbers;
  std::size_t steps = 0;
  for (const Rank& rank : run.ranks) {
    steps = std::max(steps, rank.steps.size());
    for (std::size_t index = 0; index < rank.pauses.steps.size(); ++index) {
      const TimeBy<Pause>& pauses = rank.pauses.steps[index];
      if (std::ranges::any_of(kPlannedPauses, [&pauses](Pause each) { return pauses[each] > 0; }))
        numbers.insert(rank.steps[index].number);
    }
  }
  return 2 * numbers.size() < steps ? numbers : std::set<std::int64_t>();
}

/// A replayed step runs its buckets several times, and a pause has collectives of its own. Neither is a habit
/// of the configuration.
template <typename Visit>
void for_each_plain_step(const Run& run, Visit visit) {
  const std::set<std::int64_t> interrupted = interrupted_steps(run);
  for (const Rank& rank : run.ranks) {
    for (std::size_t index = 0; index < rank.steps.size(); ++index) {
      const Step& step = rank.steps[index];
      const auto split = rank.split_of(index);
      if (step.steady && step.replays == 0 && split && split->comm() > 0 &&
          !interrupted.contains(step.number))
        visit(Place{&rank, StepIndex(index)});
    }
  }
}

Interval transfer_window(const Run& run, const Collective& collective) {
  return {collective.time.start + run.wait_in(collective).value_or(0), collective.time.end};
}

/// Two models each have a bucket 0, so the sizes must repeat too.
int count_rounds(const StepView& view, std::optional<int> micro_batches) {
  const std::vector<const Collective*> gradients = view.gradients();
  if (gradients.empty()) return 1;
  const bool numbered = gradients.front()->bucket || gradients.front()->unit != kNoString;
  const auto identity = [](const Collective* each) {
    return std::tuple(each->bucket, each->unit, each->bytes);
  };
  const auto all = std::span(gradients);
  for (std::size_t period = 1; period <= all.size() / 2; ++period) {
    if (all.size() % period != 0 ||
        !std::ranges::equal(all.first(all.size() - period), all.subspan(period), {}, identity, identity))
      continue;
    const auto rounds = static_cast<int>(all.size() / period);
    if (numbered) return rounds;
    // Equal layers repeat their sizes too, but with no forward pass between them.
    const bool passes_between = all[period]->ready - all[0]->ready > view.split.compute / rounds * 3 / 4;
    if (passes_between && (micro_batches == rounds || all[0]->bytes != all[period - 1]->bytes)) return rounds;
  }
  return 1;
}

/// The trainer names its optimizer, and a profiler its range. The hook counts a closure's batch once.
bool may_have_closure(const Run& run) {
  return run.job.uses_lbfgs || run.totals.ranges.contains("Optimizer.step#LBFGS.step") ||
         run.job.micro_batches == 1;
}

/// Splits the exposed comm of the rank that arrived last, which waits the least.
Exposure split_step(const Run& run, const StepView& view, int micro_batches, bool closure) {
  Exposure parts{.step = view.step->time.length()};
  const auto gradients = view.gradients();
  parts.rounds = count_rounds(view, run.job.micro_batches);
  const int evaluations = closure ? parts.rounds : 1;
  // Backward is about two thirds of a step's compute, where the trace does not mark it.
  const Nanoseconds marked = view.step->phases[Phase::backward];
  parts.backward_assumed = marked == 0;
  parts.backward =
      (marked > 0 ? marked : view.split.compute * 2 / 3) / (parts.rounds > evaluations ? 1 : micro_batches);

  std::vector<Interval> carrying;
  std::map<Purpose, std::vector<Interval>> others;
  std::int64_t bytes = 0;
  for (const Collective& each : view.collectives) {
    if (!each.measured()) continue;
    const Interval transfer = transfer_window(run, each);
    if (each.reduces_gradients()) {
      carrying.push_back(transfer);
      bytes = saturating_add(bytes, each.bytes.value_or(0));
    } else if (each.match || each.purpose != Purpose::pipeline) {
      // Without its other end, a message is mostly the wait for another stage.
      others[each.purpose].push_back(
          {std::max(transfer.start, each.time.start + each.hidden), each.time.end});
    }
  }
  const IntervalSet link(std::move(carrying));
  parts.gradient_transfer = link.length();
  IntervalSet beside_link;
  for (auto& [purpose, times] : others) {
    const IntervalSet own = IntervalSet(std::move(times)).without(link);
    parts.other_by_purpose[purpose] = own.length();
    beside_link = beside_link.joined(own);
  }
  const Nanoseconds other = beside_link.length();
  // Even this rank waits when others are late in turn, and that is not the link's time.
  const Nanoseconds exposed = std::min(view.split.exposed_comm, link.length() + other);
  parts.other = std::min(exposed, other);

  Nanoseconds last_bucket = 0;
  if (std::ssize(gradients) > evaluations &&
      share(gradients.back()->bytes.value_or(0), bytes / evaluations) <= kNearlyAll) {
    // Its own duration may include its turn in a queue, so take its share of the link's time.
    const Collective& last = *gradients.back();
    last_bucket = transfer_window(run, last).length();
    if (last.bytes && bytes > 0)
      last_bucket = std::min<Nanoseconds>(
          last_bucket, std::llround(share(*last.bytes, bytes) * static_cast<double>(link.length())) + 1);
  }
  parts.tail = std::min(exposed - parts.other,
                        std::max(evaluations * last_bucket, parts.gradient_transfer - parts.backward));
  parts.recoverable = exposed - parts.other - parts.tail;
  return parts;
}

void add_bucket_times(const Run& run, Exposure& exposure) {
  struct Samples {
    std::vector<Nanoseconds> bytes, ready, launched, started, finished, hidden;
  };
  constexpr std::size_t kMostSamples = 2000;
  std::vector<Samples> buckets(static_cast<std::size_t>(exposure.reductions));
  for_each_plain_step(run, [&](Place place) {
    if (buckets.empty() || buckets[0].ready.size() >= kMostSamples) return;
    const StepView view(place);
    const auto gradients = view.gradients();
    if (gradients.size() != buckets.size()) return;
    exposure.rounds = count_rounds(view, run.job.micro_batches);
    exposure.gradient_dtype = run.text((*std::ranges::max_element(gradients, {}, &Collective::bytes))->dtype);
    const Nanoseconds origin = view.step->time.start;
    for (std::size_t position = 0; position < buckets.size(); ++position) {
      const Collective& each = *gradients[position];
      Samples& samples = buckets[position];
      if (each.bytes) samples.bytes.push_back(*each.bytes);
      samples.ready.push_back(each.ready - origin);
      samples.launched.push_back(each.launch - origin);
      // A host's collective has no kernel to show its start: it can move data once all ranks have come.
      samples.started.push_back((each.device ? each.time.start : transfer_window(run, each).start) - origin);
      samples.finished.push_back(each.time.end - origin);
      samples.hidden.push_back(each.hidden);
    }
  });
  for (const Samples& each : buckets) {
    exposure.buckets.push_back({static_cast<int>(exposure.buckets.size()), median(each.bytes),
                                *median(each.ready), *median(each.launched), *median(each.started),
                                *median(each.finished), *median(each.hidden)});
    if (const auto bytes = exposure.buckets.back().bytes)
      exposure.gradient_bytes = exposure.gradient_bytes.value_or(0) + *bytes;
  }
}

}  // namespace

std::optional<Exposure> analyze_exposure(const Run& run, QualityNotes& notes) {
  struct AcrossRanks {
    Place last_to_arrive;
    double exposed = 0;
    int ranks = 0;
  };
  std::map<std::int64_t, AcrossRanks> steps;
  std::map<std::size_t, int> steps_by_reductions;
  for_each_plain_step(run, [&](Place place) {
    AcrossRanks& step = steps[place.step().number];
    if (step.ranks++ == 0 || place.split().exposed_comm < step.last_to_arrive.split().exposed_comm)
      step.last_to_arrive = place;
    step.exposed += static_cast<double>(place.split().exposed_comm);
    ++steps_by_reductions[StepView(place).gradients().size()];
  });
  if (steps.empty()) return std::nullopt;

  const int micro_batches = run.job.micro_batches.value_or(1);
  const bool closure = may_have_closure(run);
  Exposure total;
  std::int64_t unmarked = 0;
  const auto summed = {&Exposure::tail, &Exposure::recoverable, &Exposure::other,
                       &Exposure::step, &Exposure::backward,    &Exposure::gradient_transfer};
  for (const auto& [number, step] : steps) {
    const Exposure parts = split_step(run, StepView(step.last_to_arrive), micro_batches, closure);
    if (parts.backward_assumed) ++unmarked;
    for (const auto part : summed) total.*part += parts.*part;
    for (std::size_t purpose = 0; purpose < kNames<Purpose>.size(); ++purpose)
      total.other_by_purpose.times[purpose] += parts.other_by_purpose.times[purpose] / std::ssize(steps);
    if (step.ranks > 1)
      total.wait = total.wait.value_or(0) + std::llround(step.exposed / step.ranks) - parts.without_wait();
  }
  for (const auto part : summed) total.*part /= std::ssize(steps);
  if (total.wait) *total.wait /= std::ssize(steps);

  total.reductions = static_cast<int>(std::ranges::max_element(steps_by_reductions, {}, [](const auto& each) {
                                        return std::pair(each.second, each.first);
                                      })->first);
  add_bucket_times(run, total);
  total.has_closure = closure && total.rounds > 1;
  total.backward_assumed = unmarked > 0;
  if (total.gradient_transfer > 0) notes.add("backward_assumed", unmarked);

  Quantiles transfers;
  run.for_each_match([&transfers](const Match& match) {
    if (match.transfer && match.op == CollectiveOp::allreduce)
      transfers.add(static_cast<double>(*match.transfer));
  });
  total.fastest_transfer = transfers.whole_at(0.1).value_or(0);
  return total;
}

}  // namespace ampscope
