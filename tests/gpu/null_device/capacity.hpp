// How full each device is. With NULL_DEVICE_MEMORY_MIB, the processes that have one TMPDIR share devices of
// that size. Without it, a device has 80 GiB that never fill.
#pragma once

#include <cstddef>
#include <vector>

namespace null_device {

struct ProcessMemory {
  int pid = 0;
  std::size_t bytes = 0;
};

std::size_t total_memory();
std::size_t free_memory(int device);
std::vector<ProcessMemory> processes_on(int device);

/// Returns whether there was room.
bool take_memory(int device, std::size_t bytes);
void give_back_memory(int device, std::size_t bytes);

}  // namespace null_device
