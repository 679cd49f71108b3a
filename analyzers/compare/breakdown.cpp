#include "analyzers/compare/breakdown.hpp"

#include <algorithm>
#include <unordered_map>

namespace ampscope {
namespace {

using Parts = std::map<std::string, Amount>;

double real(Nanoseconds time) { return static_cast<double>(time); }

void add(Amount& sum, Amount more, double weight) {
  sum.time += more.time * weight;
  sum.count += more.count * weight;
}

void add_split(Parts& parts, const Split& split, double weight) {
  for (const auto& [name, time] : {std::pair("compute", split.compute),
                                   {"exposed comm", split.exposed_comm},
                                   {"exposed copies", split.exposed_copy},
                                   {"idle", split.idle}})
    add(parts[name], {real(time)}, weight);
}

/// Means over the ranks' sampled steps: the steady ones, or else a trace without steps.
Parts sampled_work(const Run& run, StringId WorkPiece::* name) {
  std::unordered_map<StringId, Amount> sums;
  int steps = 0;
  for (const Rank& rank : run.ranks) {
    for (const StepWork& step : rank.work.steps) {
      if (!step.in_even_sample || (step.number && !rank.find_step(*step.number)->steady)) continue;
      ++steps;
      for (std::size_t index = step.first_piece; index < step.end_piece; ++index) {
        const WorkPiece piece = rank.work.pieces[index];
        if (piece.*name != kNoString && piece.kind <= WorkKind::copy)
          add(sums[piece.*name], {real(piece.time.length()), 1}, 1);
      }
    }
  }
  Parts parts;
  for (const auto& [id, sum] : sums) add(parts[run.text(id)], sum, 1.0 / steps);
  return parts;
}

Parts mean_phases(const Run& run) {
  Parts sums;
  int steps = 0;
  for (const Rank& rank : run.ranks) {
    TimeBy<Phase> own;
    for (std::size_t index = 0; index < rank.steps.size() && rank.has_phases; ++index) {
      if (!rank.steps[index].steady || !rank.split_of(index)) continue;
      ++steps;
      std::ranges::transform(own.times, rank.steps[index].phases.times, own.times.begin(), std::plus());
    }
    for (std::size_t phase = 0; phase < kPhaseCount; ++phase)
      sums[std::string(kNames<Phase>[phase])].time += real(own.times[phase]);
  }
  for (auto& [name, sum] : sums) sum.time = share(sum.time, steps);
  return steps > 0 ? sums : Parts();
}

/// A run that shows no collective may have run none. One that shows no kernel or module does not say.
Breakdown without_unshown(Breakdown breakdown) {
  std::erase_if(breakdown,
                [](const auto& each) { return each.second.empty() && each.first != Aspect::purpose; });
  return breakdown;
}

}  // namespace

Breakdown step_breakdown(const Figures& figures) {
  Breakdown result;
  if (const auto& run_time = figures.run_time) {
    for (const RunPart part :
         {RunPart::rollouts, RunPart::thrown_away, RunPart::evaluation, RunPart::checkpoint,
          RunPart::garbage_collection, RunPart::stalls, RunPart::restarts})
      result[Aspect::loss][std::string(name_of(part))].time =
          share(run_time->parts[part], run_time->steps_after_warm_up);
  }
  const auto& split = figures.summary.split;
  if (!split) return result;
  add_split(result[Aspect::activity],
            {split->compute.mean, split->exposed_comm.mean, split->exposed_copy.mean, split->idle.mean}, 1);
  Parts& purposes = result[Aspect::purpose];
  for (const Traffic& each : figures.communication.by_purpose) {
    if (each.exposed) purposes[std::string(name_of(each.purpose))] = {real(*each.exposed), each.count};
  }
  result[Aspect::phase] = mean_phases(figures.run);
  for (const ModuleResult& module : figures.modules.all)
    result[Aspect::module][module.path].time = real(module.own);
  result[Aspect::kernel] = sampled_work(figures.run, &WorkPiece::kernel);
  return without_unshown(std::move(result));
}

Breakdown whole_trace_breakdown(const Figures& figures) {
  const Run& run = figures.run;
  if (figures.lanes.empty()) return {};
  const double weight = 1 / real(std::ssize(figures.lanes));
  Breakdown result;
  for (const LaneResult& each : figures.lanes) add_split(result[Aspect::activity], each.lane->total, weight);

  std::map<Purpose, Amount> purposes;
  for (const Rank& rank : run.ranks) {
    for (const Collective& each : rank.collectives) {
      if (each.measured())
        add(purposes[each.purpose], {share(each.time.length() - each.hidden, each.sharing), 1}, weight);
    }
  }
  result[Aspect::purpose];
  for (const auto& [purpose, amount] : purposes)
    result[Aspect::purpose][std::string(name_of(purpose))] = amount;

  if (figures.summary.steps == 0) result[Aspect::module] = sampled_work(run, &WorkPiece::module);
  for (const auto* kernels : {&run.totals.kernels, &run.totals.comm_kernels}) {
    for (const auto& [name, total] : *kernels)
      add(result[Aspect::kernel][name], {real(total.time), real(total.count)}, weight);
  }
  return without_unshown(std::move(result));
}

Breakdown mean_breakdown(const std::vector<const Breakdown*>& repeats) {
  std::map<Aspect, int> showing;
  for (const Breakdown* repeat : repeats) {
    for (const auto& [aspect, parts] : *repeat) ++showing[aspect];
  }
  Breakdown result;
  for (const Breakdown* repeat : repeats) {
    for (const auto& [aspect, parts] : *repeat) {
      Parts& sums = result[aspect];
      for (const auto& [name, amount] : parts) add(sums[name], amount, 1.0 / showing[aspect]);
    }
  }
  return result;
}

std::vector<PartChange> changes_between(const Breakdown& before, const Breakdown& after) {
  constexpr std::size_t kMostOfAnAspect = 100;
  using enum PartChange::Status;
  std::vector<PartChange> all;
  for (const auto& [aspect, old_parts] : before) {
    if (!after.contains(aspect)) continue;
    const Parts& new_parts = after.at(aspect);
    std::vector<PartChange> changes;
    for (const auto& [name, amount] : old_parts) {
      const auto now = new_parts.find(name);
      changes.push_back(now != new_parts.end() ? PartChange{aspect, name, amount, now->second}
                                               : PartChange{aspect, name, amount, {}, gone});
    }
    for (const auto& [name, amount] : new_parts) {
      if (!old_parts.contains(name)) changes.push_back({aspect, name, {}, amount, added});
    }
    std::erase_if(changes, [](const PartChange& each) { return std::abs(each.change()) < 1; });
    std::ranges::stable_sort(changes, std::greater(),
                             [](const PartChange& each) { return std::abs(each.change()); });
    changes.resize(std::min(changes.size(), kMostOfAnAspect));
    std::ranges::move(changes, std::back_inserter(all));
  }
  return all;
}

}  // namespace ampscope
