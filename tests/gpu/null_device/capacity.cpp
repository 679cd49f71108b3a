#include "capacity.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>

#include "basics.hpp"

namespace null_device {
namespace {

/// A file that every process maps. A row stays when its process has ended.
struct Table {
  struct Row {
    std::atomic<int> pid;
    std::array<std::atomic<std::size_t>, kDevices> bytes;
  };
  std::atomic<std::size_t> used;
  std::array<Row, 4096> rows;
};

struct Membership {
  Membership() {
    const std::string path = std::filesystem::temp_directory_path() / "null-device-memory";
    const int file = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || ::ftruncate(file, sizeof(Table)) != 0) std::abort();
    void* const mapped = ::mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED) std::abort();
    ::close(file);
    table = static_cast<Table*>(mapped);
    own = &table->rows.at(table->used++);
    own->pid = ::getpid();
  }

  Table* table;
  Table::Row* own;
};

bool is_shared() { return setting("NULL_DEVICE_MEMORY_MIB", 0) > 0; }

}  // namespace

std::size_t total_memory() {
  return static_cast<std::size_t>(setting("NULL_DEVICE_MEMORY_MIB", 80 << 10)) << 20;
}

std::vector<ProcessMemory> processes_on(int device) {
  std::vector<ProcessMemory> processes;
  if (!is_shared()) return processes;
  const Table& table = *immortal<Membership>().table;
  for (std::size_t index = 0; index < table.used; ++index) {
    const ProcessMemory each{table.rows[index].pid, table.rows[index].bytes.at(device)};
    if (each.bytes > 0 && ::kill(each.pid, 0) == 0) processes.push_back(each);
  }
  return processes;
}

std::size_t free_memory(int device) {
  std::size_t free = total_memory();
  for (const ProcessMemory& each : processes_on(device)) free -= std::min(free, each.bytes);
  return free;
}

bool take_memory(int device, std::size_t bytes) {
  if (!is_shared()) return true;
  if (bytes > free_memory(device)) return false;
  immortal<Membership>().own->bytes.at(device) += bytes;
  return true;
}

void give_back_memory(int device, std::size_t bytes) {
  if (is_shared()) immortal<Membership>().own->bytes.at(device) -= bytes;
}

}  // namespace null_device
