// A child that tells which signals it has had: see signal_relay.hpp.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "cli/process/witness_question.hpp"

namespace ampscope::cli {

std::string witness_program();

class Witness {
 public:
  enum class Group { ours, its_own };

  /// All signals must be held. `command` is the job's.
  Witness(std::vector<std::string> command, Group group);
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness() { dismiss(); }

  /// Nothing if the witness is gone, or never started.
  std::optional<bool> ask(const WitnessQuestion& question);

 private:
  bool is_alive() const;
  void dismiss();

  pid_t process_ = -1;
  int socket_ = -1;
};

}  // namespace ampscope::cli
