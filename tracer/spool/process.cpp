#include "tracer/spool/process.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "tracer/records/coverage_names.hpp"
#include "tracer/spool/crc.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/last_words.hpp"
#include "tracer/spool/machine_files.hpp"

namespace ampscope::spool {
namespace {

/// Stands in for the lock on a file system that has none: a process maps its file for as long as it lives.
std::optional<bool> is_mapped(const std::string& path, const File& file) {
  ProcessHeader header;
  if (!file.read_at(0, header) || host_of(header) != host_name()) return std::nullopt;
  const std::string maps = "/proc/" + std::to_string(header.pid) + "/maps";
  if (!File(maps, O_RDONLY) && errno != ENOENT) return std::nullopt;
  return read_small_file(maps).find(path.substr(path.rfind('/') + 1)) != std::string::npos;
}

bool is_running(std::optional<bool> locked, const ProcessHeader& header) {
  if (locked.value_or(false)) return true;
  if (locked && host_of(header) == host_name()) return false;
  // Locks may not reach across machines, so a fresh heartbeat stands in for one.
  constexpr std::int64_t kFreshNs = 10'000'000'000;
  return std::abs(read_clock(CLOCK_REALTIME) - header.unix_offset - header.heartbeat) < kFreshNs;
}

std::pair<std::string_view, std::string_view> split(std::string_view text, char separator) {
  const std::size_t at = text.find(separator);
  if (at == std::string_view::npos) throw DamagedRecord();
  return {text.substr(0, at), text.substr(at + 1)};
}

}  // namespace

StoredProcess take_snapshot(const std::string& path, const File& file) {
  StoredProcess snapshot{path};
  ProcessHeader& header = snapshot.header;
  // Before the header, or a process that exits in between would seem to have been killed.
  const Nanoseconds now = read_clock(CLOCK_MONOTONIC);
  std::optional<bool> locked = is_locked(file);
  if (!locked) locked = is_mapped(path, file);
  if (!file.read_at(0, header) || !is_sound(header)) {
    header = {};
    snapshot.header_is_damaged = true;
    count_segments_by_name(path, header);
    snapshot.state = ProcessState::abandoned;
  } else if (header.exited == 0) {
    snapshot.state = is_running(locked, header) ? ProcessState::running : ProcessState::abandoned;
  }
  snapshot.may_grow = snapshot.state == ProcessState::running || locked.value_or(false);
  if (snapshot.state == ProcessState::running && locked == true && host_of(header) == host_name())
    snapshot.alive_at = now;
  if (header.version < 3) {
    std::ranges::fill(header.segments, 0);
    header.last_collectives_block = 0;
  }
  if (header.version > 1) header.heartbeat &= ~kHeartbeatCheckBits;
  return snapshot;
}

ProcessReader::ProcessReader(const std::string& spool, const StoredProcess& snapshot, Sink& sink)
    : snapshot_(snapshot),
      header_(snapshot.header),
      writer_(sink, {.source = spool,
                     .format = "recording",
                     .shows = {.times = true, .outcomes = true, .liveness = true},
                     .host = host_of(header_),
                     .pid = header_.pid > 0 ? std::optional(header_.pid) : std::nullopt,
                     .clock_offset = header_.unix_offset,
                     .state = snapshot.state}),
      nvtx_(writer_, timeline_),
      gpu_(writer_, timeline_, header_) {}

RecordVisitor ProcessReader::visitor(const std::function<void(std::uint64_t)>& progress) {
  return {.record = [this](RawRecord& record) { read(record); },
          .gap = [this](std::uint32_t stream) { nvtx_.skip_gap(stream); },
          .progress = progress};
}

void ProcessReader::read_whole(const ReadContext& context) {
  const File file(snapshot_.path, O_RDONLY);
  if (!file) {
    throw InputError(snapshot_.path, std::string("cannot be read: ") + std::strerror(errno) +
                                         ". If the recording has just ended, use its database.");
  }
  if (snapshot_.state == ProcessState::running) timeline_.cut = header_.heartbeat + 2 * kHeartbeatNs;
  // The whole clock is needed before any time can be converted.
  visit_records(file, snapshot_, Streams::process, {[this](RawRecord& record) {
                  if (record.kind == Kind::clock) timeline_.clock.add(record.take<ClockPoint>());
                }});
  const Damage in_description = visit_records(file, snapshot_, Streams::process, visitor(context.progress));
  const Damage in_events = visit_records(file, snapshot_, Streams::others, visitor(context.progress));
  // From version 3, no range but NCCL's few is in this file.
  damage_ = {in_description.places + in_events.places, in_events.ends_are_lost && header_.segments[1] == 0};
  read_segments(context);
  finish(file);
}

/// The header's count changes in place, and so has no checksum.
std::uint32_t ProcessReader::checked_segment_count(Shelf shelf) {
  const std::uint32_t count = segment_count(header_, shelf);
  const auto was_made = [&](std::uint32_t number) {
    return read_segment_header(snapshot_.path, {shelf, number}) ||
           removed_.find(snapshot_.path, {shelf, number});
  };
  const bool lacks_last = count > 0 && !was_made(count);
  if (header_.version < 3 || !(lacks_last || (!snapshot_.may_grow && was_made(count + 1)))) return count;
  ProcessHeader found;
  count_segments_by_name(snapshot_.path, found);
  // One more is looked for, and so counts as damage.
  return segment_count(found, shelf) + (lacks_last && segment_count(found, shelf) < count ? 1 : 0);
}

void ProcessReader::read_segments(const ReadContext& context) {
  std::vector<Segment> segments;
  std::vector<StoredSteps> steps;
  for (const Shelf shelf : kSegmentedShelves) {
    const std::uint32_t count = checked_segment_count(shelf);
    for (Segment each{shelf, 1}; each.number <= count; ++each.number) {
      segments.push_back(each);
      if (!context.wanted.is_whole_run()) steps.push_back(steps_in(snapshot_.path, each, steps));
    }
  }
  const NeededParts needed = parts_needed_for(context.wanted, steps);
  for (std::size_t index = 0; index < segments.size(); ++index) {
    if (steps.empty() || needed.parts[index]) {
      read_segment(segments[index], context.progress);
    } else {
      skip_segment(segments[index].shelf);
    }
  }
  needed.note_the_rest(writer_);
}

void ProcessReader::read_segment(Segment segment, const std::function<void(std::uint64_t)>& progress) {
  const File file = open_segment(snapshot_.path, segment);
  if (!file) {
    skip_segment(segment.shelf);
    const std::optional<RemovedTime> removed = removed_.find(snapshot_.path, segment);
    if (!removed) return count_damage(1);
    if (segment.shelf == Shelf::detail) {
      add_nvtx_event(writer_, {.domain = kAnnotationDomain,
                               .text = kDetailRemoved,
                               .thread = header_.pid,
                               .start = removed->start,
                               .end = removed->end});
    }
    const QualityNote note = note_of_removal(segment.shelf);
    return writer_.note(note.id, note.message);
  }
  const StoredProcess stored = as_segment_of(snapshot_, file);
  const Damage found = visit_records(file, stored, Streams::others, visitor(progress));
  count_damage(found.places + (stored.header_is_damaged ? 1 : 0));
  if (!found.ends_are_lost) return;
  skip_segment(segment.shelf);
  if (segment.shelf == Shelf::steps && segment.number == segment_count(header_, Shelf::steps))
    damage_.ends_are_lost = true;
}

bool ProcessReader::is_settled(const ProcessHeader& segment) const {
  // A thread may have been in the middle of a record when the segment was sealed.
  constexpr std::int64_t kGraceNs = 500'000'000;
  return !snapshot_.may_grow ||
         (is_possible_time(segment.sealed) && timeline_.clock.reaches(segment.sealed + kGraceNs));
}

std::optional<Nanoseconds> ProcessReader::gpu_unflushed_since(const ProcessHeader& segment) const {
  if (segment.gpu_unflushed_since == 0) return std::nullopt;
  return time_or_zero(segment.gpu_unflushed_since);
}

void ProcessReader::finish(const File& file) {
  if (snapshot_.state != ProcessState::running) timeline_.cut = std::numeric_limits<std::int64_t>::max();
  writer_.process().state = snapshot_.state;
  send_last_collectives(file, send_ending());
  writer_.note("spool_damaged",
               "places in the spool are damaged, so steps, ranges and kernels may be missing, such as in " +
                   snapshot_.path + ". If this is a copy, copy it again",
               damage_.places + (snapshot_.header_is_damaged ? 1 : 0));
  send_machine_files(snapshot_.path, false, writer_);
  nvtx_.finish();
  gpu_.finish();
  writer_.finish();
}

void ProcessReader::send_last_collectives(const File& file, Nanoseconds last_alive) {
  if (header_.last_collectives_block == 0) return;
  const auto slots = std::make_unique<std::array<LastCollective, kLastCollectives>>();
  if (!file.read_at(std::uint64_t{header_.last_collectives_block} * kBlockBytes, *slots))
    return count_damage(1);
  std::ranges::sort(*slots, {}, &LastCollective::start);
  for (const LastCollective& slot : *slots) {
    if (slot.start == 0 && slot.crc == 0) continue;
    if (slot.crc != crc_of(slot) || !is_possible_time(slot.start) ||
        (slot.end != 0 && !is_possible_time(slot.end))) {
      // Any other process may have been replacing it.
      if (snapshot_.state == ProcessState::finished) count_damage(1);
      continue;
    }
    const bool is_open = slot.end == 0 || slot.end > timeline_.cut;
    if (slot.start > timeline_.cut || (is_open && damage_.ends_are_lost)) continue;
    const Nanoseconds start = timeline_.clock(slot.start);
    add_nvtx_event(writer_, {.domain = kAnnotationDomain,
                             .text = {slot.text, ::strnlen(slot.text, sizeof slot.text)},
                             .thread = slot.thread,
                             .start = start,
                             .end = std::max(start, is_open ? last_alive : timeline_.clock(slot.end)),
                             .open = is_open});
  }
}

void ProcessReader::read_next(RawRecord& record) {
  // Later records are not left out, since no later reading would come back to them.
  timeline_.cut = std::numeric_limits<std::int64_t>::max() - 1;
  if (record.kind == Kind::clock) return timeline_.clock.add(record.take<ClockPoint>());
  read(record);
}

Process ProcessReader::describe_now(const File& file) {
  constexpr Nanoseconds kStillNs = 1'000'000'000;
  writer_.process().state = snapshot_.state;
  const Nanoseconds last_alive = send_ending();
  // They tell only of a process that has stopped, and are most of what there is to read.
  if (snapshot_.state != ProcessState::running || last_alive - timeline_.latest > kStillNs)
    send_last_collectives(file, last_alive);
  send_machine_files(snapshot_.path, true, writer_);
  writer_.send_summary();
  return writer_.process();
}

void ProcessReader::read(RawRecord& record) {
  if (nvtx_.read(record) || gpu_.read(record)) return;
  if (record.kind == Kind::command) {
    std::string& command = writer_.process().command;
    while (!record.rest.empty()) (command += command.empty() ? "" : " ") += record.take_text();
  } else if (record.kind == Kind::environment) {
    const auto [name, value] = split(record.rest, '=');
    writer_.add_environment(name, value);
  } else if (record.kind == Kind::note) {
    const std::int64_t count = record.take<Count>().count;
    const auto [id, message] = split(record.rest, ' ');
    writer_.note(id, message, count);
  } else if (record.kind == Kind::clock) {
    ClockMap().add(record.take<ClockPoint>());  // Only to count a damaged one.
  } else {
    writer_.note("unknown_spool_records",
                 "records are of a kind that this version does not know: upgrade ampscope");
  }
}

/// Returns when the process was last seen.
Nanoseconds ProcessReader::send_ending() {
  const bool ends_are_lost = damage_.ends_are_lost;
  // The time whose records are lost must not look like a standstill.
  if (ends_are_lost) nvtx_.forget_open_ranges();
  Nanoseconds last_alive = std::max(timeline_.latest, ends_are_lost ? 0 : time_or_zero(header_.heartbeat));
  // A process that is stopped or frozen has no heartbeat, and stands still all the same.
  const bool is_frozen = snapshot_.alive_at > last_alive + 10 * kHeartbeatNs;
  if (is_frozen && !ends_are_lost && header_.stop_error == 0) last_alive = *snapshot_.alive_at;
  if (last_alive > 0) writer_.process().last_alive = last_alive;
  nvtx_.send_open_ranges(last_alive);
  // A process that is followed keeps them once its spool has been removed.
  if (auto words = read_last_words(writer_.process().source, host_of(header_), header_.pid); !words.empty())
    last_words_ = std::move(words);
  for (const Record& record : last_words_) writer_.add(record);

  if (header_.stop_error != 0) {
    writer_.note("recording_stopped", std::string("processes stopped recording before they ended (") +
                                          std::strerror(static_cast<int>(header_.stop_error)) +
                                          "), so their later steps are missing");
  }
  if (header_.dropped_detail > 0) {
    writer_.note(
        "detail_dropped",
        "ranges, kernels and calls were dropped once the spool passed --max-size, so later steps have "
        "no split of their time; raise it, or record fewer steps with --steps",
        header_.dropped_detail);
    const Nanoseconds since = time_or_zero(header_.dropping_since);
    mark(kDetailDropped, std::min(since, gpu_.first_dropped_launch().value_or(since)));
  }
  if (header_.gpu_unflushed_since != 0) {
    writer_.note("gpu_records_unflushed",
                 "processes are running or were killed, so CUPTI had not handed over their last kernels");
    // Unlike gpu_capture_stop, this holds even if a window opens later.
    mark(kDetailDropped,
         std::max(gpu_.complete_until().value_or(0), time_or_zero(header_.gpu_unflushed_since)));
  }
  return last_alive;
}

Nanoseconds ProcessReader::time_or_zero(std::int64_t time) const {
  return is_possible_time(time) ? timeline_.clock(time) : 0;
}

void ProcessReader::mark(std::string_view text, Nanoseconds time) {
  add_nvtx_event(writer_, {.domain = kAnnotationDomain, .text = text, .thread = header_.pid, .start = time});
}

}  // namespace ampscope::spool
