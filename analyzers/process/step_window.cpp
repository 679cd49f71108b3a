#include "analyzers/process/step_window.hpp"

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <set>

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

namespace {

constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();

/// From the first up to, and not including, the second.
struct Numbers {
  std::int64_t from = kLowest;
  std::int64_t until = kHighest;

  bool holds(std::int64_t number) const { return from <= number && number < until; }
};

struct OutlinedStep {
  std::int64_t number = 0;
  Interval host;
  /// Correlation ids rise with time, so these are of the work that the step launched.
  Numbers launches;
};

/// What the first reading keeps of a process: the steps that may be in the window, and the one before.
struct Outline {
  std::vector<OutlinedStep> steps;
  std::int64_t step_count = 0;
  Numbers numbers;  ///< Of all its steps.
  bool numbers_replaced = false;
  bool has_times = true;
};

class ProcessScout : public ProcessSink {
 public:
  ProcessScout(const StringPool& strings, const Classifier& classifier, const StepWindow& window,
               Outline& outline)
      : classifier_(classifier), window_(window), trace_{.strings = strings}, outline_(outline) {}

  void add(const Record& record) override {
    if (const auto* range = std::get_if<Range>(&record)) take(*range);
    if (const auto* call = std::get_if<ApiCall>(&record); call != nullptr && call->correlation != 0)
      launches_.push_back({call->correlation, call->start});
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
    outline_.numbers = {steps.front().number, saturating_add(steps.back().number, 1)};
    const auto place_of = [&](std::int64_t number) {
      return std::ranges::lower_bound(steps, number, {}, &OutlinedStep::number) - steps.begin();
    };
    const std::ptrdiff_t end = place_of(window_.until.value_or(kHighest));
    const std::ptrdiff_t first =
        window_.last ? end - std::min(end, *window_.last) : place_of(window_.from.value_or(kLowest));
    outline_.steps.assign(steps.begin() + std::clamp<std::ptrdiff_t>(first - 1, 0, end), steps.begin() + end);
  }

 private:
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
    for (std::size_t index = first_ids.size() - 1; index-- > 0;)
      first_ids[index] = std::min(first_ids[index], first_ids[index + 1]);

    std::vector<OutlinedStep> steps;
    for (std::size_t index = 0; index < tiling.steps.size(); ++index) {
      const Step& step = tiling.steps[index];
      steps.push_back({step.number, step.host, {first_ids[2 * index + 1], first_ids[2 * index + 2]}});
    }
    return steps;
  }

  const Classifier& classifier_;
  const StepWindow& window_;
  ProcessTrace trace_;
  Outline& outline_;
  std::map<std::pair<StringId, StringId>, RangeRole> roles_;
  PackedList<Launch> launches_;
  std::vector<std::int64_t> logged_steps_;
};

/// What to keep of one process.
struct Cut {
  bool applies = false;  ///< Not to a process that has no steps.
  Numbers steps;
  Numbers times;
  Numbers launches;
  bool has_launches = false;
  bool updates_by_time = false;
  std::int64_t steps_left_out = 0;
  std::optional<Excerpt> excerpt;
  std::optional<OutlinedStep> step_before;  ///< If the first step follows it with no gap.
};

Cut cut_of(const Outline& outline, Numbers wanted) {
  if (outline.step_count == 0) return {};
  const auto first = std::ranges::lower_bound(outline.steps, wanted.from, {}, &OutlinedStep::number);
  Cut cut{.applies = true,
          .steps = wanted,
          .updates_by_time = outline.numbers_replaced,
          .steps_left_out = outline.step_count - (outline.steps.end() - first)};
  if (!outline.has_times) return cut;
  if (first == outline.steps.end()) {
    // A rank that stopped before the window still shows where it stands.
    const bool stopped_before = wanted.until == kHighest && !outline.steps.empty();
    cut.times = stopped_before ? Numbers{outline.steps.back().host.end} : Numbers{0, 0};
    return cut;
  }
  cut.has_launches = first->launches.from != kHighest;
  if (first->number > outline.numbers.from) {
    cut.times.from = first->host.start;
    cut.launches.from = first->launches.from;
    cut.excerpt = {first->number, first->host.start};
    if (std::prev(first)->host.end == first->host.start) cut.step_before = *std::prev(first);
  }
  if (outline.numbers.until >= wanted.until) {
    cut.times.until = outline.steps.back().host.end;
    cut.launches.until = outline.steps.back().launches.until;
  }
  return cut;
}

class ProcessFilter : public ProcessSink {
 public:
  ProcessFilter(std::unique_ptr<ProcessSink> next, const StringPool& strings, const Cut& cut)
      : next_(std::move(next)), strings_(strings), cut_(cut) {}

  void add(const Record& record) override {
    if (!cut_.applies || std::visit([this](const auto& typed) { return keeps(typed); }, record))
      next_->add(record);
  }

  void finish(const Process& process) override {
    if (cut_.excerpt) next_->add(*cut_.excerpt);
    if (!cut_.applies) next_->add(NoteId("window_not_applied").counted(1));
    if (cut_.steps_left_out > 0) next_->add(NoteId("steps_left_out").counted(cut_.steps_left_out));
    Process shown = process;
    if (cut_.times.until != kHighest) {
      // The process went on after the last record that is kept, which must not look like standing still.
      shown.shows.liveness = false;
      shown.last_alive.reset();
    }
    next_->finish(shown);
  }

 private:
  bool was_launched(Numbers launches, Numbers times, CorrelationId correlation, Nanoseconds start) const {
    return cut_.has_launches && correlation != 0 ? launches.holds(correlation) : times.holds(start);
  }

  bool keeps_work(CorrelationId correlation, Interval time) {
    const std::optional<OutlinedStep>& before = cut_.step_before;
    if (before &&
        was_launched(before->launches, {before->host.start, before->host.end}, correlation, time.start))
      cut_.excerpt->gpu_start = std::max(cut_.excerpt->gpu_start, std::optional(time.end));
    return was_launched(cut_.launches, cut_.times, correlation, time.start);
  }

  bool keeps(const Kernel& kernel) { return keeps_work(kernel.correlation, {kernel.start, kernel.end}); }
  bool keeps(const Copy& copy) { return keeps_work(copy.correlation, {copy.start, copy.end}); }
  bool keeps(const ApiCall& call) const { return cut_.times.holds(call.start); }
  bool keeps(const Gradient& gradient) const { return cut_.times.holds(gradient.time); }
  bool keeps(const Range& range) const {
    return range.open ? cut_.times.until == kHighest : cut_.times.holds(range.start);
  }
  bool keeps(const CollectiveCall& call) const {
    return call.open ? cut_.times.until == kHighest
                     : was_launched(cut_.launches, cut_.times, call.correlation, call.start);
  }
  bool keeps(const Mark& mark) const {
    // Whether capture was on follows from all its switches.
    const std::string_view name = strings_[mark.name];
    return cut_.times.holds(mark.time) || name.starts_with("gpu_capture_") || name == "detail_dropped";
  }
  bool keeps(const Update& update) const {
    return cut_.updates_by_time ? cut_.times.holds(update.order)
                                : update.step && cut_.steps.holds(*update.step);
  }
  /// That of an earlier cut gives way to this one's.
  bool keeps(const Excerpt& /*unused*/) const { return !cut_.excerpt; }
  template <typename Other>
  bool keeps(const Other& record) const {
    if constexpr (requires { record.step; }) return cut_.steps.holds(record.step);
    return true;
  }

  std::unique_ptr<ProcessSink> next_;
  const StringPool& strings_;
  Cut cut_;
};

/// A source begins its processes in the same order each time that it is read.
class NumberingSink : public Sink {
 public:
  using Begin = std::function<std::unique_ptr<ProcessSink>(std::size_t, const StringPool&)>;
  explicit NumberingSink(Begin begin) : begin_(std::move(begin)) {}

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override {
    const std::scoped_lock lock(mutex_);
    return begin_(processes_++, strings);
  }

 private:
  Begin begin_;
  std::mutex mutex_;
  std::size_t processes_ = 0;
};

using Outlines = std::vector<std::deque<Outline>>;  // By source, then by process.

Outlines outline(const std::vector<Source>& sources, const StepWindow& window, const Classifier& classifier,
                 const ReadSources& read) {
  Outlines outlines(sources.size());
  std::vector<Source> scouts = sources;
  for (std::size_t index = 0; index < sources.size(); ++index) {
    scouts[index].read = [&, index](const ReadContext& context) {
      NumberingSink sink([&](std::size_t /*process*/, const StringPool& strings) {
        return std::make_unique<ProcessScout>(strings, classifier, window, outlines[index].emplace_back());
      });
      sources[index].read({sink, context.threads, context.progress});
    };
  }
  NumberingSink unused({});
  read(scouts, unused);
  return outlines;
}

Numbers wanted_steps(const Outlines& outlines, const StepWindow& window, const std::string& path) {
  Numbers wanted{window.from.value_or(kLowest), window.until.value_or(kHighest)};
  std::set<std::int64_t> found;
  std::optional<Numbers> all;
  for (const auto& processes : outlines) {
    for (const Outline& each : processes) {
      if (each.step_count == 0) continue;
      all = Numbers{std::min(each.numbers.from, all ? all->from : kHighest),
                    std::max(each.numbers.until, all ? all->until : kLowest)};
      for (const OutlinedStep& step : each.steps) {
        if (wanted.holds(step.number)) found.insert(step.number);
      }
    }
  }
  if (all && found.empty()) {
    throw InputError(path, "has no step within --steps. Choose from " + std::to_string(all->from) + ':' +
                               std::to_string(all->until) + '.');
  }
  if (window.last && std::ssize(found) > *window.last) wanted.from = *std::prev(found.end(), *window.last);
  return wanted;
}

}  // namespace

std::vector<Source> cut_to_window(std::vector<Source> sources, const StepWindow& window,
                                  const Classifier& classifier, const ReadSources& read) {
  if (window.is_whole_run() || sources.empty()) return sources;
  const Outlines outlines = outline(sources, window, classifier, read);
  const Numbers wanted = wanted_steps(outlines, window, sources.front().path);
  for (std::size_t index = 0; index < sources.size(); ++index) {
    std::vector<Cut> cuts;
    for (const Outline& each : outlines[index]) cuts.push_back(cut_of(each, wanted));
    sources[index].read = [cuts, whole = std::move(sources[index].read)](const ReadContext& context) {
      NumberingSink sink([&](std::size_t process, const StringPool& strings) {
        return std::make_unique<ProcessFilter>(context.sink.begin_process(strings), strings,
                                               process < cuts.size() ? cuts[process] : Cut{});
      });
      whole({sink, context.threads, context.progress});
    };
  }
  return sources;
}

}  // namespace ampscope
