// The writing side of one file of the spool.
#pragma once

#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <type_traits>

#include "tracer/capture/library/mapping.hpp"
#include "tracer/spool/crc.hpp"

namespace ampscope::capture {

/// A part of a file that one writer fills.
struct Extent {
  std::shared_ptr<Mapping> slab;
  char* data = nullptr;
  std::uint64_t offset = 0;
};

/// A process's own file, or a segment. It keeps no descriptor, because a job may close them all. It grows by
/// slabs, each with one open and one write, since a shared file system pays for every one of those. Its
/// methods throw std::system_error.
class SpoolFile {
 public:
  struct Sizes {
    std::size_t first_slab = 0;
    std::size_t full = 0;  ///< It grows beyond this only for writers that have yet to notice.
  };

  /// What it writes is added to `used_bytes`.
  SpoolFile(std::string path, const spool::ProcessHeader& initial, Sizes sizes, std::uint64_t& used_bytes);

  const std::string& path() const { return path_; }
  bool is_full() const { return is_full_.load(std::memory_order_relaxed); }
  std::uint64_t bytes_taken() const { return taken_; }

  spool::ProcessHeader& header() const {
    return *reinterpret_cast<spool::ProcessHeader*>(first_slab_->data());
  }
  /// A field of the header, which readers and other threads see at once.
  template <typename Value>
  std::atomic_ref<Value> header(Value spool::ProcessHeader::* field) const {
    return std::atomic_ref(header().*field);
  }

  /// Thread-safe. It lies past all earlier ones. `bytes` is a multiple of the page size.
  Extent take_extent(std::size_t bytes);

 private:
  void add_slab(const spool::File& file, std::size_t bytes);

  std::string path_;
  Sizes sizes_;
  std::uint64_t& used_bytes_;
  std::shared_ptr<Mapping> first_slab_;
  std::atomic<bool> is_full_{false};

  std::mutex mutex_;
  std::shared_ptr<Mapping> slab_;
  std::uint64_t slab_offset_ = 0;
  std::uint64_t size_ = 0;
  std::atomic<std::uint64_t> taken_{0};
};

/// Appends records for one writer at a time. Only its newest extent is in memory.
class Stream {
 public:
  Stream(std::uint32_t id, std::int64_t thread) : id_(id), thread_(thread) {}

  spool::Shelf shelf() const { return spool::shelf_of_stream(id_); }
  const SpoolFile* file() const { return file_.get(); }
  void move_to(std::shared_ptr<SpoolFile> file);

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
  std::shared_ptr<SpoolFile> file_;
  std::uint32_t id_;
  std::int64_t thread_;
  Extent extent_;
  std::size_t extent_bytes_ = 0;
  std::size_t extent_used_ = 0;
};

}  // namespace ampscope::capture
