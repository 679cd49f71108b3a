#pragma once

#include <map>

#include "tracer/spool/chunks.hpp"

namespace ampscope::spool {

/// Version 1 has no checksums, and zeros stand for unused space too. This tells lost pages from unused ones
/// where version 1's writer could not have left them. Only for a file that nobody writes to any more.
class Version1Audit {
 public:
  explicit Version1Audit(const StoredProcess& process) : process_(process) {}

  // Call these for every chunk, in the file's order. Each returns whether records were lost.

  /// Before the chunk that begins at `offset`, with zeros since `zeros_since`.
  bool zeros_hide_a_chunk(std::uint64_t zeros_since, std::uint64_t offset, const ChunkHeader& chunk);
  /// Between this chunk, whose bytes these are, and the one before it in its stream.
  bool stream_has_a_gap(const ChunkHeader& chunk, std::string_view bytes);
  /// Within the chunk, whose records stop at `end`.
  bool records_stop_early(const ChunkHeader& chunk, std::string_view bytes, std::size_t end);
  /// At the file's end.
  bool tail_is_lost(std::uint64_t zeros_since) const;

  /// Call for each record. Throws DamagedRecord if zeros have taken the end of its text.
  void see(const RawRecord& record);

 private:
  struct StreamState {
    std::size_t chunk_bytes = 0;
    std::size_t room = 0;  ///< Left in its latest chunk.
    std::int64_t depth = 0;
    bool stops_at_a_page = false;
  };

  const StoredProcess& process_;
  std::map<std::uint32_t, StreamState> streams_;
  bool has_full_size_chunk_ = false;
};

}  // namespace ampscope::spool
