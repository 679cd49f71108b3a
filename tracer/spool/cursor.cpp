#include "tracer/spool/cursor.hpp"

#include <algorithm>

namespace ampscope::spool {

/// Returns the size of the chunk there, or 0 if there is none.
std::uint32_t ChunkCursor::note_chunk_at(const File& file, std::uint64_t offset) {
  CheckedChunkHeader header;
  if (!file.read_at(offset, header) || header.chunk.magic != kChunkMagic || !is_sized(header.chunk)) return 0;
  Stream& stream = streams_[header.chunk.stream];
  if (stream.empty() || header.number_in_stream > stream.begin()->first) {
    chunks_found_ +=
        stream.try_emplace(header.number_in_stream, Place{offset, header.chunk.bytes}).second ? 1 : 0;
    farthest_ = std::max(farthest_, offset);
  }
  return header.chunk.bytes;
}

void ChunkCursor::search(const File& file, std::uint64_t from, std::uint64_t size) {
  for (std::uint64_t offset = from; offset < size;)
    offset += std::max<std::uint64_t>(note_chunk_at(file, offset), kBlockBytes);
}

bool ChunkCursor::visit_rest(const File& file, Place& place, const std::function<void(RawRecord&)>& visit) {
  CheckedChunkHeader header;
  if (!file.read_at(place.offset, header)) return false;
  if (header.fill.bytes <= place.bytes_read) return true;
  if (!load_checked_chunk(file, place.offset, header, bytes_)) return false;
  const auto take = [&](RawRecord& record) {
    try {
      visit(record);
    } catch (const DamagedRecord&) {
      ++damaged_;
    }
  };
  if (!for_each_record(header.chunk, bytes_, place.bytes_read, take)) ++damaged_;
  place.bytes_read = header.fill.bytes;
  return true;
}

void ChunkCursor::visit_new(const File& file, const StoredProcess& process,
                            const std::function<void(RawRecord&)>& visit) {
  // A stream goes on right after its last chunk, or else in new space. Of that, a writer holds little in
  // reserve, all of it near the last chunk.
  constexpr std::uint64_t kReserveBytes = 256 << 10;
  const std::uint64_t size = file.size();
  const std::uint64_t reserve_begins = farthest_ - std::min(farthest_ - kBlockBytes, kReserveBytes);
  const auto some_are_missing = [&] {
    return chunks_found_ + chunks_given_up_ < process.header.chunks_ready;
  };
  for (const auto& [id, stream] : streams_) {
    const Place& last = stream.rbegin()->second;
    std::uint64_t offset = last.offset + last.bytes;
    for (std::uint32_t before = chunks_found_ - 1; some_are_missing() && before != chunks_found_;) {
      before = chunks_found_;
      offset += note_chunk_at(file, offset);
    }
  }
  if (some_are_missing()) search(file, reserve_begins, std::min(size, farthest_ + kReserveBytes));
  if (some_are_missing()) search(file, kBlockBytes, size);
  // They are damaged, or on their way over a network file system.
  chunks_given_up_ = process.header.chunks_ready - std::min(process.header.chunks_ready, chunks_found_);

  for (auto& [id, stream] : streams_) {
    while (stream.size() > 1) {
      if (!visit_rest(file, stream.begin()->second, visit)) ++damaged_;
      stream.erase(stream.begin());
    }
    visit_rest(file, stream.begin()->second, visit);
  }
}

}  // namespace ampscope::spool
