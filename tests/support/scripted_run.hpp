// Runs with known answers, written record by record.
#pragma once

#include <algorithm>
#include <deque>
#include <string>

#include "analyzers/cross_rank/collector.hpp"
#include "analyzers/diagnosis/report.hpp"
#include "reports/wording/findings.hpp"
#include "tracer/records/nvtx_events.hpp"

namespace ampscope::testing {

inline constexpr Nanoseconds kMs = 1'000'000;

/// Times count from `origin`, which stands for the rank's own clock.
class ScriptedRank : public ProcessWriter {
 public:
  using ProcessWriter::ProcessWriter;

  Nanoseconds origin = 1000 * kMs;

  void annotate(const std::string& text, Nanoseconds start, Nanoseconds end, bool open = false) {
    add_nvtx_event(*this, {kAnnotationDomain, text, 1, origin + start, origin + end, open});
  }
  void mark(const std::string& text, Nanoseconds time = 0) {
    add_nvtx_event(*this, {kAnnotationDomain, text, 1, origin + time});
  }
  void step(int number, Nanoseconds start, Nanoseconds end) {
    annotate("step n=" + std::to_string(number), start, end);
  }

  void allreduce(int sequence, std::int64_t bytes, Nanoseconds start, Nanoseconds end,
                 const std::string& more = "", bool open = false) {
    annotate("collective op=allreduce dtype=fp32 group=world ranks=" + std::to_string(*process().world_size) +
                 " seq=" + std::to_string(sequence) + " bytes=" + std::to_string(bytes) + " " + more,
             start, end, open);
  }

  void kernel(const std::string& name, Nanoseconds launch, Nanoseconds start, Nanoseconds end,
              int stream = 7) {
    add(ApiCall{origin + launch, origin + launch + 1, 1, intern("cudaLaunchKernel"), ++correlation_});
    add(Kernel{origin + start, origin + end, 0, stream, intern(name), correlation_, {}, 100});
  }

 private:
  CorrelationId correlation_ = 0;
};

inline Process scripted_process(int rank, int ranks) {
  return {.source = "script",
          .format = "recording",
          .shows = {.liveness = true},
          .pid = rank,
          .rank = rank,
          .rank_source = RankSource::annotation,
          .world_size = ranks};
}

class ScriptedRun {
 public:
  explicit ScriptedRun(int ranks) {
    for (int rank = 0; rank < ranks; ++rank) ranks_.emplace_back(collector_, scripted_process(rank, ranks));
  }

  ScriptedRank& operator[](int rank) { return ranks_[static_cast<std::size_t>(rank)]; }

  Report report(const std::vector<BandwidthRow>& baseline = {}) {
    for (ScriptedRank& rank : ranks_) rank.finish();
    return analyze(collector_.take_run(), baseline);
  }

 private:
  Collector collector_;
  std::deque<ScriptedRank> ranks_;
};

/// For a loop of the user's own, with DDP.
inline reports::Wording worded(const Finding& finding) {
  return reports::word(finding, {.framework = Framework::none, .reduction = Reduction::ddp});
}

inline std::int64_t count_of(const Report& report, NoteId note) {
  const auto found = report.run.notes.by_id().find(note.entry().id);
  return found == report.run.notes.by_id().end() ? 0 : found->second.count;
}

/// A finding's id, rank and phase, as JSON gives them.
inline auto gist(const Finding& finding) {
  return std::tuple(name_of(finding.id), finding.rank ? std::optional(finding.rank->value) : std::nullopt,
                    finding.phase ? name_of(*finding.phase) : "");
}

inline const Finding* finding(const Report& report, std::string_view id) {
  const auto found = std::ranges::find(report.findings, from_name<FindingId>(id).value(), &Finding::id);
  return found == report.findings.end() ? nullptr : &*found;
}

}  // namespace ampscope::testing
