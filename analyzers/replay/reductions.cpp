// Edits of how gradients are reduced and parameters gathered.
#include <algorithm>
#include <map>

#include "analyzers/replay/edits.hpp"

namespace ampscope {
namespace {

using Indices = std::vector<std::uint32_t>;

/// For each set of ranks that run them together, the operations of a kind in the order of launch.
std::vector<Indices> series_of(const StepGraph& graph, auto is_wanted) {
  std::map<std::tuple<std::uint32_t, std::uint32_t, std::size_t, CollectiveOp>, Indices> by_ranks;
  for (std::uint32_t index = 0; index < graph.operations.size(); ++index) {
    const Operation& each = graph.operations[index];
    if (is_wanted(each))
      by_ranks[{each.members.front().rank, each.members.back().rank, each.members.size(), each.op}].push_back(
          index);
  }
  std::vector<Indices> all;
  for (auto& [ranks, series] : by_ranks) {
    std::ranges::stable_sort(
        series, {}, [&graph](std::uint32_t index) { return graph.operations[index].members.front().launch; });
    all.push_back(std::move(series));
  }
  return all;
}

bool reduces_gradients(const Operation& operation) { return operation.purpose == Purpose::gradients; }

std::span<const std::uint32_t> round_in(const Indices& series, int round, int rounds) {
  const auto border = [&](int index) {
    return series.size() * static_cast<std::size_t>(index) / static_cast<std::size_t>(rounds);
  };
  return std::span(series).subspan(border(round), border(round + 1) - border(round));
}

/// The places of one rank's round.
struct Round {
  double first_launch = kNever;
  double last_launch = 0;
  double needed = 0;

  double first_gradient(const RankGraph& rank) const {
    return std::max(0.0, std::min(first_launch, last_launch - rank.gradient_window));
  }
};

/// By rank. A rank that reduces nothing has none.
std::vector<std::vector<Round>> rounds_of(const StepGraph& graph, int rounds) {
  std::vector<std::vector<Round>> all(graph.ranks.size());
  for (const Indices& series : series_of(graph, reduces_gradients)) {
    for (int round = 0; round < rounds; ++round) {
      for (const std::uint32_t index : round_in(series, round, rounds)) {
        for (const Member& member : graph.operations[index].members) {
          all[member.rank].resize(static_cast<std::size_t>(rounds));
          Round& own = all[member.rank][static_cast<std::size_t>(round)];
          own = {std::min(own.first_launch, member.launch), std::max(own.last_launch, member.launch),
                 std::max(own.needed, std::min(member.needed, graph.ranks[member.rank].work))};
        }
      }
    }
  }
  for (std::vector<Round>& each : all)
    std::erase_if(each, [](const Round& round) { return round.first_launch == kNever; });
  return all;
}

/// The work of the passes, without what is left of backward once its last gradient has been launched.
double work_of_passes(const RankGraph& rank, const std::vector<Round>& rounds, double& end) {
  double work = 0;
  for (const PhaseSpan& span : rank.phases()) {
    if (span.phase > Phase::backward) continue;
    work += span.end - span.start;
    end = span.end;
    if (!rounds.empty() && span.phase == Phase::backward)
      work -= std::max(
          0.0, std::min(span.end, rounds.back().needed) - std::max(span.start, rounds.back().last_launch));
  }
  return work;
}

/// Each micro-batch has collectives of its own. Those of the added ones lengthen the ones that lie in the
/// stretch which stands for them, so that each is as hidden as it was.
void scale_traffic_of_passes(StepGraph& graph, const std::vector<double>& stretch_ends, double factor) {
  const auto is_of_passes = [](const Operation& each) {
    return each.purpose != Purpose::gradients && each.purpose != Purpose::other;
  };
  for (const Indices& series : series_of(graph, is_of_passes)) {
    double all = 0;
    double within = 0;
    const auto lies_within = [&](const Operation& each) {
      return each.members.front().launch < stretch_ends[each.members.front().rank];
    };
    for (const std::uint32_t index : series) {
      all += graph.operations[index].transfer;
      within += lies_within(graph.operations[index]) ? graph.operations[index].transfer : 0;
    }
    for (const std::uint32_t index : series) {
      Operation& each = graph.operations[index];
      if (within > 0 && lies_within(each)) each.repeats = std::max(0.0, 1 + (factor - 1) * all / within);
    }
  }
}

/// Without marks, backward's gathers are the later half, if they repeat forward's sizes in reverse. The root,
/// which is gathered first and stays so, may shift them by one.
bool mirrors_an_earlier(const StepGraph& graph, const Indices& series, std::size_t position) {
  for (const std::size_t mirror : {series.size() - 1 - position, series.size() - position}) {
    if (mirror < position &&
        graph.operations[series[mirror]].bytes == graph.operations[series[position]].bytes)
      return true;
  }
  return false;
}

}  // namespace

void mark_second_gathers(StepGraph& graph) {
  std::vector<double> last_reductions(graph.ranks.size());
  for (const Operation& each : graph.operations) {
    for (const Member& member : each.members) {
      if (reduces_gradients(each))
        last_reductions[member.rank] = std::max(last_reductions[member.rank], member.launch);
    }
  }
  // The gathers that follow the last reduction are of the updated weights, as in ZeRO 1 and 2.
  const auto is_before_the_update = [&last_reductions](const Operation& each) {
    return each.purpose == Purpose::parameters && each.op == CollectiveOp::allgather &&
           each.members.front().launch < last_reductions[each.members.front().rank];
  };
  for (const Indices& series : series_of(graph, is_before_the_update)) {
    std::vector<Piece> compute = *graph.ranks[graph.operations[series.front()].members.front().rank].pieces;
    std::erase_if(compute, [](const Piece& each) { return each.kind != WorkKind::compute; });
    const bool has_backward = std::ranges::count(compute, Phase::backward, &Piece::phase) > 0;
    for (std::size_t position = 0; position < series.size(); ++position) {
      Operation& gather = graph.operations[series[position]];
      if (!has_backward) {
        gather.gathers_again = mirrors_an_earlier(graph, series, position);
        continue;
      }
      // It belongs to the pass that computes next.
      const Member& member = gather.members.front();
      const auto next = std::ranges::lower_bound(compute, member.was_awaited ? member.needed : member.launch,
                                                 {}, &Piece::start);
      gather.gathers_again = next != compute.end() && next->phase == Phase::backward;
    }
  }
}

void remove_second_gathers(StepGraph& graph, double host_work) {
  std::vector<std::vector<double>> places(graph.ranks.size());
  for (const Operation& each : graph.operations) {
    for (const Member& member : each.members) {
      if (each.gathers_again) places[member.rank].push_back(member.launch);
    }
  }
  std::vector<Warp> warps(graph.ranks.size());
  for (std::size_t rank = 0; rank < places.size(); ++rank) {
    std::ranges::sort(places[rank]);
    for (const double place : places[rank])
      warps[rank].lengthen(place, std::min(place + host_work, graph.ranks[rank].work), -host_work);
  }
  graph.remove_operations([&graph](std::size_t index) { return graph.operations[index].gathers_again; });
  apply_warps(warps, graph);
}

void set_micro_batches(StepGraph& graph, const Workload& workload, int micro_batches) {
  const int rounds = workload.has_closure ? workload.rounds : 1;
  std::vector<bool> is_needless(graph.operations.size());
  for (const Indices& series : series_of(graph, reduces_gradients)) {
    for (int round = 0; round < workload.rounds - rounds; ++round) {
      for (const std::uint32_t index : round_in(series, round, workload.rounds)) is_needless[index] = true;
    }
  }
  graph.remove_operations([&is_needless](std::size_t index) { return is_needless[index]; });

  const double factor = static_cast<double>(micro_batches) / *workload.micro_batches;
  const auto all_rounds = rounds_of(graph, rounds);
  std::vector<Warp> warps(graph.ranks.size());
  std::vector<double> stretch_ends(graph.ranks.size());
  for (std::size_t index = 0; index < graph.ranks.size(); ++index) {
    const RankGraph& rank = graph.ranks[index];
    const double more = (factor - 1) * work_of_passes(rank, all_rounds[index], stretch_ends[index]);
    if (all_rounds[index].empty()) warps[index].lengthen(0, stretch_ends[index], more);
    double from = 0;
    for (const Round& round : all_rounds[index]) {
      stretch_ends[index] = round.first_gradient(rank);
      warps[index].lengthen(std::exchange(from, round.needed), stretch_ends[index], more / rounds);
    }
  }
  scale_traffic_of_passes(graph, stretch_ends, factor);
  apply_warps(warps, graph);
}

void add_work_to_rounds(StepGraph& graph, int rounds, double more) {
  if (more == 0) return;
  const auto all_rounds = rounds_of(graph, rounds);
  std::vector<Warp> warps(graph.ranks.size());
  for (std::size_t index = 0; index < graph.ranks.size(); ++index) {
    for (const Round& round : all_rounds[index])
      warps[index].lengthen(round.first_gradient(graph.ranks[index]), round.last_launch, more);
  }
  apply_warps(warps, graph);
}

void replace_buckets(StepGraph& graph, int rounds, std::span<const Payload> buckets, bool waits_for_each) {
  const auto all_rounds = rounds_of(graph, rounds);
  std::vector<Operation> added;
  for (const Indices& series : series_of(graph, std::mem_fn(&Operation::reduces_whole_gradients))) {
    const Operation& model = graph.operations[series.back()];
    for (std::size_t round = 0; round < all_rounds[model.members.front().rank].size(); ++round) {
      for (const Payload& bucket : buckets) {
        Operation operation{.op = model.op,
                            .purpose = model.purpose,
                            .ranks = model.ranks,
                            .bytes = bucket.bytes,
                            .crosses_hosts = model.crosses_hosts,
                            .is_new = true};
        if (&bucket != buckets.data()) operation.after = {static_cast<std::uint32_t>(added.size() - 1)};
        for (const Member& member : model.members) {
          const Round& own = all_rounds[member.rank][std::min(round, all_rounds[member.rank].size() - 1)];
          const double launch =
              std::max(0.0, own.last_launch - (1 - bucket.ready) * graph.ranks[member.rank].gradient_window);
          operation.members.push_back(
              {.rank = member.rank, .launch = launch, .needed = waits_for_each ? launch : own.needed});
        }
        added.push_back(std::move(operation));
      }
    }
  }
  graph.remove_operations(
      [&graph](std::size_t index) { return graph.operations[index].reduces_whole_gradients(); });
  const auto first = static_cast<std::uint32_t>(graph.operations.size());
  for (Operation& operation : added) {
    for (std::uint32_t& before : operation.after) before += first;
    graph.operations.push_back(std::move(operation));
  }
}

}  // namespace ampscope
