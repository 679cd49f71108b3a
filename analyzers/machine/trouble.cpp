#include "analyzers/machine/trouble.hpp"

#include <algorithm>

#include "analyzers/base/statistics.hpp"
#include "analyzers/endings/messages.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;
using C = MachineCondition;
using Figure = std::optional<double> C::*;

IntervalSet time_of(const Rank& rank, const std::function<bool(const Step&)>& is_chosen) {
  IntervalGatherer time;
  for (const Step& step : rank.steps) {
    if (!step.warm_up && is_chosen(step)) time.add(step.time);
  }
  return time.take();
}

C condition_in(const Rank& rank, const IntervalSet& time) {
  return condition_of(rank, [&time](Interval sample) { return time.touches(sample); });
}

C condition_of_peers(const Run& run, const RankLoss& loss) {
  constexpr std::size_t kEnoughPeers = 32;
  const std::span<const Rank> ranks = run.traced_ranks();
  std::vector<C> peers;
  for (std::size_t index = 0; index < ranks.size(); index += 1 + ranks.size() / kEnoughPeers) {
    const Rank& peer = ranks[index];
    if (&peer != loss.rank) peers.push_back(condition_in(peer, time_of(peer, loss.is_affected)));
  }
  return usual_condition(peers);
}

/// Estimates, for each thing that a machine can do wrong, the share of the sampled time that it cost.
class Suspicion {
 public:
  explicit Suspicion(const MachineTrouble& trouble) : own_(trouble.own), usual_(trouble.usual) {}

  double rise_of(Figure figure) const {
    return own_.*figure && usual_.*figure ? *(own_.*figure) - *(usual_.*figure) : 0;
  }
  /// Of a level, as a share of the usual one.
  double fall_of(Figure figure) const { return -share(rise_of(figure), (usual_.*figure).value_or(0)); }

  /// On a machine that is evenly busy, a rank with more work also waits more, which is not the machine's
  /// doing.
  double contention() const {
    if (!own_.cpu_wait || !own_.cpu_time || !usual_.cpu_wait || !usual_.cpu_time) return 0;
    return *own_.cpu_wait - *usual_.cpu_wait * std::max(1.0, share(*own_.cpu_time, *usual_.cpu_time));
  }

  /// A quota throttles the whole cgroup, and costs the rank only what it waited itself.
  double quota() const {
    const double rise = own_.cpu_throttled.value_or(0) - usual_.cpu_throttled.value_or(0);
    return own_.cpu_wait ? std::min(rise, contention()) : rise;
  }

  double swapping() const { return rise_of(&C::swap_faults) * share(kSwapFault, kSecond); }

  /// A GPU under full load is at its power cap, and those that wait for it are not. So lower clocks count
  /// only with another reason, or with a lower cap.
  std::optional<ThrottleReason> throttle_reason() const {
    if (fall_of(&C::gpu_clock) < 1 - kLowerClock) return std::nullopt;
    if (rise_of(&C::gpu_hot) > kLargeShare) return ThrottleReason::heat;
    if (rise_of(&C::gpu_braked) > kLargeShare) return ThrottleReason::hardware;
    if (rise_of(&C::gpu_locked) > kLargeShare) return ThrottleReason::setting;
    if (own_.gpu_capped > kLargeShare && fall_of(&C::power_limit) >= 1 - kLowerClock)
      return ThrottleReason::power_limit;
    return std::nullopt;
  }

  bool has_port_errors() const {
    const double seconds = share(own_.length, kSecond);
    return rise_of(&C::links_downed) > 0 || (rise_of(&C::port_errors) * seconds >= kManyPortErrors &&
                                             *own_.port_errors >= kManyPortErrors * *usual_.port_errors);
  }

 private:
  const C& own_;
  const C& usual_;
};

double copying_share(const RankLoss& loss) {
  Split sum;
  for (std::size_t step = 0; step < loss.rank->steps.size(); ++step) {
    if (const auto split = loss.rank->split_of(step); split && loss.is_affected(loss.rank->steps[step]))
      sum += *split;
  }
  return share(sum.exposed_copy, sum.duration());
}

/// In the order in which they are believed. A quota also shows as waiting for a core.
std::vector<std::pair<Cause, double>> suspects(const RankLoss& loss, MachineTrouble& trouble) {
  const Suspicion suspicion(trouble);
  if (loss.side == Cause::communication) return {{Cause::port_errors, suspicion.has_port_errors() ? 1 : 0}};
  std::vector<std::pair<Cause, double>> all;
  if (loss.side != Cause::device) {
    all = {{Cause::cpu_quota, suspicion.quota()},
           {Cause::cpu_contention, suspicion.contention()},
           {Cause::swapping, suspicion.swapping()}};
  }
  if (const auto reason = suspicion.throttle_reason(); reason && loss.side != Cause::host) {
    trouble.reason = *reason;
    all.emplace_back(Cause::gpu_throttled, suspicion.fall_of(&C::gpu_clock));
  }
  all.emplace_back(Cause::pcie_width, suspicion.fall_of(&C::pcie_width) * copying_share(loss));
  // Two processes take turns on a GPU, which at worst halves its speed.
  if (loss.side == Cause::device) all.emplace_back(Cause::gpu_shared, suspicion.rise_of(&C::gpu_shared) / 2);
  return all;
}

bool is_gpu_fault(const MachineSample& sample) {
  return sample.gpu_lost > 0 || sample.ecc_errors > 0 ||
         is_hardware_xid(static_cast<double>(sample.xid.value_or(0)));
}

}  // namespace

std::optional<MachineTrouble> machine_behind(const Run& run, const RankLoss& loss) {
  const Rank& rank = *loss.rank;
  if (rank.machine.empty() || loss.time <= 0) return std::nullopt;
  const IntervalSet affected = time_of(rank, loss.is_affected);
  Nanoseconds covered = 0;
  MachineTrouble trouble{.rank = rank.number, .host = rank.traced->host};
  trouble.own = condition_of(rank, [&](Interval sample) {
    covered += affected.length_within(sample);
    return affected.touches(sample);
  });
  const double coverage = share(covered, affected.length());
  if (coverage < kSampledShare) return std::nullopt;

  if (loss.is_usual) {
    const IntervalSet past = time_of(rank, loss.is_usual);
    trouble.usual = condition_of(
        rank, [&](Interval sample) { return past.touches(sample) && !affected.touches(sample); });
  }
  trouble.usual_is_its_past = trouble.usual.length >= kShortestPast;
  if (!trouble.usual_is_its_past) trouble.usual = condition_of_peers(run, loss);
  if (trouble.usual.length == 0) return std::nullopt;

  const double lost_share = coverage * share(loss.time, trouble.own.length);
  double most = 0;
  for (const auto& [cause, cost] : suspects(loss, trouble)) {
    most = std::max(most, cost);
    if (cost < kMachineExplains * lost_share) continue;
    trouble.cause = cause;
    return trouble;
  }
  // A lower clock at the common power cap is no proven cause, but nor does it clear the GPU.
  if (loss.side == Cause::device && Suspicion(trouble).fall_of(&C::gpu_clock) >= 1 - kLowerClock)
    return std::nullopt;
  const bool has_looked = loss.side == Cause::communication
                              ? trouble.own.port_errors && trouble.usual.port_errors
                          : loss.side == Cause::device ? trouble.own.gpu_clock && trouble.usual.gpu_clock
                                                       : trouble.own.cpu_wait && trouble.usual.cpu_wait;
  return has_looked && most < kMachineIsClear * lost_share ? std::optional(trouble) : std::nullopt;
}

std::optional<MachineTrouble> failed_hardware(const Run& run) {
  // A host runs ahead of its GPU, and so may end a step or two after the fault.
  constexpr std::size_t kStepsAhead = 2;
  std::optional<MachineTrouble> link;
  for (const Rank& rank : run.traced_ranks()) {
    const std::size_t steps = rank.steps.size();
    const Nanoseconds since = steps > kStepsAhead ? rank.steps[steps - kStepsAhead].host.start : 0;
    for (const MachineSample& sample : rank.machine) {
      const bool is_gpu = is_gpu_fault(sample);
      if (sample.end < since || !(is_gpu || sample.links_downed > 0)) continue;
      MachineTrouble found{.cause = is_gpu ? Cause::gpu_hardware : Cause::network,
                           .rank = rank.number,
                           .host = rank.traced->host,
                           .fault = sample};
      if (is_gpu) return found;
      if (!link) link = found;
    }
  }
  return link;
}

void blame_failed_hardware(const Run& run, JobEnd& end) {
  if (end.state != EndState::failed || !end.failure) return;
  const bool is_open = end.cause == Cause::unknown || end.cause == Cause::signal;
  const std::optional<MachineTrouble> found = failed_hardware(run);
  if (!found) return;
  const bool is_gpu = found->cause == Cause::gpu_hardware;
  if (!is_open && end.cause != found->cause && !(is_gpu && end.detail == Detail::cuda_error)) return;
  end.cause = found->cause;
  end.detail = is_gpu ? Detail::none : Detail::link_down;
  end.hosts = {found->host};
  if (is_gpu) end.ranks = {found->rank};
}

}  // namespace ampscope
