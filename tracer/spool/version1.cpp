#include "tracer/spool/version1.hpp"

#include <algorithm>

namespace ampscope::spool {
namespace {

// The writer doubled a stream's chunks up to this size. Those of this size it aligned, and made four ahead.
// Nothing else left zeros between chunks.
constexpr std::size_t kFullSize = 256 << 10;
constexpr std::size_t kMostUnusedAtEnd = 6 * kFullSize;

}  // namespace

bool Version1Audit::zeros_hide_a_chunk(std::uint64_t zeros_since, std::uint64_t offset,
                                       const ChunkHeader& chunk) {
  has_full_size_chunk_ = has_full_size_chunk_ || chunk.bytes == kFullSize;
  // The process's header and the first chunk took a page each, which on some machines is several blocks.
  const bool follows_header = zeros_since == kBlockBytes && chunk.bytes == offset;
  return zeros_since < offset && offset % kFullSize != 0 && !follows_header;
}

bool Version1Audit::stream_has_a_gap(const ChunkHeader& chunk, std::string_view bytes) {
  const StreamState& stream = streams_[chunk.stream];
  RecordHeader first;
  if (stream.chunk_bytes == 0 || bytes.size() < sizeof chunk + sizeof first) return false;
  std::memcpy(&first, &bytes[sizeof chunk], sizeof first);
  // A chunk was begun only for a record that did not fit the one before.
  if (first.bytes > 0 && first.bytes <= stream.room) return true;
  const std::size_t doubled = std::min(2 * stream.chunk_bytes, kFullSize);
  return chunk.bytes > doubled && sizeof chunk + first.bytes <= doubled;
}

bool Version1Audit::records_stop_early(const ChunkHeader& chunk, std::string_view bytes, std::size_t end) {
  StreamState& stream = streams_[chunk.stream];
  stream.chunk_bytes = chunk.bytes;
  stream.room = chunk.bytes - end;
  stream.stops_at_a_page = end % kBlockBytes == 0 && stream.room > 0;
  // A killed writer may leave a record without its header, but that begins at once.
  constexpr std::size_t kLongestFixedPart = 128;
  const std::size_t more = bytes.find_first_not_of('\0', end);
  return more != std::string_view::npos && more - end > kLongestFixedPart;
}

bool Version1Audit::tail_is_lost(std::uint64_t zeros_since) const {
  if (process_.header.exited == 0 || process_.header.stop_error != 0) return false;
  // One stream in 500 stops at a page by chance, and few jobs exit inside a range.
  const auto was_cut = [](const auto& entry) {
    return entry.second.stops_at_a_page && entry.second.depth > 0;
  };
  if (std::ranges::any_of(streams_, was_cut)) return true;
  const std::uint64_t end = process_.header.file_bytes;
  return zeros_since < end &&
         (end % kFullSize != 0 || !has_full_size_chunk_ || end - zeros_since > kMostUnusedAtEnd);
}

void Version1Audit::see(const RawRecord& record) {
  if (record.kind == Kind::push) ++streams_[record.chunk.stream].depth;
  if (record.kind == Kind::pop) --streams_[record.chunk.stream].depth;
  const bool ends_in_text =
      record.kind == Kind::start
          ? record.rest.size() > sizeof(RangeEdge)
          : (record.kind == Kind::push || record.kind == Kind::mark) && record.rest.size() > sizeof(Instant);
  if (ends_in_text && record.rest.back() == '\0') throw DamagedRecord();
}

}  // namespace ampscope::spool
