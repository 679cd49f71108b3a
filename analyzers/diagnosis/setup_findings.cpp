#include <algorithm>
#include <map>
#include <set>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/network/network.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using Sign = SocketFallback::Sign;

Finding setup_finding(Cause cause, bool is_alarming, std::vector<std::string> hosts, FindingDetails details) {
  return {.id = FindingId::network_setup,
          .severity = is_alarming ? Severity::warning : Severity::info,
          .cause = cause,
          .hosts = std::move(hosts),
          .details = std::move(details)};
}

std::int64_t count_edges(const HostSetup& host, auto is_counted) {
  std::int64_t count = 0;
  for (const NcclEdges& edges : host.edges)
    count = saturating_add(count, is_counted(edges) ? edges.count : 0);
  return count;
}

/// Only libfabric's plugin says what it uses instead of RDMA, and NCCL may still prefer another network.
bool carries_tcp(const HostSetup& host, std::string_view network) {
  const bool is_libfabric = contains(network, "Libfabric") || contains(network, "OFI");
  return network == "Socket" || (is_libfabric && !host.names(NcclTopic::no_rdma).empty());
}

std::int64_t count_tcp_edges(const HostSetup& host) {
  return count_edges(host, [&host](const NcclEdges& edges) {
    return is_tcp(edges) || (edges.transport == Transport::net && carries_tcp(host, edges.method));
  });
}

/// Newer releases log an edge only when it is first used.
bool uses_tcp(const HostSetup& host) {
  const std::vector<std::string> networks = host.names(NcclTopic::network);
  return count_tcp_edges(host) > 0 || (networks.size() == 1 && carries_tcp(host, networks.front()));
}

std::string variable_of(const HostSetup& host, const std::string& name) {
  const auto found = std::ranges::find(host.facts, name, &NcclFact::name);
  return found != host.facts.end() ? found->value : "";
}

std::string setting_against_rdma(const HostSetup& host, const Run& run) {
  for (const auto& [name, value] : {std::pair("NCCL_IB_DISABLE", "1"), {"NCCL_NET", "Socket"}}) {
    if (variable_of(host, name) == value || run.variable(name) == value)
      return std::string(name) + '=' + value;
  }
  return {};
}

/// TCP alone is no fault, since many clusters have nothing else.
std::optional<SocketFallback> sign_of_rdma(const HostSetup& host, bool others_have_ports, const Run& run) {
  const std::string setting = setting_against_rdma(host, run);
  if (host.has(NcclTopic::unopened)) return {{Sign::unopened, host.names(NcclTopic::unopened), setting}};
  for (const NcclTopic topic : {NcclTopic::port, NcclTopic::active_port}) {
    if (host.has(topic)) return {{Sign::own_ports, host.names(topic), setting}};
  }
  if (others_have_ports) return {{Sign::other_hosts, {}, setting}};
  std::vector<std::string> interfaces = host.names(NcclTopic::interface);
  std::erase_if(interfaces,
                [](const std::string& name) { return !name.starts_with("ib") && !name.starts_with("hsn"); });
  if (!interfaces.empty()) return {{Sign::ip_over_infiniband, interfaces, setting}};
  if (!setting.empty()) return {{Sign::turned_off, {}, setting}};
  if (const std::string asked = variable_of(host, "NCCL_IB_HCA"); !asked.empty() && !asked.starts_with('^'))
    return {{Sign::asked_for, {asked}}};
  if (!host.has(NcclTopic::no_rdma)) return std::nullopt;
  return {{Sign::none_found, host.names(NcclTopic::no_rdma)}};
}

std::optional<Finding> sockets(const NcclSetup& setup, const Run& run) {
  if (!setup.spans_hosts) return std::nullopt;
  const bool some_have_ports = std::ranges::any_of(setup.hosts, [](const HostSetup& host) {
    return host.has(NcclTopic::port) || std::ranges::any_of(host.edges, &NcclEdges::gpu_direct);
  });
  std::optional<SocketFallback> plainest;
  std::vector<std::string> hosts;
  std::int64_t edges = 0;
  for (const HostSetup& host : setup.hosts) {
    if (!uses_tcp(host)) continue;
    edges = saturating_add(edges, count_tcp_edges(host));
    const std::optional<SocketFallback> found = sign_of_rdma(host, some_have_ports, run);
    if (!found) continue;
    hosts.push_back(host.host);
    if (!plainest || found->sign < plainest->sign) plainest = found;
  }
  if (!plainest) return std::nullopt;
  plainest->edges = edges;
  return setup_finding(Cause::sockets, plainest->sign < Sign::turned_off, std::move(hosts), *plainest);
}

/// NCCL also goes through the host's memory by design, where a GPU is far from the port. So it takes NCCL's
/// own word, or hosts that differ, to make an alarm.
std::optional<Finding> no_gpu_direct(const NcclSetup& setup) {
  const auto has_it = [](const HostSetup& host) {
    return std::ranges::any_of(host.edges, &NcclEdges::gpu_direct);
  };
  NoGpuDirect details{.others_have_it = std::ranges::any_of(setup.hosts, has_it),
                      .spans_hosts = setup.spans_hosts};
  std::vector<std::string> hosts;
  for (const HostSetup& host : setup.hosts) {
    if (has_it(host)) continue;
    // Plugins have many names. One is known to carry RDMA by its ports, or by its GPUDirect on other hosts.
    const bool has_rdma = !uses_tcp(host) && (details.others_have_it || host.has(NcclTopic::port));
    const auto could_have_it = [has_rdma](const NcclEdges& edges) {
      return is_rdma(edges) || (has_rdma && edges.transport == Transport::net);
    };
    const std::int64_t edges = setup.spans_hosts ? count_edges(host, could_have_it) : 0;
    const bool is_over_tcp = setup.spans_hosts ? uses_tcp(host) : count_tcp_edges(host) > 0;
    if (edges == 0 && (!host.has(NcclTopic::no_gpu_direct) || is_over_tcp)) continue;
    hosts.push_back(host.host);
    details.edges = saturating_add(details.edges, edges);
    if (details.devices.empty()) details.devices = host.names(NcclTopic::no_gpu_direct);
  }
  if (hosts.empty()) return std::nullopt;
  return setup_finding(Cause::no_gpu_direct,
                       setup.spans_hosts && (details.others_have_it || !details.devices.empty()),
                       std::move(hosts), details);
}

/// A port that is down is missing from NCCL's list.
std::optional<Finding> missing_ports(const NcclSetup& setup) {
  const auto ports_of = [](const HostSetup& host) { return host.names(NcclTopic::port); };
  std::map<std::size_t, std::vector<const HostSetup*>> by_count;
  for (const HostSetup& host : setup.hosts) {
    if (host.has(NcclTopic::port)) by_count[ports_of(host).size()].push_back(&host);
  }
  if (by_count.size() < 2) return std::nullopt;
  const auto usual = std::ranges::max_element(
      by_count, {}, [](const auto& each) { return std::pair(each.second.size(), each.first); });
  std::vector<std::string> hosts;
  for (auto fewer = by_count.begin(); fewer != usual; ++fewer) {
    for (const HostSetup* host : fewer->second) hosts.push_back(host->host);
  }
  if (hosts.empty()) return std::nullopt;
  const HostSetup& peer = *usual->second.front();
  UnusedPorts details{.found = by_count.begin()->first, .found_elsewhere = usual->first};
  std::ranges::set_difference(ports_of(peer), ports_of(*by_count.begin()->second.front()),
                              std::back_inserter(details.ports));
  // The other hosts may not use the extra port either.
  return setup_finding(Cause::unused_ports, peer.used_ports.empty() || peer.used_ports.size() > details.found,
                       std::move(hosts), details);
}

/// A GPU uses one port at a time, and hosts often have further ones for their storage.
std::optional<Finding> idle_ports(const NcclSetup& setup) {
  UnusedPorts details;
  std::vector<std::string> hosts;
  for (const HostSetup& host : setup.hosts) {
    if (host.unused_ports.empty() || host.used_ports.size() >= host.names(NcclTopic::gpu).size()) continue;
    if (hosts.empty()) details = {host.unused_ports, host.used_ports.size() + host.unused_ports.size()};
    hosts.push_back(host.host);
  }
  if (hosts.empty()) return std::nullopt;
  return setup_finding(Cause::unused_ports, false, std::move(hosts), details);
}

std::optional<Finding> settings_differ(const NcclSetup& setup, const Run& run) {
  using enum HostDifference::Kind;
  SettingsDiffer details{setup.differences};
  std::erase_if(details.differences, [](const HostDifference& each) { return each.kind == own_variable; });
  if (details.differences.empty()) return std::nullopt;
  std::set<std::string> odd_hosts;
  for (const HostDifference& each : details.differences) {
    for (const auto& [value, hosts] : std::span(each.hosts_by_value).subspan(1))
      odd_hosts.insert(hosts.begin(), hosts.end());
  }
  const bool uses_nccl_together = setup.spans_hosts || (run.job.on_gpu && !run.traced_ranks().empty());
  return setup_finding(Cause::settings_differ,
                       uses_nccl_together && details.differences.front().kind != driver,
                       {odd_hosts.begin(), odd_hosts.end()}, details);
}

}  // namespace

Findings find_network_setup(const Figures& figures) {
  const NcclSetup& setup = figures.network->setup;
  std::vector<std::optional<Finding>> all{sockets(setup, figures.run), no_gpu_direct(setup),
                                          settings_differ(setup, figures.run)};
  if (setup.spans_hosts) {
    const std::optional<Finding> missing = missing_ports(setup);
    all.push_back(missing ? missing : idle_ports(setup));
  }
  Findings findings;
  for (std::optional<Finding>& each : all) {
    if (each) findings.push_back(std::move(*each));
  }
  return findings;
}

}  // namespace ampscope
