#include "analyzers/replay/network.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/base/statistics.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope {
namespace {

/// A transfer's recorded difference from the model is noise and overhead, which a slower link does not
/// lengthen.
double retimed(double recorded, double modelled_before, double modelled_after) {
  const double shrinks = modelled_before > 0 ? std::min(1.0, modelled_after / modelled_before) : 1;
  return std::max(0.0, modelled_after + (recorded - modelled_before) * shrinks);
}

void leave_alone(Operation& operation) {
  operation.set_transfer(0);
  operation.after.clear();
  for (Member& member : operation.members)
    member = {.rank = member.rank, .launch = member.launch, .waits_for_others = false};
}

}  // namespace

bool Network::differs() const {
  return change_.bucket_size || !change_.comm_dtype.empty() || change_.link_rate || !baseline_.empty() ||
         (change_.ranks && change_.ranks != workload_.ranks);
}

int Network::main_ranks() const {
  const int recorded =
      workload_.data_ranks.value_or(workload_.fit ? workload_.fit->link.ranks() : workload_.ranks);
  return static_cast<int>(std::max<std::int64_t>(
      1, std::int64_t{recorded} * change_.ranks.value_or(workload_.ranks) / workload_.ranks));
}

int Network::ranks_covered() const {
  const auto measured = link_of_baseline(baseline_, main_ranks());
  return measured ? measured->ranks() : workload_.data_ranks.value_or(workload_.ranks);
}

std::optional<LinkModel> Network::main_link() const {
  if (!workload_.fit && !change_.link_rate && baseline_.empty()) return std::nullopt;
  return link_for(workload_.fit ? &*workload_.fit : nullptr, CollectiveOp::allreduce, main_ranks(), true);
}

std::optional<LinkModel> Network::link_for(const LinkFit* fit, CollectiveOp op, int ranks,
                                           bool is_replaced) const {
  if (ranks <= 1) return std::nullopt;
  const auto by_outlook = [this](double best, double likely, double worst) {
    return outlook_ == Outlook::best ? best : outlook_ == Outlook::likely ? likely : worst;
  };
  std::optional<LinkModel> link;
  // On a CPU, bus bytes are counted as an allreduce's.
  if (is_replaced && workload_.on_gpu) link = link_of_baseline(baseline_, ranks, op);
  if (is_replaced && !link) link = link_of_baseline(baseline_, ranks);
  const bool guessed_latency = !link && !(fit != nullptr && fit->latency_measured);
  if (!link && fit != nullptr) link = fit->link;
  if (!link) link = LinkModel::straight(usual_latency(workload_.on_gpu), change_.link_rate.value_or(1), 2);
  if (change_.link_rate && is_replaced) {
    const double usual = by_outlook(kMostLinkEfficiency, kLinkEfficiency, kLeastLinkEfficiency);
    link = link->with_rate(*change_.link_rate * change_.link_efficiency.value_or(usual));
  }
  // A link fills better with some message sizes than with others, which one run does not show.
  const bool other_messages = (change_.bucket_size || !change_.comm_dtype.empty()) && baseline_.empty();
  const double latency = other_messages && guessed_latency ? by_outlook(0.5, 1, 3) : 1;
  double time = other_messages ? by_outlook(0.95, 1, 1.05) : 1;
  // Each doubling beyond the data may cost bandwidth, in switches and in waiting for the slowest rank.
  if (ranks == main_ranks())
    time *= 1 + by_outlook(0, 0, 0.15) * std::max(0.0, std::log2(share(ranks, ranks_covered())));
  // NCCL turns to trees as ranks grow. Gloo keeps its ring.
  const bool ring =
      !workload_.on_gpu || (outlook_ == (ranks > link->ranks() ? Outlook::worst : Outlook::best));
  if (latency != 1 || time != 1) link = link->scaled(latency, time);
  return link->with_ranks(ranks, ring ? Topology::ring : Topology::tree);
}

int Network::new_size_of(const Operation& operation) const {
  const int recorded = operation.ranks.value_or(workload_.data_ranks.value_or(workload_.ranks));
  const bool of_shards = operation.purpose == Purpose::parameters ||
                         (operation.purpose == Purpose::gradients && !operation.reduces_whole_gradients());
  const bool grows = of_shards ? workload_.shards_with_data_ranks
                     : operation.purpose == Purpose::other
                         ? !is_point_to_point(operation.op) &&
                               (recorded == workload_.ranks || recorded == workload_.data_ranks)
                         : operation.purpose == Purpose::gradients;
  if (!grows || !change_.ranks) return recorded;
  return static_cast<int>(
      std::max<std::int64_t>(1, std::int64_t{recorded} * *change_.ranks / workload_.ranks));
}

void Network::retime(StepGraph& graph) const {
  const auto type = canonical_dtype(change_.comm_dtype);
  struct Links {
    std::optional<LinkModel> before;
    std::optional<LinkModel> after;
  };
  std::map<std::tuple<Purpose, CollectiveOp, std::optional<int>, bool>, Links> known;
  for (Operation& each : graph.operations) {
    const int ranks = new_size_of(each);
    const auto [found, is_new] = known.try_emplace({each.purpose, each.op, each.ranks, each.crosses_hosts});
    Links& links = found->second;
    const std::optional<int> recorded_ranks = each.ranks ? each.ranks : workload_.data_ranks;
    if (is_new && (differs() || each.is_new)) {
      // A few bytes of losses and flags show a latency at best.
      const auto own =
          each.purpose == Purpose::other ? workload_.fits.end() : workload_.fits.find(each.purpose);
      const LinkFit* fit = own != workload_.fits.end() ? &own->second
                           : workload_.fit             ? &*workload_.fit
                                                       : nullptr;
      const Change nothing;
      const std::vector<BandwidthRow> no_baseline;
      if (fit != nullptr)
        links.before = Network(workload_, no_baseline, nothing)
                           .link_for(fit, each.op, recorded_ranks.value_or(workload_.ranks), false);
      links.after = link_for(fit, each.op, ranks, each.crosses_hosts || !workload_.has_two_links);
    }
    if (ranks == 1 && change_.ranks) {
      leave_alone(each);
    } else if (links.after &&
               (each.bytes > 0 || each.op == CollectiveOp::barrier || each.purpose == Purpose::other)) {
      const bool is_cast = type && each.purpose == Purpose::gradients && each.element_bytes > 0;
      const double bytes = is_cast ? each.bytes / each.element_bytes * type->bytes : each.bytes;
      const double after = links.after->time(wire_bytes(each.op, ranks, bytes, workload_.on_gpu));
      const double before =
          links.before ? links.before->time(wire_bytes(each.op, recorded_ranks, each.bytes, workload_.on_gpu))
                       : 0;
      each.set_transfer(each.is_new ? after : retimed(each.transfer, before, after));
    }
    if (each.repeats != 1) each.set_transfer(each.transfer * std::exchange(each.repeats, 1));
  }
}

}  // namespace ampscope
