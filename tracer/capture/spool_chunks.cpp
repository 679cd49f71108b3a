#include "tracer/capture/spool_chunks.hpp"

#include <algorithm>

namespace ampscope::spool {
namespace {

std::int64_t visit_chunk(const ChunkHeader& chunk, std::string_view bytes,
                         const std::function<void(RawRecord&)>& visit) {
  std::int64_t damaged = 0;
  for (std::size_t at = sizeof chunk; at + sizeof(RecordHeader) <= bytes.size();) {
    RecordHeader header;
    std::memcpy(&header, &bytes[at], sizeof header);
    if (header.bytes == 0 && header.kind == Kind::none) break;
    if (header.bytes < sizeof header || header.bytes > bytes.size() - at) return damaged + 1;
    RawRecord record{chunk, header.kind, header.domain,
                     bytes.substr(at + sizeof header, header.bytes - sizeof header)};
    try {
      visit(record);
    } catch (const DamagedRecord&) {
      ++damaged;
    }
    at += round_up(header.bytes, 8);
  }
  return damaged;
}

}  // namespace

std::int64_t visit_records(const File& file, std::uint64_t size, Streams streams,
                           const std::function<void(RawRecord&)>& visit,
                           const std::function<void(std::uint64_t)>& progress) {
  std::int64_t damaged = 0;
  bool in_damage = false;
  std::string bytes;
  ChunkHeader chunk;
  for (std::uint64_t offset = kBlockBytes; offset < size && file.read_at(offset, chunk);) {
    if (chunk.magic != kChunkMagic || chunk.bytes == 0 || chunk.bytes % kBlockBytes != 0 ||
        chunk.bytes > kMaxChunkBytes) {
      // Zeros are space that was reserved and never used.
      const bool unused = chunk.magic == 0 && chunk.bytes == 0;
      if (!unused && !std::exchange(in_damage, true) && streams == Streams::others) ++damaged;
      offset += kBlockBytes;
      continue;
    }
    in_damage = false;
    if ((chunk.stream == kProcessStream) == (streams == Streams::process)) {
      bytes.resize(chunk.bytes);
      const ssize_t read = ::pread(file.descriptor(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
      bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(read, 0)));
      damaged += std::max<std::int64_t>(visit_chunk(chunk, bytes, visit), bytes.size() < chunk.bytes ? 1 : 0);
      progress(std::min<std::uint64_t>(chunk.bytes, size - offset));
    }
    offset += chunk.bytes;
  }
  return damaged;
}

void ClockMap::add(const ClockPoint& point) {
  if (!is_possible_time(point.time) || !is_possible_time(point.monotonic)) throw DamagedRecord();
  // The heartbeat and the exit handler may write theirs in either order.
  if (points_.empty() || (point.time > points_.back().time && point.monotonic > points_.back().monotonic)) {
    points_.push_back(point);
  }
}

std::int64_t ClockMap::operator()(std::int64_t time) const {
  if (!is_possible_time(time)) throw DamagedRecord();
  if (points_.empty()) return time;
  const auto after = std::ranges::upper_bound(points_, time, {}, &ClockPoint::time);
  const ClockPoint& base = after == points_.begin() ? *after : *std::prev(after);
  if (points_.size() == 1 || after == points_.begin()) return base.monotonic + (time - base.time);

  // Past the last point, the whole run's rate is the best guess.
  const ClockPoint& other = after == points_.end() ? points_.front() : *after;
  const double rate = static_cast<double>(other.monotonic - base.monotonic) / (other.time - base.time);
  return base.monotonic + static_cast<std::int64_t>((time - base.time) * std::min(rate, 2.0));
}

}  // namespace ampscope::spool
