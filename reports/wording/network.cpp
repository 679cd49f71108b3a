#include "reports/wording/network.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reports/wording/names.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

constexpr std::size_t kMostNames = 4;
constexpr const char* kRunTheLinkTest =
    "run `python -m ampscope.links` under `ampscope record`, with the job's launcher and on its hosts";

std::string names_text(const std::vector<std::string>& names) {
  return names.empty() ? "" : fmt::format(" ({})", listed_text(names, kMostNames));
}

/// Its interfaces are named hsn0 and on, and its provider in libfabric cxi.
bool is_slingshot(const SocketFallback& fallback) {
  return !fallback.names.empty() &&
         (fallback.names.front().starts_with("hsn") || fallback.names.front() == "cxi");
}

std::string way_to_rdma(const SocketFallback& fallback) {
  if (!fallback.setting.empty()) return fmt::format("{} turns it off, so unset that.", fallback.setting);
  const bool has_provider = !fallback.names.empty() && (fallback.sign == SocketFallback::Sign::none_found ||
                                                        fallback.names.front() == "efa");
  if (has_provider || is_slingshot(fallback))
    return "To use it, give the job the plugin aws-ofi-nccl and the devices (/dev/infiniband for EFA, "
           "/dev/cxi* for Slingshot). Check them with `fi_info` from inside the job, and read NCCL's lines "
           "that begin with NET/OFI.";
  return "To use it, give the job access to /dev/infiniband and to libibverbs, raise its limit on locked "
         "memory (`ulimit -l unlimited`), and check the device with `ibv_devinfo` from inside the job.";
}

std::string sign_text(const SocketFallback& fallback) {
  using enum SocketFallback::Sign;
  const std::string names = names_text(fallback.names);
  switch (fallback.sign) {
    case unopened:
      return fmt::format("It could not open the RDMA device{}.", names);
    case own_ports:
      return fmt::format("There are active RDMA ports{}, which it does not use.", names);
    case other_hosts:
      return "It found RDMA ports on the other hosts.";
    case ip_over_infiniband:
      return fmt::format("There is {} interface{}, but it uses no RDMA device.",
                         is_slingshot(fallback) ? "a Slingshot" : "an InfiniBand", names);
    case asked_for:
      return fmt::format("NCCL_IB_HCA asks for RDMA devices{}, and it found none of them.", names);
    case turned_off:
      return "The log does not show whether the hosts have RDMA.";
    case none_found:
      break;
  }
  return fmt::format(
      "{}, and the log does not show whether the hosts have one.",
      names.empty()
          ? "It found no RDMA device"
          : fmt::format("Its plugin for libfabric chose a provider{} that uses no RDMA device", names));
}

std::string end_text(const LinkEnd& end) { return (end.rank ? "" : "host ") + end_name(end); }

std::string capitalised(std::string text) {
  text.front() = static_cast<char>(std::toupper(text.front()));
  return text;
}

std::string against_usual(double rate, double usual, const char* others) {
  return fmt::format("{}, which is {} of the {} of {}", rate_text(rate), percent_text(rate / usual),
                     rate_text(usual), others);
}

std::string pair_text(const LinkFault& fault) {
  return fmt::format(
      fmt::runtime(fault.direction == LinkDirection::both ? "between {} and {}" : "from {} to {}"),
      end_text(fault.end), end_text(*fault.other));
}

std::string advice_on_host(const std::vector<std::string>& hosts, bool is_inside) {
  if (is_inside || hosts.empty())
    return "Check how those GPUs are connected (`nvidia-smi topo -m`), and that their NVLinks are up "
           "(`nvidia-smi nvlink -s`).";
  return fmt::format(
      "Run without {}, and have its ports, cables and PCIe slots checked. `ibstat` or `ethtool` gives each "
      "port's rate.",
      hosts_text(hosts));
}

Wording word_host(const LinkFault& fault) {
  const char* const verb = fault.direction == LinkDirection::sends      ? "sends"
                           : fault.direction == LinkDirection::receives ? "receives"
                                                                        : "sends and receives";
  const std::string who = fault.rail ? fmt::format("{} on {}", ranks_text(fault.ranks), end_text(fault.end))
                                     : end_text(fault.end);
  return {fmt::format("{} has a slow link: it {} at {}.", capitalised(who), verb,
                      against_usual(fault.rate, fault.usual, "a usual link")),
          advice_on_host({fault.end.host}, fault.end.rank.has_value()),
          {fmt::format("It is slow with {} of the {} that it was timed with.", fault.slow_peers,
                       counted(fault.peers, "peer"))}};
}

std::string advice_on_pair(const LinkFault& fault) {
  if (fault.end.rank) return advice_on_host({}, true);
  if (fault.peers < 2)
    return "The fault may be at either end or between them. To tell which, time each of the two with other "
           "hosts too.";
  return "No single host is slow with most of its peers, so have the switches and the routes between these "
         "hosts checked. Until then, leave one host of each slow pair out of the job.";
}

Wording word_pairs(const std::vector<LinkFault>& faults) {
  constexpr std::size_t kMostListed = 64;
  const LinkFault& worst = faults.front();
  const std::string rate = against_usual(worst.rate, worst.usual, "a usual link");
  const std::string advice = advice_on_pair(worst);
  if (faults.size() == 1)
    return {fmt::format("The link {} is slow: it carries {}.", pair_text(worst), rate), advice};
  Wording wording{fmt::format("The links of {} pairs are slow. The slowest is {}: it carries {}.",
                              faults.size(), pair_text(worst), rate),
                  advice};
  for (const LinkFault& each : std::span(faults).first(std::min(faults.size(), kMostListed)))
    wording.evidence.push_back(fmt::format("The link {} carries {} of the usual rate.", pair_text(each),
                                           percent_text(each.rate / each.usual)));
  return wording;
}

}  // namespace

std::string hidden_link_text() {
  return fmt::format(
      "First rule out one slow host: a collective runs at the pace of its slowest link, and this recording "
      "cannot tell which link that is. To time each link, {}. Then pass that recording as --baseline.",
      kRunTheLinkTest);
}

std::string end_name(const LinkEnd& end) {
  return end.rank ? fmt::format("rank {}", end.rank->value) : end.host;
}

std::string difference_text(const HostDifference& difference) {
  using enum HostDifference::Kind;
  std::vector<std::string> parts;
  parts.reserve(difference.hosts_by_value.size());
  for (const auto& [value, hosts] : difference.hosts_by_value)
    parts.push_back(fmt::format("{} on {}", value.empty() ? "not set" : value, hosts_text(hosts)));
  const std::size_t shown = std::min(parts.size(), kMostNames);
  return fmt::format("{} is {}{}.",
                     difference.kind == version  ? "NCCL's version"
                     : difference.kind == driver ? "The driver's CUDA version"
                                                 : difference.name,
                     fmt::join(std::span(parts).first(shown), "; "),
                     shown < parts.size() ? "; and so on" : "");
}

Wording word_details(const SocketFallback& fallback, const Subject& subject) {
  const bool is_certain = subject.finding.severity > Severity::info;
  Wording wording{fmt::format("NCCL uses TCP between the hosts, on {}. {}", hosts_text(subject.finding.hosts),
                              sign_text(fallback)),
                  fmt::format("{} {}",
                              is_certain ? "RDMA is usually several times as fast."
                                         : "If they have none, this is as it should be.",
                              way_to_rdma(fallback))};
  if (fallback.edges > 0)
    wording.evidence.push_back(
        fmt::format("NCCL logged {} over TCP.", counted(fallback.edges, "connection")));
  return wording;
}

Wording word_details(const NoGpuDirect& none, const Subject& subject) {
  const std::string hosts = hosts_text(subject.finding.hosts);
  Wording wording{
      none.spans_hosts
          ? fmt::format(
                "GPUDirect RDMA is off on {}, so data between hosts passes through the CPU's memory.{}",
                hosts, none.others_have_it ? " The other hosts use it." : "")
          : fmt::format(
                "GPUDirect RDMA is off on {}. That costs nothing on one host, but would slow a job on "
                "several.",
                hosts),
      none.devices.empty() && !none.others_have_it
          ? "NCCL does this by design where the network card lacks it, or is far from the GPU "
            "(`nvidia-smi topo -m`). Otherwise load the nvidia-peermem module, and check NCCL_NET_GDR_LEVEL."
          : "Load the nvidia-peermem module, or use the open kernel driver with DMA-BUF. Also check "
            "NCCL_NET_GDR_LEVEL."};
  if (!none.devices.empty())
    wording.evidence.push_back(
        fmt::format("NCCL says that it is disabled for {}.", listed_text(none.devices, kMostNames)));
  if (none.edges > 0)
    wording.evidence.push_back(
        fmt::format("NCCL logged {} over RDMA without GDRDMA.", counted(none.edges, "connection")));
  return wording;
}

Wording word_details(const UnusedPorts& unused, const Subject& subject) {
  const std::vector<std::string>& hosts = subject.finding.hosts;
  const std::string others =
      hosts.size() > 1 ? fmt::format(" The same goes for {}.", hosts_text({hosts.begin() + 1, hosts.end()}))
                       : "";
  if (unused.found_elsewhere) {
    return {fmt::format("NCCL found {} on host {}, and {} on most hosts: it lacks {}.{}",
                        counted(static_cast<std::int64_t>(unused.found), "RDMA port"), hosts.front(),
                        *unused.found_elsewhere, listed_text(unused.ports, kMostNames), others),
            "Check with `ibstat` that every port there is active, and that NCCL_IB_HCA is as on the other "
            "hosts."};
  }
  return {fmt::format("NCCL uses {} of the {} RDMA ports on host {}, and leaves {} unused.{}",
                      unused.found - unused.ports.size(), unused.found, hosts.front(),
                      listed_text(unused.ports, kMostNames), others),
          "NCCL takes the ports nearest to the GPUs, and no more than their other links can feed. If the job "
          "waits for the network, check the topology (`nvidia-smi topo -m`), NCCL_IB_HCA and "
          "NCCL_MAX_NCHANNELS."};
}

Wording word_details(const SettingsDiffer& settings, const Subject& /*subject*/) {
  const std::size_t more = settings.differences.size() - 1;
  Wording wording{
      fmt::format("NCCL is not set up alike on all hosts. {}{}",
                  difference_text(settings.differences.front()),
                  more > 0 ? fmt::format(" They also differ in {}.",
                                         counted(static_cast<std::int64_t>(more), "other setting"))
                           : ""),
      "Give every host the same libraries and variables, also in /etc/nccl.conf. Ranks that disagree can "
      "hang, "
      "or run at the pace of the slowest."};
  for (const HostDifference& each : std::span(settings.differences).subspan(1))
    wording.evidence.push_back(difference_text(each));
  return wording;
}

Wording word_details(const SlowLinks& slow, const Subject& subject) {
  const LinkFault& worst = slow.faults.front();
  Wording wording = worst.other ? word_pairs(slow.faults) : word_host(worst);
  if (!worst.is_directed) wording.evidence.push_back(fmt::format("The test is {}.", worst.test));
  if (slow.is_from_baseline) {
    wording.evidence.emplace_back("These rates are those of --baseline.");
    if (subject.finding.cost == 0) wording.message += " It does not hold this job's steps up.";
  } else {
    wording.advice +=
        " To see what a job's step would gain, report on the job with this input as --baseline.";
  }
  return wording;
}

Wording word_details(const SlowGroups& slow, const Subject& subject) {
  constexpr std::size_t kMostGroups = 8;
  const GroupComparison& groups = slow.groups;
  const SlowGroup& worst = groups.slow.front();
  const std::string where = groups.on_one_host ? ranks_text(groups.ranks) : hosts_text(groups.hosts);
  const std::string rate = against_usual(worst.rate, worst.usual, "groups that do the same work");
  const std::string advice = advice_on_host(groups.hosts, groups.on_one_host || groups.is_within_hosts);
  Wording wording;
  if (groups.is_within_hosts) {
    wording = {fmt::format("The links within {} are slow: collectives there reach {}.", where, rate), advice};
  } else if (subject.finding.cause == Cause::host) {
    wording = {
        fmt::format("{} has a slow link: the groups that it is in reach {}.", capitalised(where), rate),
        advice};
  } else if (subject.finding.cause == Cause::pair) {
    wording = {
        fmt::format("The link between {} is slow: their collectives reach {}.", where, rate),
        fmt::format("To tell whether one end or the path between them is at fault, {}.", kRunTheLinkTest)};
  } else {
    wording = {
        fmt::format("A link among {} is slow: their collectives reach {}. This recording cannot tell which "
                    "link it is.",
                    where, rate),
        fmt::format("To time each link, {}.", kRunTheLinkTest)};
  }
  for (const SlowGroup& each : std::span(groups.slow).first(std::min(groups.slow.size(), kMostGroups)))
    wording.evidence.push_back(fmt::format("The group of {} reaches {}, not counting waiting for late ranks.",
                                           ranks_text(each.ranks), rate_text(each.rate)));
  return wording;
}

Wording word_details(const FailedPairs& failed, const Subject& /*subject*/) {
  Wording wording{fmt::format("The benchmark failed or hung on {} of {} of hosts.", failed.pairs.size(),
                              counted(failed.tried, "pair")),
                  "Run those pairs again with NCCL_DEBUG=WARN and read the first warning. Until they pass, "
                  "keep the two hosts "
                  "of each pair out of the same job."};
  if (failed.with_that_host > 1)
    wording.message +=
        fmt::format(" Host {} is in the most of them: {}.", failed.commonest_host, failed.with_that_host);
  if (!failed.error.empty()) wording.evidence.push_back("The first error is: " + failed.error);
  for (const auto& [one, other] : failed.pairs)
    wording.evidence.push_back(fmt::format("It failed between {} and {}.", one, other));
  return wording;
}

}  // namespace ampscope::reports
