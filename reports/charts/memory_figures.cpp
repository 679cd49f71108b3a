#include "reports/charts/memory_figures.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analyzers/memory/shortage.hpp"
#include "reports/wording/memory.hpp"

namespace ampscope::reports {
namespace {

/// The most that any rank has in each step.
class Highest {
 public:
  void add(std::int64_t step, std::optional<std::int64_t> bytes) {
    if (bytes) most_[step] = std::max(most_[step], *bytes);
  }

  Series series(const char* name, const char* tone, const char* shape = "line") const {
    Series line{name, tone, shape};
    for (const auto& [step, bytes] : most_)
      line.points.push_back({static_cast<double>(step), static_cast<double>(bytes)});
    return line;
  }

 private:
  std::map<std::int64_t, std::int64_t> most_;
};

}  // namespace

std::optional<Figure> memory_over_step(const TracedStep& step, bool has_parts) {
  const auto line = [&step](const char* name, const char* tone, auto bytes_of) {
    Series series{name, tone};
    for (const MemoryPoint& each : step.points) {
      series.points.push_back({static_cast<double>(each.order),
                               static_cast<double>(std::invoke(bytes_of, each)),
                               moment_text(each.phase, each.module)});
    }
    return series;
  };
  std::vector<Series> series{line("all tensors", "wait", &MemoryPoint::total)};
  if (has_parts) {
    series.insert(series.end(), {line("activations", "comm", &MemoryPoint::activations),
                                 line("parameters", "compute", &MemoryPoint::parameters),
                                 line("gradients", "copy", &MemoryPoint::gradients),
                                 line("optimizer state", "violet", &MemoryPoint::optimizer),
                                 line("other", "olive", &MemoryPoint::other)});
  }
  return plot(
      has_parts ? fmt::format("Memory over step {}", step.trace->step) : "Memory over the snapshot's history",
      {"allocations and frees", "count"}, {"memory", "bytes"}, std::move(series));
}

std::optional<Figure> memory_over_run(const Run& run) {
  Highest peak;
  Highest held;
  Highest failure;
  for (const Rank& rank : run.ranks) {
    for (std::size_t step = 0; step < rank.usage.size(); ++step) {
      peak.add(rank.steps[step].number, rank.usage[step].peak_memory);
      held.add(rank.steps[step].number, rank.usage[step].held_memory);
    }
    for (const FailedAllocation& each : rank.memory.failures) failure.add(each.step, each.allocated);
  }
  return plot("Memory of the rank that uses the most", {"step", "count"}, {"memory", "bytes"},
              {peak.series("peak", "comm"), held.series("at the end of the step", "compute"),
               failure.series("an allocation failed", "critical", "dots")});
}

std::optional<Figure> host_memory_over_run(const Run& run) {
  Highest process;
  Highest workers;
  Highest group;
  for (const Rank& rank : run.ranks) {
    for (const HostMemory& each : rank.memory.host) {
      // On a CPU, the other figure is of the process.
      if (run.job.on_gpu) process.add(each.step, each.resident);
      workers.add(each.step, each.workers_resident);
      group.add(each.step, each.group_used);
    }
  }
  return plot("CPU memory of the rank that uses the most", {"step", "count"}, {"memory", "bytes"},
              {process.series("the process", "compute"), workers.series("its workers", "copy"),
               group.series("its cgroup", "comm", "dashed")});
}

}  // namespace ampscope::reports
