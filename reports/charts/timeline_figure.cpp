#include <fmt/format.h>

#include <algorithm>

#include "reports/charts/figures.hpp"
#include "reports/formats/json_writer.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

/// As figures.js numbers them.
enum class Kind { phase, compute, copy, transfer, wait, critical };

constexpr std::size_t kMostRanks = 256;
constexpr std::size_t kMostNames = 3000;

/// Where the ranks are too many to draw, those that a finding names or that lead the critical path come
/// first.
std::vector<const Rank*> ranks_to_draw(const Report& report) {
  std::vector<const Rank*> ranks;
  for (const Rank& rank : report.run.ranks) {
    if (!rank.steps.empty()) ranks.push_back(&rank);
  }
  if (ranks.size() <= kMostRanks) return ranks;
  const std::vector<PathEntry>& path = report.critical_path.entries;
  const auto longest = std::ranges::max_element(path, {}, &PathEntry::time);
  std::ranges::stable_partition(ranks, [&](const Rank* rank) {
    return std::ranges::count(report.findings, rank->number, &Finding::rank) > 0 ||
           (longest != path.end() && longest->rank == rank->number);
  });
  ranks.resize(kMostRanks);
  return ranks;
}

class TimelineWriter {
 public:
  TimelineWriter(JsonWriter& json, const Report& report)
      : json_(json), report_(report), ranks_(ranks_to_draw(report)) {}

  void write() {
    json_.value("type", "timeline");
    json_.array("steps", [&] {
      for (const std::int64_t step : timeline_steps(report_.summary))
        json_.object({}, [&] { write_step(step); });
    });
    json_.array("names", [&] {
      for (StringId id = 0; id < names_.size(); ++id)
        json_.value({}, id == kNoString ? "other work" : names_[id]);
    });
  }

 private:
  void write_step(std::int64_t number) {
    std::optional<Interval> whole;
    for (const Rank* rank : ranks_) {
      const Step* step = rank->find_step(number);
      if (step == nullptr) continue;
      const Interval own{rank->clock.aligned(step->time.start), rank->clock.aligned(step->time.end)};
      whole = whole ? Interval{std::min(whole->start, own.start), std::max(whole->end, own.end)} : own;
    }
    origin_ = whole.value_or(Interval{}).start;
    json_.fields({{"name", fmt::format("{} step ({})",
                                       number == report_.summary.typical_step ? "typical" : "worst", number)},
                  {"length", std::max<Nanoseconds>(1000, whole.value_or(Interval{}).length())}});
    path_.clear();
    if (report_.forecast)
      path_ = critical_stretches(report_.run, report_.layout, report_.forecast->predictor.workload(), number);
    json_.array("ranks", [&] {
      for (const Rank* rank : ranks_) {
        json_.object({}, [&] {
          json_.value("rank", rank->number);
          json_.array("segments", [&] { write_segments(*rank, number); });
        });
      }
    });
  }

  void write_segments(const Rank& rank, std::int64_t number) {
    const Step* step = rank.find_step(number);
    if (step == nullptr) return;
    for (const Segment& each : rank.timeline) {
      const Kind kind = each.activity == Activity::phase  ? Kind::phase
                        : each.activity == Activity::copy ? Kind::copy
                                                          : Kind::compute;
      if (each.step == number)
        segment(rank, kind, each.time, each.name.empty() ? "copy" : short_kernel_name(each.name));
    }
    std::vector<Collective> during;
    for (const Collective& each : rank.collectives) {
      if (each.timed && each.time.start < step->time.end && each.time.end > step->time.start)
        during.push_back(each);
    }
    // The longest are kept, and are drawn first so that they cover no other.
    std::ranges::stable_sort(during, std::greater(),
                             [](const Collective& each) { return each.time.length(); });
    during.resize(std::min(during.size(), timeline_segments(ranks_.size())));
    for (const Collective& each : during) {
      const std::string name =
          fmt::format("{}{}", name_of(each.op), each.bytes ? " " + bytes_text(*each.bytes) : "");
      const Nanoseconds arrival = each.time.start + report_.run.wait_in(each).value_or(0);
      segment(rank, Kind::wait, {each.time.start, arrival}, name);
      segment(rank, Kind::transfer, {arrival, each.time.end}, name);
    }
    write_path(rank);
  }

  /// Stretches that follow each other on one rank make one mark.
  void write_path(const Rank& rank) {
    std::vector<Interval> own;
    for (const PathStretch& each : path_) {
      if (each.rank == rank.number && each.time.length() > 0) own.push_back(each.time);
    }
    std::vector<Interval> marks = IntervalSet(std::move(own)).parts();
    std::ranges::stable_sort(marks, std::greater(), &Interval::length);
    marks.resize(std::min(marks.size(), timeline_segments(ranks_.size())));
    for (const Interval mark : marks)
      aligned_segment(Kind::critical, mark, "On the critical path: this sets the length of the step");
  }

  void segment(const Rank& rank, Kind kind, Interval time, std::string_view name) {
    const Nanoseconds start = rank.clock.aligned(time.start);
    aligned_segment(kind, {start, start + time.length()}, name);
  }

  void aligned_segment(Kind kind, Interval time, std::string_view name) {
    if (time.length() <= 0) return;
    const StringId id = names_.size() < kMostNames ? names_.intern(name) : kNoString;
    json_.values(
        {}, std::array<std::int64_t, 4>{static_cast<int>(kind), time.start - origin_, time.length(), id});
  }

  JsonWriter& json_;
  const Report& report_;
  std::vector<const Rank*> ranks_;
  StringPool names_;
  std::vector<PathStretch> path_;  ///< Of the step that is being written.
  Nanoseconds origin_ = 0;
};

}  // namespace

std::vector<std::int64_t> timeline_steps(const StepSummary& summary) {
  if (!summary.typical_step) return {};
  if (summary.worst_step == summary.typical_step) return {*summary.typical_step};
  return {*summary.typical_step, *summary.worst_step};
}

std::size_t timeline_segments(std::size_t ranks) {
  // Two steps of five kinds of segment, at 28 bytes each, then take under 2 MB.
  constexpr std::size_t kSegmentsOfAKind = 7'000;
  return kSegmentsOfAKind / std::clamp<std::size_t>(ranks, 2, kMostRanks);
}

std::optional<Figure> timeline_figure(const Report& report) {
  if (std::ranges::all_of(report.run.ranks, [](const Rank& rank) { return rank.timeline.empty(); }))
    return std::nullopt;
  const std::size_t ranks = report.run.traced_ranks().size();
  return Figure{
      fmt::format("One step on a common clock{}. Double-click or Ctrl+scroll to zoom, and drag to move.",
                  ranks > kMostRanks ? fmt::format(", for {} of the {} ranks", kMostRanks, ranks) : ""),
      [&report](JsonWriter& json) { TimelineWriter(json, report).write(); }};
}

}  // namespace ampscope::reports
