// The writing side of the spool.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "tracer/capture/library/mapping.hpp"
#include "tracer/spool/crc.hpp"

namespace ampscope::capture {

/// A part of the file that one stream fills with chunks.
struct Extent {
  Mapping mapping;
  std::uint64_t offset = 0;
};

/// This process's file in the spool. It keeps no descriptor, because a job may close them all. Its
/// methods throw std::system_error. A thread of its own refers to it, so it is never destroyed.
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

  void beat(std::int64_t time) const {
    header(&spool::ProcessHeader::heartbeat) = spool::checked_heartbeat(time);
  }

  /// Thread-safe. An empty extent that lies past the offset `after`. `bytes` is a multiple of the page size.
  Extent take_extent(std::size_t bytes, std::uint64_t after);

 private:
  /// A thread's work: makes extents ahead for busy writers, whom finding fresh pages would slow down.
  void make_spares() noexcept;
  void count_against_limit(std::size_t bytes);
  std::optional<Extent> take_spare(std::uint64_t after);
  /// The caller holds `growing_`.
  Extent make_extent(std::size_t bytes);

  spool::Manifest request_;
  std::atomic<bool> over_limit_{false};
  Mapping manifest_;
  std::string path_;
  Mapping header_;
  std::mutex growing_;
  std::uint64_t size_ = 0;

  std::mutex spares_mutex_;
  std::condition_variable spare_taken_;
  std::deque<Extent> spares_;
  bool spares_wanted_ = false;
};

/// Appends records for one writer at a time. Only its newest extent is in memory.
class Stream {
 public:
  Stream(ProcessFile& file, std::uint32_t id, std::int64_t thread) : file_(file), id_(id), thread_(thread) {}

  template <typename Body>
  void append(spool::Kind kind, const Body& body, std::string_view rest = {}, std::uint16_t domain = 0) {
    constexpr std::size_t kFixed = sizeof(spool::RecordHeader) + (std::is_empty_v<Body> ? 0 : sizeof body);
    rest = rest.substr(0, spool::kMaxTextBytes);
    const std::size_t bytes = kFixed + rest.size();
    const std::size_t padded = spool::round_up(bytes, 8);
    if (padded > room_) begin_chunk(padded);
    char* const record = std::exchange(next_, next_ + padded);
    room_ -= padded;
    if constexpr (!std::is_empty_v<Body>)
      std::memcpy(record + sizeof(spool::RecordHeader), &body, sizeof body);
    if (!rest.empty()) std::memcpy(record + kFixed, rest.data(), rest.size());
    // A RecordHeader, built in a register: reading one back from its fields' stores stalls the CPU.
    const std::uint64_t header = bytes | static_cast<std::uint64_t>(kind) << 32 | std::uint64_t{domain} << 48;
    std::memcpy(record, &header, sizeof header);
    crc_ = spool::crc_of_words(crc_, record, padded);
    publish_fill();
  }

 private:
  void begin_chunk(std::size_t record_bytes);

  /// Makes the records so far part of the chunk.
  void publish_fill() const {
    const auto filled = static_cast<std::uint64_t>(next_ - chunk_) - sizeof(spool::CheckedChunkHeader);
    std::atomic_ref(*reinterpret_cast<std::uint64_t*>(chunk_ + offsetof(spool::CheckedChunkHeader, fill)))
        .store(filled | std::uint64_t{crc_} << 32, std::memory_order_release);
  }

  char* next_ = nullptr;
  std::size_t room_ = 0;
  char* chunk_ = nullptr;
  std::uint32_t crc_ = 0;
  std::uint32_t chunks_ = 0;
  ProcessFile& file_;
  std::uint32_t id_;
  std::int64_t thread_;
  Extent extent_;
  std::size_t extent_bytes_ = 0;
  std::size_t extent_used_ = 0;
};

}  // namespace ampscope::capture
