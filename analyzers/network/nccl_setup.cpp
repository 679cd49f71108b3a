#include "analyzers/network/nccl_setup.hpp"

#include <algorithm>
#include <tuple>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using Kind = HostDifference::Kind;
using ValuesByHost = std::map<std::string, std::set<std::string>>;

std::map<std::string, HostSetup> gather_hosts(const Run& run) {
  std::map<std::string, HostSetup> hosts;
  const auto take = [&hosts](const NetworkHistory& history) {
    for (const NcclFact& fact : history.facts) hosts[fact.host].facts.push_back(fact);
    for (const NcclEdges& edges : history.edges) {
      if (edges.count > 0) hosts[edges.host].edges.push_back(edges);
    }
  };
  // A file that holds a benchmark and then the training is read as both.
  std::set<std::pair<std::string, std::string>> files;
  for (const Rank& rank : run.ranks) {
    take(rank.network);
    for (const Log& log : rank.logs) {
      const bool has_any = !log.network.facts.empty() || !log.network.edges.empty();
      if (has_any && files.emplace(log.process.database, log.process.source).second) take(log.network);
    }
  }
  for (auto& [name, host] : hosts) {
    host.host = name;
    std::ranges::sort(host.facts);
    host.facts.erase(std::unique(host.facts.begin(), host.facts.end()), host.facts.end());
  }
  return hosts;
}

void sort_ports(HostSetup& host) {
  std::set<int> found;
  for (const NcclFact& fact : host.facts) {
    if (fact.topic == NcclTopic::port && fact.number) found.insert(*fact.number);
  }
  std::set<int> used;
  for (const NcclEdges& edges : host.edges) {
    if (is_rdma(edges) && edges.port) used.insert(*edges.port);
  }
  // Newer releases join ports into further devices, whose numbers follow those of the list.
  if (used.empty() || !std::ranges::includes(found, used)) return;
  for (const NcclFact& fact : host.facts) {
    if (fact.topic == NcclTopic::port && fact.number)
      (used.contains(*fact.number) ? host.used_ports : host.unused_ports).push_back(fact.name);
  }
}

std::vector<EdgeKind> kinds_of_edges(const std::vector<HostSetup>& hosts) {
  std::map<std::tuple<Transport, std::string, bool>, EdgeKind> kinds;
  for (const HostSetup& host : hosts) {
    for (const NcclEdges& edges : host.edges) {
      EdgeKind& kind = kinds
                           .try_emplace({edges.transport, edges.method, edges.gpu_direct},
                                        EdgeKind{edges.transport, edges.method, edges.gpu_direct})
                           .first->second;
      kind.count = saturating_add(kind.count, edges.count);
      if (kind.hosts.empty() || kind.hosts.back() != host.host) kind.hosts.push_back(host.host);
    }
  }
  std::vector<EdgeKind> all;
  all.reserve(kinds.size());
  for (auto& [key, kind] : kinds) all.push_back(std::move(kind));
  return all;
}

/// Older releases do not count a communicator's hosts. With P2P and SHM off, even one host has edges
/// through a network.
bool spans_hosts(const std::vector<HostSetup>& hosts) {
  std::optional<int> nodes;
  bool uses_a_network = false;
  for (const HostSetup& host : hosts) {
    for (const NcclFact& fact : host.facts) {
      if (fact.topic == NcclTopic::nodes) nodes = std::max(nodes, fact.number);
    }
    uses_a_network =
        uses_a_network || std::ranges::count(host.edges, Transport::net, &NcclEdges::transport) > 0;
  }
  return nodes ? nodes > 1 : uses_a_network;
}

/// Nothing for a variable that says only where output goes, or which host this is.
std::optional<Kind> kind_of_variable(std::string_view name) {
  constexpr auto kOfNoEffect = names("DEBUG", "DUMP", "HOSTID", "COMM_ID", "PROFILER", "RAS_ADDR");
  constexpr auto kOfOwnDevices =
      names("IFNAME", "IB_HCA", "GID_INDEX", "TOPO_FILE", "GRAPH_FILE", "CONF_FILE");
  const auto is_in_name = [name](std::string_view part) { return contains(name, part); };
  if (!name.substr(std::min<std::size_t>(1, name.size())).starts_with("CCL_") ||
      std::ranges::any_of(kOfNoEffect, is_in_name))
    return std::nullopt;
  return std::ranges::any_of(kOfOwnDevices, is_in_name) ? Kind::own_variable : Kind::variable;
}

/// A log shows a variable only where NCCL happened to read it, so only a recording shows that one is not set.
std::map<std::pair<Kind, std::string>, ValuesByHost> settings_of(const Run& run,
                                                                 const std::vector<HostSetup>& hosts) {
  std::map<std::pair<Kind, std::string>, ValuesByHost> settings;
  std::set<std::string> recorded_hosts;
  for (const Rank& rank : run.traced_ranks()) {
    if (!rank.traced->shows.liveness || rank.traced->host.empty()) continue;
    recorded_hosts.insert(rank.traced->host);
    for (const auto& [name, value] : rank.environment) {
      if (const auto kind = kind_of_variable(name)) settings[{*kind, name}][rank.traced->host].insert(value);
    }
  }
  for (auto& [setting, values] : settings) {
    for (const std::string& host : recorded_hosts) values.try_emplace(host, std::set<std::string>{""});
  }
  const auto from_environment = settings;
  for (const HostSetup& host : hosts) {
    for (const NcclFact& fact : host.facts) {
      if (fact.topic == NcclTopic::version) settings[{Kind::version, ""}][host.host].insert(fact.name);
      if (fact.topic == NcclTopic::driver) settings[{Kind::driver, ""}][host.host].insert(fact.name);
      const auto kind = fact.topic == NcclTopic::variable ? kind_of_variable(fact.name) : std::nullopt;
      if (kind && !from_environment.contains({*kind, fact.name}))
        settings[{*kind, fact.name}][host.host].insert(fact.value);
    }
  }
  return settings;
}

std::vector<HostDifference> differences_between(const Run& run, const std::vector<HostSetup>& hosts) {
  std::vector<HostDifference> differences;
  for (const auto& [setting, values] : settings_of(run, hosts)) {
    // A host with several values has run several times, and which runs went together is not known.
    if (std::ranges::any_of(values, [](const auto& each) { return each.second.size() > 1; })) continue;
    std::map<std::string, std::vector<std::string>> hosts_by_value;
    for (const auto& [host, value] : values) hosts_by_value[*value.begin()].push_back(host);
    if (hosts_by_value.size() < 2) continue;
    HostDifference& difference = differences.emplace_back(
        HostDifference{setting.first, setting.second, {hosts_by_value.begin(), hosts_by_value.end()}});
    std::ranges::stable_sort(difference.hosts_by_value, std::greater(),
                             [](const auto& each) { return each.second.size(); });
  }
  return differences;
}

}  // namespace

std::vector<std::string> HostSetup::names(NcclTopic topic) const {
  std::vector<std::string> all;
  for (const NcclFact& fact : facts) {
    if (fact.topic == topic && !fact.name.empty() && (all.empty() || all.back() != fact.name))
      all.push_back(fact.name);
  }
  return all;
}

NcclSetup describe_nccl(const Run& run) {
  NcclSetup setup;
  std::set<std::string> versions;
  for (auto& [name, host] : gather_hosts(run)) {
    for (const std::string& version : host.names(NcclTopic::version)) versions.insert(version);
    const bool is_only_from_linux =
        host.edges.empty() && std::ranges::all_of(host.facts, [](const auto& fact) {
          return fact.topic == NcclTopic::active_port;
        });
    if (name.empty() || is_only_from_linux) continue;
    sort_ports(host);
    setup.hosts.push_back(std::move(host));
  }
  setup.versions.assign(versions.begin(), versions.end());
  setup.edges = kinds_of_edges(setup.hosts);
  setup.spans_hosts = spans_hosts(setup.hosts);
  setup.differences = differences_between(run, setup.hosts);
  return setup;
}

}  // namespace ampscope
