#include "analyzers/process/step_window.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "analyzers/model/notes.hpp"
#include "analyzers/process/outline.hpp"
#include "tracer/records/coverage.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

constexpr std::int64_t kLowest = Numbers::kLowest;
constexpr std::int64_t kHighest = Numbers::kHighest;

/// What to keep of one process.
struct Cut {
  bool applies = false;  ///< Not to a process that has no steps.
  Numbers steps;
  Numbers times;
  Numbers launches;
  std::set<CorrelationId> early_work;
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
  if (!outline.has_times) {
    // A log's line may stand for many steps.
    const Numbers all = outline.numbers;
    cut.steps_left_out = (std::clamp(wanted.from, all.from, all.until) - all.from) +
                         (all.until - std::clamp(wanted.until, all.from, all.until));
    return cut;
  }
  if (first == outline.steps.end()) {
    // A rank that stopped before the window still shows where it stands.
    const bool stopped_before = wanted.until == kHighest && !outline.steps.empty();
    cut.times = stopped_before ? Numbers{outline.steps.back().host.end} : Numbers{0, 0};
    return cut;
  }
  cut.has_launches = outline.launches_rise && first->launches.from != kHighest;
  if (first->number > outline.numbers.from) {
    cut.times.from = first->host.start;
    cut.launches.from = first->launches.from;
    cut.excerpt = {first->number, first->host.start};
    if (std::prev(first)->host.end == first->host.start) cut.step_before = *std::prev(first);
  }
  if (outline.numbers.until >= wanted.until || outline.steps_cut_short > 0) {
    if (cut.has_launches) cut.early_work = outline.early_work;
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
    return was_launched(cut_.launches, cut_.times, correlation, time.start) ||
           cut_.early_work.contains(correlation);
  }

  bool keeps(const Kernel& kernel) { return keeps_work(kernel.correlation, {kernel.start, kernel.end}); }
  bool keeps(const Copy& copy) { return keeps_work(copy.correlation, {copy.start, copy.end}); }
  bool keeps(const ApiCall& call) const {
    return cut_.times.holds(call.start) || cut_.early_work.contains(call.correlation);
  }
  bool keeps(const Gradient& gradient) const { return cut_.times.holds(gradient.time); }
  bool keeps(const StackSample& sample) const { return cut_.times.holds(sample.time); }
  bool keeps(const Range& range) const {
    if (is_about_coverage(range, strings_)) return true;
    return range.open ? cut_.times.until == kHighest : cut_.times.holds(range.start);
  }
  bool keeps(const ModelCall& call) const { return keeps(Range{.start = call.start, .open = call.open}); }
  bool keeps(const UpdateCall& call) const { return cut_.times.holds(call.time); }
  bool keeps(const Operator& each) const { return each.index || cut_.times.holds(each.start); }
  bool keeps(const CollectiveCall& call) const {
    return call.open ? cut_.times.until == kHighest
                     : was_launched(cut_.launches, cut_.times, call.correlation, call.start);
  }
  bool keeps(const Mark& mark) const {
    return cut_.times.holds(mark.time) || is_about_coverage(mark, strings_);
  }
  bool keeps(const Update& update) const {
    return cut_.updates_by_time ? cut_.times.holds(update.order)
                                : update.step && cut_.steps.holds(*update.step);
  }
  bool keeps(const LoggedFailure& failure) const {
    return failure.kind > FailureKind::lowest_scale || cut_.steps.until == kHighest ||
           (failure.step && cut_.steps.holds(*failure.step));
  }
  /// A window that stops before the last step does not show how the job ended.
  bool keeps(const LogEvent& /*unused*/) const { return cut_.steps.until == kHighest; }
  /// That of an earlier cut gives way to this one's.
  bool keeps(const Excerpt& /*unused*/) const { return !cut_.excerpt; }
  /// These name the digests of later steps, and give those steps the job's own numbers.
  bool keeps(const Parameter& parameter) const { return parameter.step < cut_.steps.until; }
  bool keeps(const TrainingState& state) const {
    return !state.at_checkpoint || cut_.steps.holds(state.step);
  }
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
        return outlining_sink(strings, classifier, window, outlines[index].emplace_back());
      });
      sources[index].read({sink, context.threads, context.progress, window});
    };
  }
  NumberingSink unused({});
  read(scouts, unused);
  return outlines;
}

/// When the last process of each rank began its steps.
std::map<std::optional<int>, Nanoseconds> last_starts(const Outlines& outlines) {
  std::map<std::optional<int>, Nanoseconds> starts;
  for (const auto& processes : outlines) {
    for (const Outline& each : processes) {
      if (each.recorded) starts[each.rank] = std::max(starts[each.rank], each.recorded->start);
    }
  }
  return starts;
}

Numbers wanted_steps(const Outlines& outlines, const StepWindow& window, const std::string& path) {
  Numbers wanted{window.from.value_or(kLowest), window.until.value_or(kHighest)};
  std::set<std::int64_t> found;
  std::optional<Numbers> all;
  bool only_logs = true;
  const auto starts = last_starts(outlines);
  for (const auto& processes : outlines) {
    for (const Outline& each : processes) {
      // An earlier attempt may have got further than the one that the report is about.
      if (each.step_count == 0 || (each.recorded && each.recorded->end < starts.at(each.rank))) continue;
      only_logs = only_logs && !each.has_times;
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
  if (window.last && all && only_logs) {
    wanted.from = saturating_add(all->until, -*window.last);
  } else if (window.last && std::ssize(found) > *window.last) {
    wanted.from = *std::prev(found.end(), *window.last);
  }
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
    sources[index].read = [cuts, window, whole = std::move(sources[index].read)](const ReadContext& context) {
      NumberingSink sink([&](std::size_t process, const StringPool& strings) {
        return std::make_unique<ProcessFilter>(context.sink.begin_process(strings), strings,
                                               process < cuts.size() ? cuts[process] : Cut{});
      });
      whole({sink, context.threads, context.progress, window});
    };
  }
  return sources;
}

}  // namespace ampscope
