// How ranks exchange data: through files in TMPDIR, moved by a thread of each process. A launch returns at
// once, and its kernel stays pending until every peer has come.
#pragma once

#include <nccl.h>

#include <string>
#include <vector>

#include "device.hpp"

namespace null_device::nccl {

/// One rank's links to the others of a communicator.
class Mailbox {
 public:
  Mailbox(std::string name, int rank) : name_(std::move(name)), rank_(rank) {}

  /// Each names the file of the next message. `lane` keeps collectives apart from sends and receives.
  std::string next_to(int peer, const std::string& lane) { return next(lane, rank_, peer, sent_); }
  std::string next_from(int peer, const std::string& lane) { return next(lane, peer, rank_, received_); }

  const std::string& name() const { return name_; }

 private:
  using Counts = std::map<std::string, long>;
  std::string next(const std::string& lane, int from, int to, Counts& counts) const;

  std::string name_;
  int rank_;
  Counts sent_;
  Counts received_;
};

/// Blocks until every rank has given its text, and returns them all.
std::vector<std::string> gather_on_host(Mailbox& mailbox, int ranks, const std::string& own);

/// What one call moves.
struct Transfer {
  /// Ranks whose calls differ in this never end them, as with the real library.
  std::string signature;
  std::vector<std::string> outgoing;
  std::vector<std::string> incoming;
  const void* source = nullptr;
  std::size_t source_bytes = 0;
  void* target = nullptr;
  std::size_t target_bytes = 0;
  /// Makes the target of the incoming messages.
  std::function<void(const std::vector<std::string>& messages, char* target)> combine;
};

/// Runs the transfers as one piece of work on the stream, which ends at the same time on all ranks.
void enqueue(const Call& call, cudaStream_t stream, Work work, std::vector<Transfer> transfers);

}  // namespace null_device::nccl
