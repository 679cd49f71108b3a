// A process's segments: finding and opening them, and packing or removing those that `record` has reduced.
#pragma once

#include <map>
#include <span>

#include "tracer/records/needed_parts.hpp"
#include "tracer/spool/chunks.hpp"

namespace ampscope::spool {

/// Of every file that goes with segments.
inline constexpr auto kSuffixesOfSegments = names(".steps", ".detail", ".packed", ".partial", ".removed");

struct Segment {
  Shelf shelf = Shelf::steps;
  std::uint32_t number = 0;

  auto operator<=>(const Segment&) const = default;
};

inline std::uint32_t segment_count(const ProcessHeader& process, Shelf shelf) {
  return process.segments[static_cast<std::size_t>(shelf)];
}

// Each of these takes the path of the process's own file.

/// For a process whose header has lost its counts.
void count_segments_by_name(const std::string& process, ProcessHeader& header);

/// As the job wrote it, whether it has been packed since or not. Not open if it is gone.
File open_segment(const std::string& process, Segment segment);
/// Without unpacking it.
std::optional<ProcessHeader> read_segment_header(const std::string& process, Segment segment);
/// What the header of this open segment says now.
StoredProcess as_segment_of(const StoredProcess& process, const File& segment);
/// One that is gone is placed after the `earlier` ones, and holds no step.
StoredSteps steps_in(const std::string& process, Segment segment, std::span<const StoredSteps> earlier);

struct PackedSizes {
  std::uint64_t before = 0;
  std::uint64_t after = 0;
};
/// Replaces a segment by a compressed copy. It stays as it is if that cannot be written.
PackedSizes pack_segment(const std::string& process, Segment segment);

/// The time for which a segment held records, on CLOCK_MONOTONIC.
struct RemovedTime {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
};
/// Leaves word of it, so that readers can tell it from one that was lost.
void remove_segment(const std::string& process, Segment segment, RemovedTime time);
QualityNote note_of_removal(Shelf shelf);

class RemovedSegments {
 public:
  std::optional<RemovedTime> find(const std::string& process, Segment segment);

 private:
  std::map<Segment, RemovedTime> known_;
};

}  // namespace ampscope::spool
