// Reading only what has been added to a process's file since the last time.
#pragma once

#include <map>

#include "tracer/spool/chunks.hpp"

namespace ampscope::spool {

/// For a file of version 2 or later. The cost of a call follows what is new, and not the size of the file.
class ChunkCursor {
 public:
  /// Visits the new records, first those of the process's own stream. A chunk that fails its check is tried
  /// again next time, unless its stream has gone on since.
  void visit_new(const File& file, const StoredProcess& process,
                 const std::function<void(RawRecord&)>& visit);

  std::int64_t damaged_places() const { return damaged_; }

 private:
  struct Place {
    std::uint64_t offset = 0;
    std::uint32_t bytes = 0;
    std::uint32_t bytes_read = 0;  ///< Of its records.
  };
  /// The chunks that are not read to their end, by number. The last may still be filling.
  using Stream = std::map<std::uint32_t, Place>;

  std::uint32_t note_chunk_at(const File& file, std::uint64_t offset);
  void search(const File& file, std::uint64_t from, std::uint64_t size);
  bool visit_rest(const File& file, Place& place, const std::function<void(RawRecord&)>& visit);

  std::map<std::uint32_t, Stream> streams_;
  std::uint32_t chunks_found_ = 0;
  std::uint32_t chunks_given_up_ = 0;
  std::uint64_t farthest_ = kBlockBytes;
  std::int64_t damaged_ = 0;
  std::string bytes_;
};

}  // namespace ampscope::spool
