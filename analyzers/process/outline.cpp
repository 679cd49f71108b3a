#include "analyzers/process/outline.hpp"

#include <algorithm>

#include "analyzers/process/steps.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {

template <>
struct Packing<Launch> {
  static constexpr std::size_t kColumns = 2;
  static void columns(auto& row, auto& column) {
    column(row.correlation);
    column(row.time);
  }
};

struct OutlinedWork {
  CorrelationId correlation = 0;
  Interval time;
  bool is_kernel = false;
};

template <>
struct Packing<OutlinedWork> {
  static constexpr std::size_t kColumns = 4;
  static void columns(auto& row, auto& column) {
    column(row.correlation);
    column(row.time.start);
    column(row.time.end, row.time.start);
    column(row.is_kernel);
  }
};

namespace {

constexpr std::int64_t kLowest = Numbers::kLowest;
constexpr std::int64_t kHighest = Numbers::kHighest;

class ProcessScout : public ProcessSink {
 public:
  ProcessScout(const StringPool& strings, const Classifier& classifier, const StepWindow& window,
               Outline& outline)
      : classifier_(classifier), window_(window), trace_{.strings = strings}, outline_(outline) {}

  void add(const Record& record) override {
    if (const auto* range = std::get_if<Range>(&record)) take(*range);
    if (const auto* call = std::get_if<ApiCall>(&record); call != nullptr && call->correlation != 0)
      launches_.push_back({call->correlation, call->start});
    if (const auto* kernel = std::get_if<Kernel>(&record))
      take({kernel->correlation, {kernel->start, kernel->end}, true});
    if (const auto* copy = std::get_if<Copy>(&record)) take({copy->correlation, {copy->start, copy->end}});
    if (const auto* update = std::get_if<Update>(&record); update != nullptr && update->step)
      logged_steps_.push_back(*update->step);
    if (const auto* excerpt = std::get_if<Excerpt>(&record); excerpt != nullptr && is_possible(*excerpt))
      trace_.excerpt = *excerpt;
  }

  void finish(const Process& process) override {
    outline_.has_times = process.shows.times;
    std::vector<OutlinedStep> steps = process.shows.times ? traced_steps() : logged_steps();
    if (steps.empty()) return;
    outline_.step_count = std::ssize(steps);
    outline_.rank = process.rank;
    if (process.shows.liveness)
      outline_.recorded = {saturating_add(steps.front().host.start, process.clock_offset),
                           saturating_add(steps.back().host.end, process.clock_offset)};
    steps.resize(steps.size() - outline_.steps_cut_short);
    outline_.numbers = {steps.front().number, saturating_add(steps.back().number, 1)};
    const auto place_of = [&](std::int64_t number) {
      return std::ranges::lower_bound(steps, number, {}, &OutlinedStep::number) - steps.begin();
    };
    const std::ptrdiff_t end = place_of(window_.until.value_or(kHighest));
    const std::ptrdiff_t first =
        window_.last ? end - std::min(end, *window_.last) : place_of(window_.from.value_or(kLowest));
    outline_.steps.assign(steps.begin() + std::clamp<std::ptrdiff_t>(first - 1, 0, end), steps.begin() + end);
    if (!outline_.steps.empty()) find_early_work(outline_.steps.back().launches);
  }

 private:
  void take(const OutlinedWork& work) {
    if (work.correlation != 0 && is_possible(work.time, kDay)) work_.push_back(work);
  }

  void find_early_work(Numbers last_launches) {
    Nanoseconds end = kBeforeTheTrace;
    for (const OutlinedWork& work : work_) {
      if (last_launches.holds(work.correlation)) end = std::max(end, work.time.end);
    }
    for (const OutlinedWork& work : work_) {
      if (work.correlation >= last_launches.until && work.time.start < end)
        outline_.early_work.insert(work.correlation);
    }
  }

  std::vector<std::int64_t> kernels_of_each(const std::vector<OutlinedStep>& steps) const {
    std::vector<std::int64_t> kernels(steps.size());
    for (const OutlinedWork& work : work_) {
      const auto step = std::ranges::upper_bound(
          steps, work.correlation, {}, [](const OutlinedStep& each) { return each.launches.until; });
      if (work.is_kernel && step != steps.end() && step->launches.holds(work.correlation))
        ++kernels[static_cast<std::size_t>(step - steps.begin())];
    }
    return kernels;
  }

  void take(const Range& range) {
    if (!is_possible(Interval{range.start, range.end})) return;
    trace_.span = spanning(trace_.span, {range.start, range.end});
    const auto [known, is_new] = roles_.try_emplace({range.domain, range.name});
    if (is_new) known->second = classifier_.role_of(trace_.strings[range.domain], trace_.strings[range.name]);
    const bool counts = range.kind != RangeKind::python || names_steps(known->second);
    if (may_end_steps(known->second) && counts && !range.open)
      trace_.ranges.add(known->second, {{range.start, range.end}, range.name, range.value});
  }

  std::vector<OutlinedStep> logged_steps() {
    std::vector<OutlinedStep> steps;
    for (const std::int64_t number : std::set(logged_steps_.begin(), logged_steps_.end()))
      steps.push_back({number});
    return steps;
  }

  std::vector<OutlinedStep> traced_steps() {
    trace_.ranges.sort();
    const StepTiling tiling = tile_host_time(trace_, classifier_);
    outline_.numbers_replaced = tiling.numbers_replaced;
    // Two places for each step: the first id of the gap before it, and its own first id.
    std::vector<CorrelationId> first_ids(2 * tiling.steps.size() + 1, kHighest);
    for (const Launch& launch : launches_) {
      const auto step = std::ranges::upper_bound(tiling.steps, launch.time, {},
                                                 [](const Step& each) { return each.host.end; });
      const bool inside = step != tiling.steps.end() && step->host.holds(launch.time);
      CorrelationId& first =
          first_ids[2 * static_cast<std::size_t>(step - tiling.steps.begin()) + (inside ? 1 : 0)];
      first = std::min(first, launch.correlation);
    }
    for (std::size_t index = first_ids.size() - 1; index-- > 0;) {
      constexpr CorrelationId kHalfOfAll = CorrelationId{1} << 31;
      if (first_ids[index] != kHighest && first_ids[index] > saturating_add(first_ids[index + 1], kHalfOfAll))
        outline_.launches_rise = false;
      first_ids[index] = std::min(first_ids[index], first_ids[index + 1]);
    }

    std::vector<OutlinedStep> steps;
    for (std::size_t index = 0; index < tiling.steps.size(); ++index) {
      const Step& step = tiling.steps[index];
      steps.push_back({step.number, step.host, {first_ids[2 * index + 1], first_ids[2 * index + 2]}});
    }
    if (outline_.launches_rise)
      outline_.steps_cut_short = steps.size() - count_whole_steps(tiling, kernels_of_each(steps));
    return steps;
  }

  const Classifier& classifier_;
  const StepWindow& window_;
  ProcessTrace trace_;
  Outline& outline_;
  std::map<std::pair<StringId, StringId>, RangeRole> roles_;
  PackedList<Launch> launches_;
  PackedList<OutlinedWork> work_;
  std::vector<std::int64_t> logged_steps_;
};

}  // namespace

std::unique_ptr<ProcessSink> outlining_sink(const StringPool& strings, const Classifier& classifier,
                                            const StepWindow& window, Outline& outline) {
  return std::make_unique<ProcessScout>(strings, classifier, window, outline);
}

}  // namespace ampscope
