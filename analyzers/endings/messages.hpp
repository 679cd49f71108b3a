// What the messages of PyTorch, CUDA, NCCL, Slurm, Kubernetes and Linux say about why a job ended.
#pragma once

#include "analyzers/endings/job_end.hpp"

namespace ampscope {

enum class Role {
  cause,      ///< The process failed for a reason of its own.
  lost_peer,  ///< Another process had gone, or could not be reached.
  timeout,    ///< It gave up waiting for another.
  stop,       ///< It was told to end.
  wrapper,    ///< It passes on another process's error, which is printed apart.
};

struct Meaning {
  Role role = Role::cause;
  Cause cause = Cause::exception;
  Detail detail = Detail::none;

  bool is_consequence() const { return role == Role::lost_peer || role == Role::timeout; }
};

/// Of an exception, a warning or a verdict. A message that the table lacks is a plain exception. `frames` are
/// those of its Stack.
Meaning meaning_of(std::string_view message, std::string_view frames = {});

void take_meaning(const Meaning& meaning, JobEnd& end);

/// Whether an Xid of this number is a fault of the GPU or its driver. The others follow from a kernel's bug.
bool is_hardware_xid(double number);

/// A shell reports a signal as 128 plus its number.
std::optional<int> signal_of(std::optional<int> signal, std::optional<int> exit_code);
bool asks_to_stop(std::optional<int> signal);

}  // namespace ampscope
