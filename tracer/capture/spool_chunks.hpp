// Reading a process's file as chunks and records, whatever damage it has.
#pragma once

#include <cstring>
#include <functional>
#include <string_view>
#include <vector>

#include "tracer/capture/spool_format.hpp"
#include "tracer/capture/system.hpp"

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

enum class Streams { process, others };

/// Visits the records in the first `size` bytes, with one chunk in memory at a time, and tells `progress`
/// of each chunk. Returns how many damaged places it skipped.
std::int64_t visit_records(const File& file, std::uint64_t size, Streams streams,
                           const std::function<void(RawRecord&)>& visit,
                           const std::function<void(std::uint64_t)>& progress);

/// Maps a process's clock onto CLOCK_MONOTONIC, keeping the order of times.
class ClockMap {
 public:
  /// Throws DamagedRecord for a point that no clock could give.
  void add(const ClockPoint& point);

  /// Throws DamagedRecord for a time that no clock could give.
  std::int64_t operator()(std::int64_t time) const;

 private:
  std::vector<ClockPoint> points_;
};

constexpr bool is_possible_time(std::int64_t time) { return time > 0 && time < std::int64_t{1} << 60; }

}  // namespace ampscope::spool
