// Shared file mappings that cannot kill the job.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tracer/spool/system.hpp"

namespace ampscope::capture {

/// A part of a file, mapped for writing and not inherited by a forked child.
///
/// A store to a mapped file raises SIGBUS when the file has been cut short, or when a copy-on-write file
/// system is full. A handler then puts plain memory in the mapping's place, and `faulted` turns true.
/// Any other SIGBUS goes to the handler that the job had.
class Mapping {
 public:
  Mapping() = default;
  /// Throws std::system_error.
  Mapping(const spool::File& file, std::uint64_t offset, std::size_t bytes);
  Mapping& operator=(Mapping&& other) noexcept;
  Mapping(Mapping&& other) noexcept;
  ~Mapping();

  char* data() const { return data_; }

  /// One call instead of a fault for each page.
  static void bring_in(char* part, std::size_t bytes);
  /// The pages stay in the file, and no longer count as this process's memory.
  static void let_go(char* part, std::size_t bytes);

  static bool faulted();
  static void forget_all_after_fork();

  struct Slot;

 private:
  char* data_ = nullptr;
  Slot* slot_ = nullptr;
};

}  // namespace ampscope::capture
