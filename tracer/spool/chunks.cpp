#include "tracer/spool/chunks.hpp"

#include <isa-l/crc.h>

#include <algorithm>
#include <map>

#include "tracer/spool/crc.hpp"
#include "tracer/spool/version1.hpp"

namespace ampscope::spool {
namespace {

void load(const File& file, std::uint64_t offset, std::size_t count, std::string& bytes) {
  bytes.resize(count);
  const ssize_t read = ::pread(file.descriptor(), bytes.data(), count, static_cast<off_t>(offset));
  bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(read, 0)));
}

/// One pass over a file.
class ChunkWalker {
 public:
  ChunkWalker(const File& file, const StoredProcess& process, Streams streams, const RecordVisitor& visitor)
      : file_(file), process_(process), streams_(streams), visitor_(visitor) {
    if (may_hold(1) && !process.header_is_damaged && !process.may_grow && judges_file())
      audit_.emplace(process);
  }

  Damage walk() {
    const std::uint64_t size = file_.size();
    for (std::uint64_t offset = kBlockBytes; offset < size;) {
      const std::uint64_t bytes = take_chunk(offset).value_or(kBlockBytes);
      if (judges_file()) visitor_.progress(std::min(bytes, size - offset));
      offset += bytes;
    }
    if (!judges_file()) return {damaged_records_};

    if (audit_ && unplaced_losses_ == 0 && audit_->tail_is_lost(zeros_since_)) ++unplaced_losses_;
    if (size < process_.header.file_bytes) unplaced_losses_ = std::max<std::int64_t>(unplaced_losses_, 1);
    const std::int64_t lost_last_chunks = std::max<std::int64_t>(chunks_expected() - chunks_accounted_, 0);
    const bool version_1_is_damaged = may_hold(1) && unplaced_losses_ + damaged_records_ > 0;
    return {damaged_records_ + std::max(unplaced_losses_, lost_chunks_ + lost_last_chunks),
            lost_last_chunks > 0 || version_1_is_damaged};
  }

 private:
  struct StreamState {
    std::int64_t next_number = 0;
    std::int64_t unplaced_losses = 0;  ///< The file's, as of the stream's latest chunk.
  };

  bool judges_file() const { return streams_ == Streams::others; }
  bool is_wanted(const ChunkHeader& chunk) const {
    return (chunk.stream == kProcessStream) == (streams_ == Streams::process);
  }
  /// Later versions have the chunks of version 2.
  bool may_hold(std::uint32_t version) const {
    return process_.header_is_damaged || std::min(process_.header.version, 2U) == version;
  }

  std::int64_t chunks_expected() const {
    // A network file system shows another machine's latest pages in any order.
    const bool is_remote = process_.state == ProcessState::running && host_of(process_.header) != host_name();
    return is_remote ? 0 : process_.header.chunks_ready;
  }

  /// Returns the chunk's size. Nothing if none begins here, or its size cannot be trusted.
  std::optional<std::uint64_t> take_chunk(std::uint64_t offset) {
    CheckedChunkHeader header;
    if (!file_.read_at(offset, header)) return std::nullopt;
    const ChunkHeader& chunk = header.chunk;
    if (chunk.magic == 0 && chunk.bytes == 0) return std::nullopt;

    if (is_sized(chunk) && chunk.magic == kChunkMagic && may_hold(2)) {
      if (!judges_file() && !is_wanted(chunk)) return std::nullopt;
      if (take_checked_chunk(offset, header)) return end_of_garbage(chunk);
    } else if (is_sized(chunk) && chunk.magic == kVersion1ChunkMagic && may_hold(1)) {
      if (judges_file() || is_wanted(chunk)) take_version_1_chunk(offset, chunk);
      return end_of_garbage(chunk);
    }
    // Version 2 knows from its numbers whether this was a chunk, or space that nothing had used yet.
    if (may_hold(1) && !std::exchange(in_garbage_, true)) ++unplaced_losses_;
    return std::nullopt;
  }

  std::uint64_t end_of_garbage(const ChunkHeader& chunk) {
    in_garbage_ = false;
    return chunk.bytes;
  }

  bool take_checked_chunk(std::uint64_t offset, CheckedChunkHeader& header) {
    // The kernel does not promise to copy a header in one piece while its writer replaces the fill.
    const int attempts = process_.may_grow ? 4 : 1;
    for (int attempt = 1; !load_checked_chunk(file_, offset, header, bytes_); ++attempt) {
      if (attempt == attempts || !file_.read_at(offset + offsetof(CheckedChunkHeader, fill), header.fill))
        return false;
    }
    // One that was begun after the spool was opened may follow one that this walk came too early for.
    if (process_.may_grow && !process_.header_is_damaged &&
        header.number_in_file >= process_.header.chunks_begun)
      return true;

    const ChunkHeader& chunk = header.chunk;
    std::int64_t& next = stream_states_[chunk.stream].next_number;
    const std::int64_t lost = header.number_in_stream - next;
    if (lost < 0) return false;
    next += lost + 1;
    chunks_accounted_ += lost + 1;
    lost_chunks_ += lost;
    if (lost > 0) visitor_.gap(chunk.stream);
    if (is_wanted(chunk)) visit_loaded(chunk, 0);
    return true;
  }

  void take_version_1_chunk(std::uint64_t offset, const ChunkHeader& chunk) {
    load(file_, offset, chunk.bytes, bytes_);
    if (audit_ && !in_garbage_ && audit_->zeros_hide_a_chunk(zeros_since_, offset, chunk)) ++unplaced_losses_;
    zeros_since_ = offset + chunk.bytes;
    std::int64_t& losses_before = stream_states_[chunk.stream].unplaced_losses;
    if (audit_ && losses_before == unplaced_losses_ && audit_->stream_has_a_gap(chunk, bytes_))
      ++unplaced_losses_;
    // What was lost since the stream's last chunk may have been its own.
    if (std::exchange(losses_before, unplaced_losses_) < unplaced_losses_) visitor_.gap(chunk.stream);

    const std::size_t end = visit_loaded(chunk, sizeof chunk);
    const bool stops_early = audit_ && audit_->records_stop_early(chunk, bytes_, end);
    if (stops_early || bytes_.size() < chunk.bytes) ++unplaced_losses_;
  }

  /// Returns where the records stop.
  std::size_t visit_loaded(const ChunkHeader& chunk, std::size_t at) {
    const auto end = for_each_record(chunk, bytes_, at, [&](RawRecord& record) {
      if (!is_wanted(chunk)) return;
      try {
        if (audit_) audit_->see(record);
        visitor_.record(record);
      } catch (const DamagedRecord&) {
        ++damaged_records_;
      }
    });
    if (!end) ++unplaced_losses_;
    return end.value_or(chunk.bytes);
  }

  const File& file_;
  const StoredProcess& process_;
  Streams streams_;
  const RecordVisitor& visitor_;
  std::string bytes_;
  std::map<std::uint32_t, StreamState> stream_states_;
  std::int64_t damaged_records_ = 0;

  // Version 2 counts its chunks.
  std::int64_t lost_chunks_ = 0;
  std::int64_t chunks_accounted_ = 0;  ///< Read, or known by a later one to be lost.

  // Version 1 can tell only that something is missing.
  std::optional<Version1Audit> audit_;
  std::int64_t unplaced_losses_ = 0;
  std::uint64_t zeros_since_ = kBlockBytes;
  bool in_garbage_ = false;
};

}  // namespace

bool is_sound(const ProcessHeader& header) {
  constexpr std::uint32_t kMostSegments = 1 << 24;
  if (std::ranges::max(header.segments) > kMostSegments) return false;
  constexpr std::int64_t kFarNs = std::int64_t{1} << 62;
  if (header.magic != kProcessMagic || (header.heartbeat != 0 && !is_possible_time(header.heartbeat)) ||
      header.unix_offset < -kFarNs || header.unix_offset > kFarNs) {
    return false;
  }
  if (header.version == 1) return header.exited <= 1 && header.identity_crc == 0;
  return header.version >= 2 && header.version <= kVersion && header.identity_crc == identity_crc(header) &&
         header.heartbeat == checked_heartbeat(header.heartbeat) &&
         (header.exited == 0 || header.exited == kExited) && header.chunks_begun >= header.chunks_ready;
}

bool load_checked_chunk(const File& file, std::uint64_t offset, const CheckedChunkHeader& header,
                        std::string& bytes) {
  if (header.fill.bytes > header.chunk.bytes - sizeof header) return false;
  load(file, offset + sizeof header, header.fill.bytes, bytes);
  return bytes.size() == header.fill.bytes &&
         crc32_iscsi(reinterpret_cast<unsigned char*>(bytes.data()), static_cast<int>(bytes.size()),
                     crc_of_empty_chunk(header, offset)) == header.fill.crc;
}

Damage visit_records(const File& file, const StoredProcess& process, Streams streams,
                     const RecordVisitor& visitor) {
  return ChunkWalker(file, process, streams, visitor).walk();
}

void ClockMap::add(const ClockPoint& point) {
  if (!is_possible_time(point.time) || !is_possible_time(point.monotonic)) throw DamagedRecord();
  // The heartbeat and the exit handler may write theirs in either order.
  if (!points_.empty() && (point.time <= points_.back().time || point.monotonic <= points_.back().monotonic))
    return;
  if (added_ > 0 && (added_ - 1) % stride_ != 0) points_.pop_back();
  if (points_.size() == kMostPoints) {
    for (std::size_t kept = 0; kept < kMostPoints / 2; ++kept) points_[kept] = points_[2 * kept];
    points_.resize(kMostPoints / 2);
    stride_ *= 2;
  }
  points_.push_back(point);
  ++added_;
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
