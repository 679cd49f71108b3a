// This process's files in the spool: its own, and the segment that each of the other shelves is at.
#pragma once

#include <array>

#include "tracer/capture/library/spool_file.hpp"

namespace ampscope::capture {

/// Thread-safe. Its methods throw std::system_error.
class ProcessFiles {
 public:
  explicit ProcessFiles(const std::string& spool_path);

  SpoolFile& own() const { return *shelves_.front().file; }

  /// The request as it was when the process began.
  const spool::Manifest& request() const { return request_; }
  /// The one that all processes share. Its fields are for std::atomic_ref.
  spool::Manifest& shared() const { return *reinterpret_cast<spool::Manifest*>(manifest_.data()); }
  /// Of --max-size, over all processes and the database.
  double share_used() const;
  /// True once for each id, among all the job's processes.
  bool is_first_to_warn(std::string_view id) const;

  bool is_current(const Stream& stream) const {
    const SpoolFile* const file = stream.file();
    return file != nullptr && file == place_of(stream.shelf()).current.load(std::memory_order_relaxed) &&
           !file->is_full();
  }
  /// Moves the stream to its shelf's segment, which is begun if need be.
  void make_current(Stream& stream, std::int64_t step, std::int64_t now);

  /// All that the process has written to that shelf.
  std::uint64_t detail_bytes();
  bool has_open_detail() const { return place_of(spool::Shelf::detail).current != nullptr; }
  /// Tells `record` that it may take the segments so far.
  void seal(std::int64_t step, std::int64_t now);

 private:
  struct ShelfPlace {
    std::shared_ptr<SpoolFile> file;
    std::atomic<const SpoolFile*> current{nullptr};  ///< The same, for use without the lock.
    std::uint64_t last_bytes = 0;                    ///< Of the segment before.
    std::uint64_t sealed_bytes = 0;                  ///< Of all those before.
  };

  const ShelfPlace& place_of(spool::Shelf shelf) const { return shelves_[static_cast<std::size_t>(shelf)]; }
  // The callers of these two hold the lock.
  void begin_segment(spool::Shelf shelf, std::int64_t step);
  void seal_all(std::int64_t step, std::int64_t now);

  spool::Manifest request_;
  Mapping manifest_;
  spool::ProcessHeader identity_;
  std::mutex mutex_;
  std::array<ShelfPlace, spool::kShelfCount> shelves_;
};

}  // namespace ampscope::capture
