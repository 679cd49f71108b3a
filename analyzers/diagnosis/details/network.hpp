// What the findings about the network hold.
#pragma once

#include <string>
#include <vector>

#include "analyzers/network/group_comparison.hpp"
#include "analyzers/network/link_survey.hpp"
#include "analyzers/network/nccl_setup.hpp"

namespace ampscope {

struct SocketFallback {
  /// What shows that the hosts have RDMA, the plainest first. The last two leave it open.
  enum class Sign { unopened, own_ports, other_hosts, ip_over_infiniband, asked_for, turned_off, none_found };
  Sign sign = Sign::none_found;
  std::vector<std::string> names;  ///< Of the devices, ports or interfaces that show it.
  std::string setting;             ///< That turns RDMA off, as NAME=VALUE.
  std::int64_t edges = 0;
};

struct NoGpuDirect {
  std::int64_t edges = 0;
  std::vector<std::string> devices;  ///< That NCCL says have none.
  bool others_have_it = false;
  bool spans_hosts = false;
};

/// Of the first of the finding's hosts.
struct UnusedPorts {
  std::vector<std::string> ports;
  std::size_t found = 0;
  std::optional<std::size_t> found_elsewhere;  ///< Set if NCCL did not even find those ports there.
};

struct SettingsDiffer {
  std::vector<HostDifference> differences;
};

/// One host, or pairs that have none in common.
struct SlowLinks {
  std::vector<LinkFault> faults;
  bool is_from_baseline = false;
};

struct SlowGroups {
  GroupComparison groups;
};

struct FailedPairs {
  std::vector<std::pair<std::string, std::string>> pairs;
  std::int64_t tried = 0;
  std::string error;  ///< Of the first test that died.
  std::string commonest_host;
  std::int64_t with_that_host = 0;
};

}  // namespace ampscope
