#include "instrumented_trainer/setup/placement.hpp"

#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "instrumented_trainer/setup/text.hpp"
#include "instrumented_trainer/setup/usage_error.hpp"

namespace ampscope::trainer {
namespace {

struct Launcher {
  const char* rank;
  const char* world_size;
  const char* local_rank;
  const char* local_size;
};

/// Innermost first: torchrun under Slurm sets both, and its RANK is the process's own.
constexpr Launcher kLaunchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"}};

std::string text_of(const Environment& environment, const std::string& name) {
  const auto found = environment.find(name);
  return found == environment.end() ? "" : found->second;
}

std::optional<int> number_of(const Environment& environment, const std::string& name, int low, int high) {
  const std::string text = text_of(environment, name);
  if (text.empty()) return std::nullopt;
  const auto value = to_number<int>(text);
  refuse_if(!value || *value < low || *value > high, name + " must be a number from " + std::to_string(low) +
                                                         " to " + std::to_string(high) + ", not '" + text +
                                                         "'");
  return value;
}

/// "gpu[03-05,9]-ib,login" gives "gpu03-ib".
std::string first_host(std::string_view node_list) {
  std::string host;
  bool in_brackets = false;
  bool skipping = false;
  for (const char c : node_list) {
    if (c == '[' || c == ']') {
      in_brackets = c == '[';
      skipping = false;
    } else if (in_brackets && (c == ',' || c == '-')) {
      skipping = true;
    } else if (c == ',') {
      break;
    } else if (!skipping) {
      host += c;
    }
  }
  return host;
}

void find_store(Placement& placement, const Environment& environment, bool on_one_machine) {
  std::string host = text_of(environment, "MASTER_ADDR");
  if (host.empty() && on_one_machine) host = "127.0.0.1";
  if (host.empty()) host = first_host(text_of(environment, "SLURM_STEP_NODELIST"));
  if (host.empty()) host = first_host(text_of(environment, "SLURM_JOB_NODELIST"));
  refuse_if(host.empty(), "the ranks need a place to meet: set MASTER_ADDR to the host of rank 0");
  placement.store_host = host;
  placement.loopback =
      (host == "127.0.0.1" || host == "localhost") && placement.local_size == placement.world_size;

  // Slurm's jobs may share a node, so each gets a port of its own.
  const int job = to_number<unsigned>(text_of(environment, "SLURM_JOB_ID")).value_or(0) % 3000;
  placement.store_port = number_of(environment, "MASTER_PORT", 1, 65535).value_or(29500 + job);
  placement.agent_store = text_of(environment, "TORCHELASTIC_USE_AGENT_STORE") == "True";
  placement.restarts = number_of(environment, "TORCHELASTIC_RESTART_COUNT", 0, 1 << 30).value_or(0);
  placement.store_socket = number_of(environment, kStoreSocketVariable, 0, 1 << 30);
}

}  // namespace

Environment current_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const char* equals = std::strchr(*entry, '=')) {
      environment.emplace(std::string(*entry, equals - *entry), equals + 1);
    }
  }
  return environment;
}

Placement find_placement(const Environment& environment) {
  Placement placement;
  for (const Launcher& launcher : kLaunchers) {
    if (text_of(environment, launcher.rank).empty()) continue;
    const auto size = number_of(environment, launcher.world_size, 1, 1 << 20);
    refuse_if(!size, std::string(launcher.rank) + " is set without " + launcher.world_size +
                         "; set both, or use --nproc");
    placement.world_size = *size;
    placement.rank = *number_of(environment, launcher.rank, 0, *size - 1);
    placement.local_rank = number_of(environment, launcher.local_rank, 0, 1 << 20).value_or(placement.rank);
    const auto local_size = number_of(environment, launcher.local_size, 1, 1 << 20);
    placement.local_size = std::min(local_size.value_or(*size), *size);
    find_store(placement, environment,
               *size == 1 || local_size == size || text_of(environment, "SLURM_NNODES") == "1");
    break;
  }
  return placement;
}

int default_threads(const Placement& placement, const Environment& environment) {
  if (const int asked = to_number<int>(text_of(environment, "OMP_NUM_THREADS")).value_or(0); asked > 0) {
    return asked;
  }
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return std::max(1, cores / placement.local_size / 2);
}

Listener listen_on_loopback(int port) {
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int on = 1;
  const int socket = ::socket(AF_INET, SOCK_STREAM, 0);
  if (socket < 0 || setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(socket, generic, length) != 0 || listen(socket, SOMAXCONN) != 0 ||
      getsockname(socket, generic, &length) != 0) {
    const std::string cause = std::strerror(errno);
    close(socket);
    throw UsageError("cannot listen on 127.0.0.1:" + std::to_string(port) + ": " + cause +
                     "; set another MASTER_PORT");
  }
  return {socket, ntohs(address.sin_port)};
}

}  // namespace ampscope::trainer
