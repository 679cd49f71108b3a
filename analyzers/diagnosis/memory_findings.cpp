#include <algorithm>
#include <map>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/memory/shortage.hpp"

namespace ampscope {
namespace {

/// The finding of the failure tells of the growth that caused it.
bool ended_the_job(const JobEnd& end, MemoryPlace place) {
  if (place == MemoryPlace::gpu) return end.gpu_shortage && end.gpu_shortage->leak;
  return end.host_shortage && end.host_shortage->growth && end.host_shortage->growth->place == place;
}

}  // namespace

Findings find_memory_growth(const Figures& figures) {
  std::map<MemoryPlace, Finding> by_place;
  for (const Rank& rank : figures.run.ranks) {
    for (const MemoryGrowth& growth : steady_growth(rank, figures.run.job.on_gpu)) {
      if (ended_the_job(figures.endings.last, growth.place) ||
          ended_the_job(figures.endings.last, MemoryPlace::gpu))
        continue;
      Finding& finding =
          by_place.try_emplace(growth.place, Finding{.id = FindingId::memory_growth}).first->second;
      finding.ranks.push_back(rank.number);
      if (finding.rank && growth.bytes_per_step <= std::get<MemoryGrowth>(finding.details).bytes_per_step)
        continue;
      finding.rank = rank.number;
      finding.source = growth.kept.empty() ? std::nullopt : source_of(growth.kept.front());
      finding.details = growth;
    }
  }
  Findings findings;
  for (auto& [place, finding] : by_place) findings.push_back(std::move(finding));
  return findings;
}

}  // namespace ampscope
