// Which rank this process is, and where it meets the others.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace ampscope::trainer {

using Environment = std::map<std::string, std::string>;
Environment current_environment();

/// Names the listening socket that --nproc hands to its ranks.
inline constexpr const char* kStoreSocketVariable = "AMPSCOPE_STORE_FD";

struct Placement {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_size = 1;
  std::string store_host = "127.0.0.1";
  int store_port = 29500;
  bool loopback = true;             ///< Every rank is on this machine, so nothing listens beyond it.
  bool agent_store = false;         ///< torchrun serves the store, so rank 0 does not.
  int restarts = 0;                 ///< torchrun's store outlives a restart, and so would our keys.
  std::optional<int> store_socket;  ///< Already listening.
};

/// Reads the variables of torchrun, Open MPI, PMI or Slurm. Throws UsageError.
Placement find_placement(const Environment& environment);

/// Intra-op threads for a rank: one, unless it has cores to spare for the communication threads.
int default_threads(const Placement& placement, const Environment& environment);

struct Listener {
  int socket = -1;
  int port = 0;
};

/// Port 0 picks a free one. The caller owns the socket, which survives exec.
Listener listen_on_loopback(int port);

}  // namespace ampscope::trainer
