// How NCCL connected the ranks, host by host, and what differs between the hosts.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

struct HostSetup {
  std::string host;
  std::vector<NcclFact> facts;  ///< Sorted.
  std::vector<NcclEdges> edges;
  /// Of the RDMA ports that NCCL found. Both are empty if its edges do not tell which they use.
  std::vector<std::string> used_ports;
  std::vector<std::string> unused_ports;

  /// The distinct names of those facts.
  std::vector<std::string> names(NcclTopic topic) const;
  bool has(NcclTopic topic) const { return std::ranges::count(facts, topic, &NcclFact::topic) > 0; }
};

/// The edges that differ only in their host and their port.
struct EdgeKind {
  Transport transport = Transport::p2p;
  std::string method;
  bool gpu_direct = false;
  std::int64_t count = 0;
  std::vector<std::string> hosts;
};

struct HostDifference {
  enum class Kind {
    version,
    variable,
    driver,
    own_variable,  ///< It names a host's own devices, and so may differ by design.
  };
  Kind kind = Kind::variable;
  std::string name;  ///< Of a variable.
  /// The commonest first. An empty value is one that is not set.
  std::vector<std::pair<std::string, std::vector<std::string>>> hosts_by_value;
};
template <>
inline constexpr auto kNames<HostDifference::Kind> = names("version", "variable", "driver", "own_variable");

struct NcclSetup {
  std::vector<HostSetup> hosts;  ///< Those of which NCCL has said anything.
  std::vector<std::string> versions;
  std::vector<EdgeKind> edges;
  std::vector<HostDifference> differences;  ///< The gravest first.
  bool spans_hosts = false;                 ///< A communicator has ranks on several.
};

inline bool is_tcp(const NcclEdges& edges) {
  return edges.transport == Transport::net && edges.method == "Socket";
}
/// NCCL's own transport for InfiniBand and RoCE, and NVIDIA's plugin "IBext". Other plugins need not tell of
/// their ports or of GPUDirect in the same way.
inline bool is_rdma(const NcclEdges& edges) {
  return edges.transport == Transport::net && edges.method.starts_with("IB");
}

NcclSetup describe_nccl(const Run& run);

}  // namespace ampscope
