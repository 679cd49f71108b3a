// The writing side of the spool.
#pragma once

#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>

#include "tracer/capture/library/mapping.hpp"
#include "tracer/capture/spool_format.hpp"

namespace ampscope::capture {

/// This process's file in the spool. It keeps no descriptor, because a job may close them all. Its
/// methods throw std::system_error.
class ProcessFile {
 public:
  explicit ProcessFile(const std::string& spool_path);

  /// The request as it was when the file was made.
  const spool::Manifest& request() const { return request_; }
  /// As of this file's last growth.
  bool spool_is_over_limit() const { return over_limit_.load(std::memory_order_relaxed); }

  /// True once for each id, among all the job's processes.
  bool is_first_to_warn(std::string_view id);

  /// A field of the header, which readers and other threads see at once.
  template <typename Value>
  std::atomic_ref<Value> header(Value spool::ProcessHeader::* field) const {
    return std::atomic_ref(reinterpret_cast<spool::ProcessHeader*>(header_.data())->*field);
  }

  /// Thread-safe. `bytes` is a multiple of the page size.
  Mapping add_chunk(std::size_t bytes, std::uint32_t stream, std::int64_t thread);

 private:
  void count_against_limit(std::size_t bytes);

  spool::Manifest request_;
  std::atomic<bool> over_limit_{false};
  Mapping manifest_;
  std::string path_;
  Mapping header_;
  std::mutex growing_;
  std::uint64_t size_ = 0;
};

/// Appends records for one writer at a time. Only its newest chunk is in memory.
class Stream {
 public:
  Stream(ProcessFile& file, std::uint32_t id, std::int64_t thread) : file_(file), id_(id), thread_(thread) {}

  template <typename Body>
  void append(spool::Kind kind, const Body& body, std::string_view rest = {}, std::uint16_t domain = 0) {
    constexpr std::size_t kFixed = sizeof(spool::RecordHeader) + (std::is_empty_v<Body> ? 0 : sizeof body);
    rest = rest.substr(0, spool::kMaxTextBytes);
    const spool::RecordHeader header{static_cast<std::uint32_t>(kFixed + rest.size()), kind, domain};
    const std::size_t padded = spool::round_up(header.bytes, 8);
    if (padded > room_) grow(padded);
    if constexpr (!std::is_empty_v<Body>) std::memcpy(next_ + sizeof header, &body, sizeof body);
    if (!rest.empty()) std::memcpy(next_ + kFixed, rest.data(), rest.size());
    std::atomic_ref(*reinterpret_cast<std::uint64_t*>(next_))
        .store(std::bit_cast<std::uint64_t>(header), std::memory_order_release);
    next_ += padded;
    room_ -= padded;
  }

 private:
  void grow(std::size_t record_bytes);

  char* next_ = nullptr;
  std::size_t room_ = 0;
  ProcessFile& file_;
  std::uint32_t id_;
  std::int64_t thread_;
  Mapping chunk_;
  std::size_t chunk_bytes_ = 0;
};

}  // namespace ampscope::capture
