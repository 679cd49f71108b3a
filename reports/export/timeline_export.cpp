#include "reports/export/timeline_export.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>

#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

enum class TrackKind { steps, collectives, stream, thread };

struct Track {
  TrackKind kind = TrackKind::thread;
  std::int32_t device = 0;
  std::int64_t id = 0;

  auto operator<=>(const Track&) const = default;
};

struct Slice {
  Interval time;
  StringId name = kNoString;
  std::optional<CopyKind> copy;
  CorrelationId correlation = 0;
};

/// A viewer drops a slice that overlaps another without nesting in it, so a track has as many rows as it
/// needs.
class Rows {
 public:
  /// Takes slices by start, and the longer first.
  std::size_t place(Interval time, bool may_nest) {
    for (std::size_t row = 0;; ++row) {
      if (row == open_ends_.size()) open_ends_.emplace_back();
      std::vector<Nanoseconds>& ends = open_ends_[row];
      while (!ends.empty() && ends.back() <= time.start) ends.pop_back();
      constexpr std::size_t kMostRows = 64;
      if (ends.empty() || (may_nest && time.end <= ends.back()) || row == kMostRows) {
        ends.push_back(time.end);
        return row;
      }
    }
  }

 private:
  std::vector<std::vector<Nanoseconds>> open_ends_;
};

}  // namespace

class TimelineExport::ProcessTracks : public ProcessSink {
 public:
  ProcessTracks(TimelineExport& owner, const StringPool& strings)
      : owner_(owner), json_(owner.json_), strings_(strings) {}

  void add(const Record& record) override {
    if (const auto* range = std::get_if<Range>(&record))
      keep({.id = range->thread}, {{range->start, range->end}, range->name});
    if (const auto* mark = std::get_if<Mark>(&record))
      keep({.id = mark->thread}, {{mark->time, mark->time}, mark->name});
    if (const auto* call = std::get_if<ApiCall>(&record))
      keep({.id = call->thread}, {{call->start, call->end}, call->name, {}, call->correlation});
    if (const auto* kernel = std::get_if<Kernel>(&record)) {
      keep({TrackKind::stream, kernel->device, kernel->stream},
           {{kernel->start, kernel->end}, kernel->name, {}, kernel->correlation});
    }
    if (const auto* copy = std::get_if<Copy>(&record)) {
      keep({TrackKind::stream, copy->device, copy->stream},
           {{copy->start, copy->end}, kNoString, copy->kind, copy->correlation});
    }
    if (const auto* thread = std::get_if<ThreadName>(&record)) thread_names_[thread->thread] = thread->name;
  }

  void finish(const Process& process) override {
    const auto rank = owner_.ranks_.find({process.source, process.host, process.pid});
    if (rank == owner_.ranks_.end()) return;
    rank_ = rank->second;
    const std::scoped_lock lock(owner_.mutex_);
    describe("process_name", 0,
             {{"name", fmt::format("rank {}{}", rank_->number.value,
                                   process.host.empty() ? "" : " on " + process.host)}});
    describe("process_sort_index", 0, {{"sort_index", rank_->number.value}});
    write_steps();
    write_collectives();
    for (auto& [track, slices] : slices_) write_track(track, slices);
  }

 private:
  void keep(Track track, Slice slice) { slices_[track].push_back(slice); }

  void event(const char* phase, std::string_view name, std::int64_t row, const Fields& more,
             const Fields& arguments = {}) {
    json_.object({}, [&] {
      // Viewers give process 0 a meaning of its own.
      json_.fields({{"ph", phase},
                    {"name", name.empty() ? "(no name)" : name},
                    {"pid", rank_->number.value + 1},
                    {"tid", row}});
      json_.fields(more);
      if (!arguments.empty()) json_.row("args", arguments);
    });
  }

  void describe(std::string_view what, std::int64_t row, const Fields& arguments) {
    event("M", what, row, {}, arguments);
  }

  /// In microseconds since the run began, on the first rank's clock. A double holds that exactly for days.
  Nanoseconds since_origin(Nanoseconds time) const { return rank_->clock.aligned(time) - owner_.origin_; }
  double moment(Nanoseconds time) const { return static_cast<double>(since_origin(time)) / 1000; }

  std::string name_of_track(Track track) {
    if (track.kind == TrackKind::steps) return "steps";
    if (track.kind == TrackKind::collectives) return "collectives";
    if (track.kind == TrackKind::stream) return fmt::format("GPU {} stream {}", track.device, track.id);
    return thread_names_.contains(track.id) ? thread_names_[track.id] : fmt::format("thread {}", track.id);
  }

  std::int64_t slice(Track track, Interval time, std::string_view name, const Fields& arguments = {}) {
    const std::size_t row = rows_[track].place(time, track.kind == TrackKind::thread);
    // Thread ids must differ between processes too.
    constexpr std::int64_t kRowsPerRank = 10'000;
    const auto [entry, is_new] =
        row_ids_.try_emplace({track, row}, (rank_->number.value + 1) * kRowsPerRank + std::ssize(row_ids_));
    if (is_new) {
      describe("thread_name", entry->second, {{"name", name_of_track(track)}});
      describe("thread_sort_index", entry->second, {{"sort_index", entry->second}});
    }
    const double duration = static_cast<double>(since_origin(time.end) - since_origin(time.start)) / 1000;
    event("X", name, entry->second, {{"ts", moment(time.start)}, {"dur", duration}}, arguments);
    return entry->second;
  }

  void write_steps() {
    for (const Step& step : rank_->steps) {
      const std::string suffix = step.outcome == Outcome::skipped ? " (skipped)"
                                 : step.replays > 0               ? " (replayed)"
                                                                  : "";
      slice({TrackKind::steps}, step.time, fmt::format("step {}{}", step.number, suffix),
            {{"outcome", step.outcome}, {"replays", step.replays}, {"loss", step.loss}});
      if (step.loss_scale)
        event("C", "loss", 0, {{"ts", moment(step.time.start)}}, {{"scale", step.loss_scale}});
    }
  }

  void write_collectives() {
    std::vector<std::pair<Nanoseconds, std::size_t>> by_start;
    for (std::size_t index = 0; index < rank_->collectives.size(); ++index) {
      if (const Collective each = rank_->collectives[index]; each.timed)
        by_start.emplace_back(each.time.start, index);
    }
    std::ranges::sort(by_start);
    const Run& run = owner_.run_;
    for (const auto& [start, index] : by_start) {
      const Collective each = rank_->collectives[index];
      slice({TrackKind::collectives}, each.time,
            fmt::format("{}{}", name_of(each.op), each.bytes ? " " + bytes_text(*each.bytes) : ""),
            {{"bytes", each.bytes},
             {"dtype", run.text(each.dtype)},
             {"group", run.text(each.group)},
             {"sequence", each.sequence},
             {"bucket", each.bucket},
             {"wait_ns", run.wait_in(each)}});
    }
  }

  /// Streams come before threads, so that only a call that launched something starts an arrow.
  void write_track(Track track, std::deque<Slice>& slices) {
    std::erase_if(slices, [this](const Slice& each) {
      return each.time.end < each.time.start || each.time.start < rank_->span->start ||
             each.time.end > rank_->span->end;
    });
    std::ranges::sort(slices, {},
                      [](const Slice& each) { return std::pair(each.time.start, -each.time.end); });
    for (const Slice& each : slices) {
      const std::int64_t row = slice(track, each.time, each.copy ? name_of(*each.copy) : strings_[each.name]);
      if (each.correlation == 0) continue;
      if (track.kind == TrackKind::stream) {
        if (!flow_ids_.try_emplace(each.correlation, ++owner_.flows_).second) continue;
        event("f", "launch", row,
              {{"ts", moment(each.time.start)}, {"cat", "launch"}, {"id", owner_.flows_}, {"bp", "e"}});
      } else if (const auto flow = flow_ids_.extract(each.correlation)) {
        event("s", "launch", row,
              {{"ts", moment(each.time.start)}, {"cat", "launch"}, {"id", flow.mapped()}});
      }
    }
  }

  TimelineExport& owner_;
  JsonWriter& json_;
  const StringPool& strings_;
  const Rank* rank_ = nullptr;
  std::map<Track, std::deque<Slice>> slices_;
  std::map<ThreadId, std::string> thread_names_;
  std::map<Track, Rows> rows_;
  std::map<std::pair<Track, std::size_t>, std::int64_t> row_ids_;
  std::unordered_map<CorrelationId, std::int64_t> flow_ids_;
};

TimelineExport::TimelineExport(JsonWriter& json, const Run& run) : json_(json), run_(run) {
  std::optional<Nanoseconds> earliest;
  for (const Rank& rank : run.traced_ranks()) {
    if (!rank.span) continue;
    ranks_.try_emplace({rank.traced->source, rank.traced->host, rank.traced->pid}, &rank);
    const Nanoseconds start = rank.clock.aligned(rank.span->start);
    earliest = std::min(earliest.value_or(start), start);
  }
  origin_ = earliest.value_or(0);
}

std::unique_ptr<ProcessSink> TimelineExport::begin_process(const StringPool& strings) {
  return std::make_unique<ProcessTracks>(*this, strings);
}

void TimelineExport::write(std::ostream& out, const Run& run, const std::function<void(Sink&)>& read) {
  JsonWriter json(out);
  json.object({}, [&] {
    json.fields({{"displayTimeUnit", "ns"}, {"ampscopeExport", kSchemaVersion}});
    json.array("traceEvents", [&] {
      TimelineExport sink(json, run);
      read(sink);
    });
  });
}

}  // namespace ampscope::reports
