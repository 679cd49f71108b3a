#include "analyzers/process/work_sample.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>
#include <utility>

#include "analyzers/process/module_times.hpp"

namespace ampscope {
namespace {

/// Of all ranks together, unless that leaves too few steps.
constexpr std::size_t kMostPieces = 400'000;

/// Strides are powers of 3, which do not fall into step with what a job does every other step, or every
/// tenth. A longer stride's steps are among a shorter one's, so ranks that choose differently still share
/// some.
std::vector<std::size_t> even_sample(const std::vector<Step>& steps, std::size_t most) {
  std::vector<std::size_t> chosen;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    if (steps[index].has_detail) chosen.push_back(index);
  }
  for (std::int64_t stride = 3; chosen.size() > most; stride *= 3) {
    std::vector<std::size_t> fewer = chosen;
    std::erase_if(fewer, [&](std::size_t index) { return steps[index].number % stride != stride / 2; });
    constexpr std::int64_t kLongestStride = std::int64_t{1} << 40;
    if (fewer.size() < most / 3 || stride > kLongestStride) break;
    chosen = std::move(fewer);
  }
  if (chosen.size() > most) chosen.erase(chosen.begin(), chosen.end() - static_cast<std::ptrdiff_t>(most));
  return chosen;
}

std::set<std::size_t> steps_with_marked_modules(const ProcessTrace& trace, const std::vector<Step>& steps) {
  constexpr std::size_t kMost = 8;
  std::set<std::size_t> found;
  if (trace.modules.source() != ModuleSource::hook) return found;
  for (const ModuleRange& range : trace.modules.all()) {
    if (range.kind != ModuleRange::Kind::marked) continue;
    const auto step = step_launching(steps, range.time.start);
    if (step && (steps[step->get()].number != 0 || steps.size() == 1)) found.insert(step->get());
    if (found.size() > kMost) found.erase(std::prev(found.end()));
  }
  return found;
}

/// A GPU's work from first to last, as if it were one step.
std::optional<Step> whole_trace(const ProcessTrace& trace, const Lane& lane) {
  if (trace.gpu.work.size() > 4 * kMostPieces || !trace.uncaptured.empty()) return std::nullopt;
  std::optional<Interval> time;
  for (const GpuWork& work : trace.gpu.work) {
    if (work.device == lane.device) time = spanning(time, work.time);
  }
  return time ? std::optional(Step{.time = *time, .host = {kBeforeTheTrace, kPossibleTimes.end}})
              : std::nullopt;
}

class PieceFinder {
 public:
  PieceFinder(const ProcessTrace& trace, const std::vector<Step>& steps,
              const std::function<StringId(std::string_view)>& id_of)
      : trace_(trace),
        steps_(steps),
        id_of_(id_of),
        turns_(find_module_turns(trace, steps, id_of)),
        pieces_(steps.size()) {}

  std::vector<std::vector<WorkPiece>> on_gpu(int device) && {
    std::size_t step = 0;
    Nanoseconds busy_until = kBeforeTheTrace;
    for (const GpuWork& work : trace_.gpu.work) {
      if (work.device != device || work.activity == Activity::comm) continue;
      const Nanoseconds idle_from = std::exchange(busy_until, std::max(busy_until, work.time.end));
      while (step < steps_.size() && steps_[step].time.end <= idle_from) ++step;
      for (std::size_t each = step; each < steps_.size() && steps_[each].time.start < work.time.end; ++each) {
        add_wait_for_host(each, {idle_from, work.time.start}, work);
        WorkPiece piece = launched_at(each, work.launch);
        piece.time = work.time;
        piece.kind = work.activity == Activity::copy ? WorkKind::copy : WorkKind::compute;
        piece.kernel = shared(work.name);
        add(each, piece);
      }
    }
    return std::move(pieces_);
  }

  std::vector<std::vector<WorkPiece>> on_cpu(const LaneMeasures& measures) && {
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      const Interval time = steps_[step].time;
      const IntervalSet compute = measures.compute_in({}, time);
      std::vector<Nanoseconds> cuts{time.start, time.end};
      const auto cut_at = [&cuts](const IntervalSet& set) {
        for (const Interval part : set.parts()) cuts.insert(cuts.end(), {part.start, part.end});
      };
      cut_at(compute);
      for (const IntervalSet& phase : trace_.phases) cut_at(phase.within(time));
      for (const ModuleTurn& turn : turns_[step]) cuts.push_back(turn.start);
      std::ranges::sort(cuts);
      for (std::size_t index = 1; index < cuts.size(); ++index) {
        WorkPiece piece = launched_at(step, cuts[index - 1]);
        piece.time = {cuts[index - 1], cuts[index]};
        piece.kind = compute.holds(piece.time.start) ? WorkKind::compute : WorkKind::host;
        add(step, piece);
      }
    }
    return std::move(pieces_);
  }

 private:
  WorkPiece launched_at(std::size_t step, Nanoseconds moment) const {
    const auto* phase =
        std::ranges::find_if(trace_.phases, [moment](const IntervalSet& set) { return set.holds(moment); });
    WorkPiece piece{.phase = phase == trace_.phases.end()
                                 ? Phase::outside
                                 : static_cast<Phase>(phase - trace_.phases.begin())};
    const auto after = std::ranges::upper_bound(turns_[step], moment, {}, &ModuleTurn::start);
    if (after == turns_[step].begin() || piece.phase == Phase::data || piece.phase == Phase::optimizer)
      return piece;
    piece.module = std::prev(after)->path;
    if (std::prev(after)->backward) piece.phase = Phase::backward;
    return piece;
  }

  void add_wait_for_host(std::size_t step, Interval gap, const GpuWork& next) {
    // A launch takes some microseconds to reach an idle GPU.
    constexpr Nanoseconds kLaunchLatency = 10'000;
    gap.end = std::min(gap.end, next.launch + kLaunchLatency);
    if (trace_.gpu.launches.empty() || gap.clipped_to(steps_[step].time).length() <= 0) return;
    const Interval around{gap.start - kLaunchLatency, gap.end};
    const bool waited = trace_.synchronising.touches(around) || !trace_.blocked.within(around).empty();
    WorkPiece piece = launched_at(step, std::midpoint(std::max(gap.start, steps_[step].time.start), gap.end));
    piece.kind = waited ? WorkKind::synchronisation : WorkKind::host;
    const IntervalSet loading = trace_.phase(Phase::data).within(gap);
    if (!loading.empty()) piece = {gap, piece.kind, Phase::outside};
    for (const Interval part : loading.parts()) {
      piece.time = {std::exchange(gap.start, part.end), part.start};
      add(step, piece);
      add(step, {part, piece.kind, Phase::data});
    }
    piece.time = gap;
    add(step, piece);
  }

  void add(std::size_t step, WorkPiece piece) {
    piece.time = piece.time.clipped_to(steps_[step].time);
    if (piece.time.length() > 0) pieces_[step].push_back(piece);
  }

  StringId shared(StringId name) {
    const auto [known, is_new] = names_.try_emplace(name);
    if (is_new) known->second = id_of_(trace_.strings[name]);
    return known->second;
  }

  const ProcessTrace& trace_;
  const std::vector<Step>& steps_;
  const std::function<StringId(std::string_view)>& id_of_;
  std::vector<std::vector<ModuleTurn>> turns_;
  std::vector<std::vector<WorkPiece>> pieces_;
  std::unordered_map<StringId, StringId> names_;
};

}  // namespace

WorkSample sample_work(const ProcessTrace& trace, const std::vector<Step>& steps,
                       const LaneMeasures& measures, std::size_t collectives, int world_size,
                       std::span<const std::int64_t> also,
                       const std::function<StringId(std::string_view)>& id_of) {
  const Lane* lane = main_lane_of(measures.lanes);
  if (lane == nullptr) return {};
  WorkSample sample;
  std::vector<Step> chosen;
  if (steps.empty()) {
    const std::optional<Step> whole = whole_trace(trace, *lane);
    if (!whole) return {};
    chosen.push_back(*whole);
    sample.steps.push_back({.time = whole->time, .host = whole->host, .in_even_sample = true});
  } else {
    const auto with_detail = static_cast<std::size_t>(std::ranges::count_if(steps, &Step::has_detail));
    const std::size_t in_a_step =
        8 + (trace.gpu.work.size() + trace.operators.parts().size() + 2 * collectives) /
                std::max<std::size_t>(1, with_detail);
    const std::size_t affordable =
        kMostPieces / static_cast<std::size_t>(std::max(1, world_size)) / in_a_step;
    const std::vector<std::size_t> even = even_sample(steps, std::clamp<std::size_t>(affordable, 9, 128));
    std::set<std::size_t> indices = steps_with_marked_modules(trace, steps);
    indices.insert(even.begin(), even.end());
    for (const std::int64_t number : also) {
      const auto step = std::ranges::lower_bound(steps, number, {}, &Step::number);
      if (step != steps.end() && step->number == number)
        indices.insert(static_cast<std::size_t>(step - steps.begin()));
    }
    for (const std::size_t index : indices) {
      const Step& step = steps[index];
      if (step.cut_short || !lane->steps[index]) continue;
      chosen.push_back(step);
      sample.steps.push_back({step.number, step.time, step.host, std::ranges::binary_search(even, index)});
    }
  }

  PieceFinder finder(trace, chosen, id_of);
  const auto pieces =
      lane->device ? std::move(finder).on_gpu(*lane->device) : std::move(finder).on_cpu(measures);
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    StepWork& step = sample.steps[index];
    step.first_piece = sample.pieces.size();
    for (const WorkPiece& piece : pieces[index]) {
      sample.pieces.push_back(piece);
      step.has_modules = step.has_modules || piece.module != kNoString;
    }
    step.end_piece = sample.pieces.size();
  }
  return sample;
}

}  // namespace ampscope
