#include "analyzers/replay/workload.hpp"

#include <algorithm>
#include <map>

#include "analyzers/base/statistics.hpp"
#include "analyzers/replay/edits.hpp"
#include "analyzers/replay/gradients.hpp"
#include "analyzers/replay/graph_builder.hpp"

namespace ampscope {
namespace {

using StepNumbers = std::vector<std::optional<std::int64_t>>;

/// Of those that are wanted, the steps that the most ranks have kept, from the shortest to the longest. Past
/// a size of graph, only some are taken, evenly, which keeps their median.
StepNumbers choose_steps(const Run& run, auto is_wanted, std::size_t* available = nullptr) {
  struct Candidate {
    int ranks = 0;
    Nanoseconds duration = 0;
  };
  std::map<std::optional<std::int64_t>, Candidate> candidates;
  std::size_t size = 0;
  int most_ranks = 0;
  for (const Rank& rank : run.ranks) {
    size += 1 + rank.collectives.size() / std::max<std::size_t>(1, rank.steps.size());
    for (const StepWork& work : rank.work.steps) {
      if (!is_wanted(work, work.number ? rank.find_step(*work.number) : nullptr)) continue;
      Candidate& candidate = candidates[work.number];
      candidate.duration = std::max(candidate.duration, work.time.length());
      most_ranks = std::max(most_ranks, ++candidate.ranks);
    }
  }
  StepNumbers all;
  for (const auto& [number, candidate] : candidates) {
    if (candidate.ranks == most_ranks) all.push_back(number);
  }
  std::ranges::stable_sort(all, {},
                           [&candidates](const auto& number) { return candidates.at(number).duration; });
  if (available != nullptr) *available = all.size();
  constexpr std::size_t kMostCollectives = 40'000;
  const std::size_t count = std::min(all.size(), (kMostCollectives / std::max<std::size_t>(1, size)) | 1);
  StepNumbers chosen(count);
  for (std::size_t index = 0; index < count; ++index)
    chosen[index] = all[(2 * index + 1) * all.size() / (2 * count)];
  return chosen;
}

void read_settings(const Run& run, Workload& workload) {
  workload.job = run.job;
  constexpr std::int64_t kMostMicroBatches = 1 << 20;
  if (run.job.micro_batches <= kMostMicroBatches) workload.micro_batches = run.job.micro_batches;
  std::vector<double> slowdowns;
  for (const Rank& rank : run.ranks) {
    const Lane* lane = rank.main_lane();
    workload.on_gpu = workload.on_gpu || (lane != nullptr && lane->device);
    if (lane != nullptr && lane->overlap_slowdown) slowdowns.push_back(*lane->overlap_slowdown);
  }
  if (!slowdowns.empty()) workload.measured_slowdown = std::max(1.0, *median(slowdowns));
}

void fit_all_links(const Run& run, const Layout& layout, const StepNumbers& steps, Workload& workload) {
  workload.fits = fit_links(run, workload.on_gpu);
  if (workload.fits.contains(Purpose::pipeline)) {
    std::vector<StepGraph> graphs;
    for (const auto& number : steps) graphs.push_back(build_graph(run, layout, number, 1));
    if (const auto fit = fit_messages(graphs, workload.on_gpu)) workload.fits.at(Purpose::pipeline) = *fit;
  }
  const auto weight = [](const auto& each) {
    return std::pair(each.first == Purpose::gradients,
                     each.second.transfers * static_cast<double>(each.second.sizes.end));
  };
  if (!workload.fits.empty()) workload.fit = std::ranges::max_element(workload.fits, {}, weight)->second;
}

void read_structure(const Run& run, const Layout& layout, Workload& workload) {
  const StepGraph& usual = workload.usual_step();
  workload.ranks_traced = static_cast<int>(usual.ranks.size());
  workload.is_sharded =
      (run.job.sharding && run.job.sharding != Sharding::zero0) || layout.size_of(GroupRole::sharded);
  const Operation* reduction = nullptr;
  double transfer = 0;
  double without_size = 0;
  std::array<bool, 2> crossing{};
  for (const Operation& each : usual.operations) {
    transfer += each.transfer;
    without_size += each.bytes > 0 || each.op == CollectiveOp::barrier ? 0 : each.transfer;
    if (each.purpose != Purpose::other) crossing[each.crosses_hosts ? 1 : 0] = true;
    // Where shards are also allreduced, that is across the replicas.
    const auto weight = [](const Operation& one) {
      return std::pair(one.op == CollectiveOp::allreduce, one.bytes);
    };
    if (each.purpose == Purpose::gradients && (reduction == nullptr || weight(each) > weight(*reduction)))
      reduction = &each;
  }
  workload.has_two_links = crossing[0] && crossing[1];
  const int all_ranks =
      std::max(1, run.world_size.value_or(std::max(transfer > 0 ? 2 : 1, workload.ranks_traced)));
  if (reduction != nullptr) workload.data_ranks = std::max(1, reduction->ranks.value_or(all_ranks));
  workload.ranks = std::max(all_ranks, workload.data_ranks.value_or(1));
  workload.shards_with_data_ranks =
      workload.is_sharded && !(layout.size_of(GroupRole::data) && layout.size_of(GroupRole::sharded));
  workload.sizes_known = (workload.fit || workload.ranks == 1) && without_size <= transfer / 10;
  if (reduction != nullptr && reduction->element_bytes == 4) workload.comm_dtype = "fp32";
}

}  // namespace

double Workload::slowdown(const std::optional<LinkModel>& link) const {
  if (on_gpu) return measured_slowdown.value_or(1);
  if (!link || !fit) return 1;
  // On a CPU, TCP and the sum take time from the cores that compute: at most an equal share.
  constexpr double kHostSecondsPerByte = 2e-9;
  return 1 / (1 - std::min(0.5, link->rate() * kHostSecondsPerByte));
}

std::optional<Workload> extract_workload(const Run& run, const Layout& layout,
                                         const std::optional<Exposure>& exposure,
                                         const std::optional<PipelineResult>& pipeline) {
  Workload workload;
  const bool has_steps =
      std::ranges::any_of(run.traced_ranks(), [](const Rank& rank) { return !rank.steps.empty(); });
  const StepNumbers steady = choose_steps(
      run,
      [has_steps](const StepWork& work, const Step* step) {
        return work.in_even_sample && work.time.length() > 0 && (step != nullptr ? step->steady : !has_steps);
      },
      &workload.steady_steps);
  if (steady.empty()) return std::nullopt;
  read_settings(run, workload);
  fit_all_links(run, layout, steady, workload);
  const auto graphs_of = [&](const StepNumbers& numbers) {
    std::vector<StepGraph> graphs;
    for (const auto& number : numbers) {
      graphs.push_back(build_graph(run, layout, number, workload.slowdown(workload.recorded_link())));
      mark_second_gathers(graphs.back());
    }
    return graphs;
  };
  workload.steps = graphs_of(steady);
  if (!std::ranges::all_of(workload.steps, &StepGraph::has_modules)) {
    workload.steps_with_modules = graphs_of(choose_steps(run, [](const StepWork& work, const Step* step) {
      return work.has_modules && step != nullptr && !step->warm_up;
    }));
  }
  if (exposure) {
    workload.rounds = exposure->rounds;
    workload.has_closure = exposure->has_closure;
  }
  if (pipeline && pipeline->stage_count > 1) {
    workload.stages = pipeline->stage_count;
    workload.chunks = pipeline->chunks;
  }
  read_structure(run, layout, workload);
  // The allreduces of a sharded job are only a part of its gradients' way, and each stage has other
  // gradients.
  if (!workload.is_sharded && !workload.stages) read_gradients(run, workload);
  return workload;
}

}  // namespace ampscope
