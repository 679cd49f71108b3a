#include "tracer/capture/library/mapping.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace ampscope::capture {

/// Slots are reused and never freed, so that the signal handler can walk them without a lock.
struct Mapping::Slot {
  std::atomic<bool> taken{true};
  std::atomic<char*> data{nullptr};
  std::atomic<std::size_t> bytes{0};
  Slot* next = nullptr;
};

namespace {

std::atomic<Mapping::Slot*> slots{nullptr};
std::atomic<bool> any_faulted{false};
std::atomic<bool> handler_installed{false};
struct sigaction previous_action;

bool replace_mapping_at(const char* address) {
  for (const Mapping::Slot* slot = slots; slot != nullptr; slot = slot->next) {
    char* const data = slot->data;
    const std::size_t bytes = slot->bytes;
    if (data == nullptr || address < data || address >= data + bytes || slot->data != data) continue;
    any_faulted = true;
    return ::mmap(data, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
           data;
  }
  return false;
}

void on_bus_error(int signal, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;
  if (is_fault && replace_mapping_at(static_cast<const char*>(info->si_addr))) return;
  if (previous_action.sa_handler == SIG_DFL || previous_action.sa_handler == SIG_IGN) {
    // A fault happens again on return, and then meets the old disposition.
    ::sigaction(SIGBUS, &previous_action, nullptr);
    if (!is_fault) ::raise(signal);
  } else if ((previous_action.sa_flags & SA_SIGINFO) != 0) {
    previous_action.sa_sigaction(signal, info, context);
  } else {
    previous_action.sa_handler(signal);
  }
}

Mapping::Slot* take_slot() {
  if (!handler_installed.exchange(true)) {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    ::sigaction(SIGBUS, &action, &previous_action);
  }
  for (Mapping::Slot* slot = slots; slot != nullptr; slot = slot->next) {
    if (!slot->taken && !slot->taken.exchange(true)) return slot;
  }
  auto* const slot = new Mapping::Slot{.next = slots};
  while (!slots.compare_exchange_weak(slot->next, slot)) {
  }
  return slot;
}

}  // namespace

Mapping::Mapping(const spool::File& file, std::uint64_t offset, std::size_t bytes) : slot_(take_slot()) {
  void* const data = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(),
                            static_cast<off_t>(offset));
  if (data == MAP_FAILED) {
    slot_->taken = false;
    throw std::system_error(errno, std::generic_category());
  }
  ::madvise(data, bytes, MADV_DONTFORK);
  data_ = static_cast<char*>(data);
  slot_->bytes = bytes;
  slot_->data = data_;
}

Mapping::Mapping(Mapping&& other) noexcept { *this = std::move(other); }

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(slot_, other.slot_);
  return *this;
}

Mapping::~Mapping() {
  if (slot_ == nullptr) return;
  slot_->data = nullptr;
  ::munmap(data_, slot_->bytes);
  slot_->taken = false;
}

void Mapping::bring_in(char* part, std::size_t bytes) {
  // Kernels before 5.14 refuse it, which is harmless.
  constexpr int kPopulateWrite = 23;
  ::madvise(part, bytes, kPopulateWrite);
}

void Mapping::let_go(char* part, std::size_t bytes) { ::madvise(part, bytes, MADV_DONTNEED); }

bool Mapping::faulted() { return any_faulted; }

void Mapping::forget_all_after_fork() {
  slots = nullptr;
  any_faulted = false;
}

}  // namespace ampscope::capture
