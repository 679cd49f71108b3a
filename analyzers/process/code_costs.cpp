#include "analyzers/process/code_costs.hpp"

#include <algorithm>
#include <set>

#include "analyzers/base/statistics.hpp"
#include "analyzers/process/gpu_efficiency.hpp"

namespace ampscope {
namespace {

/// The part of its weight that falls in the window.
Nanoseconds weight_in(const CodeStretch& stretch, Interval window) {
  return scaled_by(stretch.weight, share(stretch.time.clipped_to(window).length(), stretch.time.length()));
}

IntervalSet gaps_for_want_of_a_launch(const GpuRecords& gpu, int device, const IntervalSet& idle) {
  IntervalSet gaps;
  for (const Interval gap : idle.parts()) {
    const auto later =
        std::ranges::lower_bound(gpu.work, gap.end, {}, [](const GpuWork& each) { return each.time.start; });
    const auto next = std::ranges::find(later, gpu.work.end(), device, &GpuWork::device);
    if (next == gpu.work.end() || is_launched_late(*next, gap)) gaps.append(gap);
  }
  return gaps;
}

IdleCause cause_at(const ProcessTrace& trace, const Lane& lane, Interval gap, Nanoseconds moment) {
  if (trace.paused.holds(moment)) return IdleCause::pauses;
  if (trace.phase(Phase::data).holds(moment)) return IdleCause::input;
  if (!lane.device) return IdleCause::other;
  return follows_synchronisation(trace, gap) ? IdleCause::synchronisation : IdleCause::launch_bound;
}

void add_times(const ProcessTrace& trace, const Lane& lane, const Step& step, const IntervalSet& hosts_time,
               std::vector<StackTime>& times) {
  std::map<std::pair<StringId, IdleCause>, StackTime> sums;
  for (const Interval gap : hosts_time.parts()) {
    for (const CodeStretch& stretch : trace.code.touching(gap)) {
      if (stretch.weight == 0) continue;
      const IdleCause cause = cause_at(trace, lane, gap, std::max(gap.start, stretch.time.start));
      StackTime& sum =
          sums.try_emplace({stretch.stack, cause}, step.number, stretch.stack, cause).first->second;
      const Nanoseconds weight = weight_in(stretch, gap);
      sum.time += weight;
      // A sample that had to wait for a long call is sure of all but about one period.
      sum.variance += static_cast<float>(weight) * static_cast<float>(std::min(weight, trace.code.period()));
    }
  }
  for (const auto& [key, sum] : sums) times.push_back(sum);
}

/// "blocks.N.1" for "blocks.0.1" and "blocks.3.1". Empty if they differ in more than numbers.
std::string pattern_of(const std::set<std::string_view>& paths) {
  if (paths.empty()) return {};
  std::vector<std::string_view> rests(paths.begin(), paths.end());
  std::string pattern;
  while (std::ranges::any_of(rests, [](std::string_view rest) { return !rest.empty(); })) {
    std::set<std::string_view> parts;
    for (std::string_view& rest : rests) parts.insert(take_until(rest, '.'));
    const auto is_number = [](std::string_view part) { return parse_number<int>(part).has_value(); };
    if (parts.size() > 1 && !std::ranges::all_of(parts, is_number)) return {};
    (pattern += pattern.empty() ? "" : ".") += parts.size() > 1 ? "N" : *parts.begin();
  }
  return pattern;
}

/// Few of a step's waits hold a sample. But steps are alike, so the third wait of five is taken to be at the
/// same stack in every step that has five.
class SynchronisationSites {
 public:
  explicit SynchronisationSites(const ProcessTrace& trace) : trace_(trace) {}

  void add(const Step& step, const IntervalSet& idle) {
    std::vector<Burst> bursts = bursts_in(step);
    for (std::size_t index = 0; index < bursts.size(); ++index) {
      Burst& burst = bursts[index];
      burst.seen = &places_[{bursts.size(), index}];
      for (const CodeStretch& stretch : trace_.code.touching(burst.time))
        (*burst.seen)[stretch.stack] += weight_in(stretch, burst.time);
      burst.idle = idle_after(burst.time, idle);
      bursts_.emplace(burst.time.start, burst);
    }
  }

  std::vector<CallSite> sites(const std::function<StringId(std::string_view)>& shared_id) && {
    find_modules();
    std::map<StringId, std::set<std::string_view>> modules;
    std::map<std::pair<std::int64_t, StringId>, CallSite> sums;
    for (const auto& [start, burst] : bursts_) {
      const TimeByStack& seen = *burst.seen;
      if (seen.empty()) continue;
      const StringId stack =
          std::ranges::max_element(seen, {}, [](const auto& each) { return each.second; })->first;
      if (burst.module) modules[stack].insert(trace_.strings[burst.module->name]);
      CallSite& sum = sums.try_emplace({burst.step, stack}, burst.step, stack).first->second;
      sum.calls += burst.calls;
      sum.time += burst.idle;
    }
    std::map<StringId, StringId> patterns;
    for (const auto& [stack, paths] : modules) patterns[stack] = shared_id(pattern_of(paths));
    std::vector<CallSite> sites;
    sites.reserve(sums.size());
    for (auto& [key, sum] : sums) sites.emplace_back(sum).module = patterns[sum.stack];
    return sites;
  }

 private:
  /// Calls this close together are one wait: the first empties the queue, and the others return at once.
  static constexpr Nanoseconds kBurstGap = 200'000;

  using TimeByStack = std::map<StringId, Nanoseconds>;
  struct Burst {
    Interval time;
    std::int64_t step = 0;
    std::int64_t calls = 0;
    Nanoseconds idle = 0;
    TimeByStack* seen = nullptr;        ///< In this wait, and in those at the same place of other steps.
    std::optional<ModuleRange> module;  ///< The innermost, on a step that times modules.
  };

  /// The gaps that begin in the wait, as the lane counts them.
  Nanoseconds idle_after(Interval wait, const IntervalSet& idle) const {
    Nanoseconds time = 0;
    for (auto gap = std::ranges::lower_bound(idle.parts(), wait.start, {}, &Interval::start);
         gap != idle.parts().end() && gap->start < wait.end + kBurstGap; ++gap) {
      if (follows_synchronisation(trace_, *gap))
        time += IntervalSet({*gap}).without(trace_.paused).without(trace_.phase(Phase::data)).length();
    }
    return time;
  }

  std::vector<Burst> bursts_in(const Step& step) const {
    std::vector<Burst> bursts;
    const IntervalSet calls = trace_.synchronising.within(step.host);
    for (const Interval call : calls.parts()) {
      if (bursts.empty() || call.start > bursts.back().time.end + kBurstGap)
        bursts.push_back({call, step.number});
      bursts.back().time.end = call.end;
      ++bursts.back().calls;
    }
    return bursts;
  }

  void find_modules() {
    if (bursts_.empty() || trace_.modules.source() != ModuleSource::hook) return;
    for (const ModuleRange& range : trace_.modules.all()) {
      if (range.kind != ModuleRange::Kind::marked) continue;
      for (auto burst = bursts_.lower_bound(range.time.start);
           burst != bursts_.end() && burst->first < range.time.end; ++burst) {
        std::optional<ModuleRange>& module = burst->second.module;
        if (!module || range.time.length() < module->time.length()) module = range;
      }
    }
  }

  const ProcessTrace& trace_;
  /// By the number of waits in the step, and the index among them.
  std::map<std::pair<std::size_t, std::size_t>, TimeByStack> places_;
  std::map<Nanoseconds, Burst> bursts_;
};

/// `since` holds the time from the launch of the collective before to that of this one.
StringId caller_of(const CodeTimeline& code, Interval since) {
  const bool is_traced = code.period() == 0;
  StringId caller = kNoString;
  for (const CodeStretch& stretch : code.touching({is_traced ? since.end : since.start, since.end + 1})) {
    if (is_traced || stretch.weight == 0) caller = stretch.stack;
  }
  return caller;
}

template <typename Row>
std::vector<Row> with_shared_stacks(std::vector<Row> rows, const CodeTimeline& code,
                                    const std::function<StringId(std::string_view)>& shared_id) {
  for (Row& row : rows) row.stack = shared_id(code.text_of(row.stack));
  return rows;
}

}  // namespace

CodeProfile measure_code(const ProcessTrace& trace, const std::vector<Step>& steps,
                         const LaneMeasures& measures,
                         const std::function<StringId(std::string_view)>& shared_id) {
  const Lane* lane = main_lane_of(measures.lanes);
  if (trace.code.empty() || lane == nullptr) return {};
  std::vector<StackTime> times;
  SynchronisationSites synchronisations(trace);
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    if (!lane->steps[index]) continue;
    IntervalSet hosts_time = measures.hosts_time_in(step.time);
    if (lane->device) hosts_time = gaps_for_want_of_a_launch(trace.gpu, *lane->device, hosts_time);
    add_times(trace, *lane, step, hosts_time, times);
    if (lane->device) synchronisations.add(step, hosts_time);
  }
  std::vector<CallSite> waits = std::move(synchronisations).sites(shared_id);
  return {.has_stacks = true,
          .times = with_shared_stacks(std::move(times), trace.code, shared_id),
          .synchronisations = with_shared_stacks(std::move(waits), trace.code, shared_id)};
}

std::vector<CallSite> collective_sites(const CodeTimeline& code, const std::vector<Step>& steps,
                                       const PackedList<Collective>& collectives,
                                       const std::function<StringId(std::string_view)>& shared_id) {
  std::map<std::pair<std::int64_t, StringId>, CallSite> sums;
  Nanoseconds before = kBeforeTheTrace;
  for (const Collective& each : collectives) {
    const Interval since{std::exchange(before, each.launch), each.launch};
    if (each.purpose != Purpose::other || !each.measured() || !each.step) continue;
    const StringId caller = caller_of(code, since);
    if (caller == kNoString) continue;
    const std::int64_t step = steps[each.step->get()].number;
    CallSite& sum = sums.try_emplace({step, caller}, step, caller).first->second;
    ++sum.calls;
    sum.time += (each.time.length() - each.hidden) / each.sharing;
  }
  std::vector<CallSite> sites;
  sites.reserve(sums.size());
  for (const auto& [key, sum] : sums) sites.push_back(sum);
  return with_shared_stacks(std::move(sites), code, shared_id);
}

}  // namespace ampscope
