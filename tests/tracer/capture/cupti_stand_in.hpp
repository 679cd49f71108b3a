// A test-only libcupti. A job links it as it would link the real one, and scripts the GPU through these
// calls. It builds buffers of CUPTI's own structs, and the real libcupti iterates over them.
#pragma once

#include <cupti_activity.h>

#include <cstdint>

namespace stand_in {

struct Behaviour {
  std::uint32_t version = 130001;
  /// Buffers are kept, as behind a kernel that has not ended, until a forced flush.
  bool withholds = false;
  std::size_t records_a_buffer = 7;
};
void configure(const Behaviour& behaviour);

/// On the client's clock.
std::uint64_t now();

/// The calling thread makes a CUDA call. Returns its correlation id, or 0 while activities are off.
std::uint32_t call(CUpti_CallbackDomain domain, CUpti_CallbackId id);

/// Work that `correlation` launched has ended. With a correlation of 0, it is not recorded.
void kernel(std::uint32_t correlation, const char* name, std::uint32_t stream, std::uint64_t start,
            std::uint64_t end, std::uint32_t graph = 0);
void copy(std::uint32_t correlation, CUpti_ActivityKind kind, std::uint64_t bytes, std::uint64_t start,
          std::uint64_t end);

/// Hands every full buffer to the client from the calling thread, newest first.
void deliver();

void lose_records(std::size_t count);

}  // namespace stand_in
