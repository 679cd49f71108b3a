// Reading a process's file as chunks and records, whatever damage it has.
#pragma once

#include <cstring>
#include <functional>
#include <string_view>
#include <vector>

#include "tracer/records/records.hpp"
#include "tracer/spool/format.hpp"
#include "tracer/spool/system.hpp"

namespace ampscope::spool {

/// Thrown for a record that is too short, or that holds an impossible value.
struct DamagedRecord {};

struct RawRecord {
  const ChunkHeader& chunk;
  Kind kind = Kind::none;
  std::uint16_t domain = 0;
  std::string_view rest;

  /// Takes the fixed part off the front of `rest`.
  template <typename Body>
  Body take() {
    if (rest.size() < sizeof(Body)) throw DamagedRecord();
    Body body;
    std::memcpy(&body, rest.data(), sizeof body);  // NOLINT(bugprone-suspicious-stringview-data-usage)
    rest.remove_prefix(sizeof body);
    return body;
  }

  /// Takes text up to the next zero byte.
  std::string_view take_text() {
    const std::string_view text = rest.substr(0, rest.find('\0'));
    rest.remove_prefix(std::min(rest.size(), text.size() + 1));
    return text;
  }
};

/// A process's file, with what its header said when the spool was opened.
struct StoredProcess {
  std::string path;
  ProcessHeader header;  ///< A blank one if it is damaged.
  bool header_is_damaged = false;
  ProcessState state = ProcessState::finished;
  bool may_grow = false;  ///< It runs, or it has exited and is not gone yet.
  std::optional<Nanoseconds> alive_at =
      {};  ///< On CLOCK_MONOTONIC, if it then held its lock on this machine.
};

inline std::string host_of(const ProcessHeader& header) {
  return {header.host, ::strnlen(header.host, sizeof header.host)};
}

bool is_sound(const ProcessHeader& header);

inline bool is_sized(const ChunkHeader& chunk) {
  return chunk.bytes > 0 && chunk.bytes % kBlockBytes == 0 && chunk.bytes <= kMaxChunkBytes;
}

/// Reads the chunk's records into `bytes`. False if they fail its check.
bool load_checked_chunk(const File& file, std::uint64_t offset, const CheckedChunkHeader& header,
                        std::string& bytes);

/// Visits the records from `at` on, and returns where they stop. Nothing if one has an impossible size.
std::optional<std::size_t> for_each_record(const ChunkHeader& chunk, std::string_view bytes, std::size_t at,
                                           auto visit) {
  for (RecordHeader header; at + sizeof header <= bytes.size(); at += round_up(header.bytes, 8)) {
    std::memcpy(&header, &bytes[at], sizeof header);
    if (header.bytes == 0 && header.kind == Kind::none) break;
    if (header.bytes < sizeof header || header.bytes > bytes.size() - at) return std::nullopt;
    RawRecord record{chunk, header.kind, header.domain,
                     bytes.substr(at + sizeof header, header.bytes - sizeof header)};
    visit(record);
  }
  return at;
}

enum class Streams { process, others };

struct RecordVisitor {
  std::function<void(RawRecord&)> record;
  /// Some of this stream's records are lost, before those that follow.
  std::function<void(std::uint32_t)> gap = [](std::uint32_t) {};
  /// Takes the bytes done since the last call.
  std::function<void(std::uint64_t)> progress = [](std::uint64_t) {};
};

struct Damage {
  std::int64_t places = 0;
  /// Some stream may have lost its last records, so a range without an end need not have stayed open.
  bool ends_are_lost = false;
};

/// Visits the records with one chunk in memory at a time. Damage to the file's structure, in any stream, is
/// told with Streams::others.
Damage visit_records(const File& file, const StoredProcess& process, Streams streams,
                     const RecordVisitor& visitor);

/// Maps a process's clock onto CLOCK_MONOTONIC, keeping the order of times.
class ClockMap {
 public:
  /// Three days of points. Each time that it is reached, every other one is dropped.
  static constexpr std::size_t kMostPoints = 1 << 18;

  /// Throws DamagedRecord for a point that no clock could give.
  void add(const ClockPoint& point);

  /// Throws DamagedRecord for a time that no clock could give.
  std::int64_t operator()(std::int64_t time) const;

  /// Whether the times up to this one lie between two points, so that no later point changes them.
  bool reaches(std::int64_t time) const { return !points_.empty() && points_.back().time >= time; }

 private:
  std::vector<ClockPoint> points_;
  std::size_t added_ = 0;
  std::size_t stride_ = 1;  ///< One point in this many is kept, and the latest.
};

constexpr bool is_possible_time(std::int64_t time) { return time > 0 && time < std::int64_t{1} << 60; }

}  // namespace ampscope::spool
