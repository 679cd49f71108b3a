// The records about the network: how NCCL set itself up, and what links achieved when timed on their own.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tracer/records/names.hpp"

namespace ampscope {

enum class NcclTopic {
  version,        ///< Of NCCL.
  driver,         ///< The CUDA version that the driver supports, as in 12040.
  network,        ///< The one that NCCL chose, such as "IB" or "Socket".
  port,           ///< An RDMA port that NCCL found, with the `number` that edges give it.
  interface,      ///< An IP interface that NCCL uses, if only to start.
  no_rdma,        ///< NCCL found no RDMA device, or no library for one.
  unopened,       ///< An RDMA device is there, and NCCL could not open it.
  no_gpu_direct,  ///< NCCL says that this RDMA device has no GPUDirect.
  variable,       ///< A setting, with its `value`.
  gpu,            ///< The `number` of a GPU that took part.
  nodes,          ///< The `number` of hosts in a communicator.
  active_port,    ///< An RDMA port that Linux shows as active, whatever NCCL made of it.
};
template <>
inline constexpr auto kNames<NcclTopic> =
    names("version", "driver", "network", "port", "interface", "no_rdma", "unopened", "no_gpu_direct",
          "variable", "gpu", "nodes", "active_port");

/// One thing that is known of NCCL on one host.
struct NcclFact {
  std::string host;  ///< Empty if the line names none.
  NcclTopic topic = NcclTopic::version;
  std::string name;
  std::string value;
  std::optional<int> number;

  auto operator<=>(const NcclFact&) const = default;
};

enum class Transport { p2p, shm, net, collnet };
template <>
inline constexpr auto kNames<Transport> = names("p2p", "shm", "net", "collnet");

/// The connections of one kind that NCCL made from one host. Both ends log one that goes through a network.
struct NcclEdges {
  std::string host;
  Transport transport = Transport::p2p;
  std::string method;       ///< A network's name, or how memory is reached, such as "IPC/read".
  std::optional<int> port;  ///< The network's device.
  bool gpu_direct = false;
  std::int64_t count = 0;

  auto operator<=>(const NcclEdges&) const = default;
};

/// A link between two hosts or ranks, timed apart from any training.
struct LinkSample {
  std::string from_host;
  std::string to_host;
  /// With these, it is the one direction. Without, it is a collective between all ranks of the two hosts.
  std::optional<int> from_rank;
  std::optional<int> to_rank;
  std::string test;            ///< Rates are comparable where this is equal.
  int rail = 0;                ///< Which of the ranks on each host that sent at the same time.
  std::optional<double> rate;  ///< In bytes a second. Nothing if the test failed.
  bool on_cpu = false;         ///< It was timed with Gloo.
};

}  // namespace ampscope
