#include <map>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {

std::vector<FailedBenchmark> failed_benchmarks(const Run& run) {
  std::map<FailureKind, FailedBenchmark> by_kind;
  for (const Rank& rank : run.ranks) {
    for (const Log& log : rank.logs) {
      for (const LoggedFailure& failure : log.failures) {
        if (failure.kind < FailureKind::wrong_values) continue;
        std::int64_t& runs = by_kind.try_emplace(failure.kind, FailedBenchmark{failure, log.process.source})
                                 .first->second.runs;
        runs = saturating_add(runs, failure.kind == FailureKind::ran_alone ? failure.count : 1);
      }
    }
  }
  std::vector<FailedBenchmark> failed;
  failed.reserve(by_kind.size());
  for (auto& [kind, each] : by_kind) failed.push_back(std::move(each));
  return failed;
}

Findings find_failed_benchmarks(const Figures& figures) {
  Findings findings;
  for (FailedBenchmark& failed : failed_benchmarks(figures.run)) {
    // These two spoil the measurement, and do not show that anything is broken.
    const bool is_mild =
        failed.first.kind == FailureKind::ran_alone || failed.first.kind == FailureKind::unfinished;
    findings.push_back({.id = FindingId::benchmark_failed,
                        .severity = is_mild ? Severity::warning : Severity::critical,
                        .details = std::move(failed)});
  }
  return findings;
}

}  // namespace ampscope
