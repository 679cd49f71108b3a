#include "analyzers/process/calls.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <tuple>
#include <utility>

#include "analyzers/model/notes.hpp"
#include "analyzers/process/counted_step.hpp"
#include "analyzers/process/evaluations.hpp"
#include "analyzers/process/flops.hpp"
#include "analyzers/process/step_cuts.hpp"
#include "analyzers/process/summaries.hpp"
#include "tracer/records/nvtx_events.hpp"

namespace ampscope {
namespace {

constexpr NoteId kDiscarded = "gradients_discarded";
constexpr NoteId kNoFlops = "flops_not_counted";
constexpr NoteId kGuessed = "step_end_guessed";

/// The records that name a step. They wait until the steps are known.
using Waiting =
    std::tuple<std::deque<Update>, std::deque<Usage>, std::deque<SchedulerTick>, std::deque<Overflow>,
               std::deque<Origin>, std::deque<Magnitude>, std::deque<WeightSample>, std::deque<LayerSample>,
               std::deque<ExponentCounts>, std::deque<Gradient>, std::deque<SavedBatch>,
               std::deque<Recompile>, std::deque<StepTimes>, std::deque<CollectiveTotal>,
               std::deque<Parameter>, std::deque<WeightDigests>, std::deque<StepDigest>,
               std::deque<SampleDigests>, std::deque<Epoch>, std::deque<TrainingState>,
               std::deque<TensorDigest>, std::deque<MemoryTrace>, std::deque<MemoryPoint>,
               std::deque<MemoryHolder>, std::deque<FailedAllocation>, std::deque<HostMemory>>;

template <typename Kind>
concept Waits = []<typename... Lists>(std::tuple<Lists...>* /*unused*/) {
  return (std::is_same_v<std::deque<Kind>, Lists> || ...);
}(static_cast<Waiting*>(nullptr));

std::optional<std::int64_t> if_any(double sum) {
  return sum > 0 && sum < 0x1p62 ? std::optional(static_cast<std::int64_t>(sum)) : std::nullopt;
}

class CallReader : public ProcessSink {
 public:
  CallReader(std::unique_ptr<ProcessSink> next, const StringPool& strings, std::int64_t* shift)
      : next_(std::move(next)),
        strings_(strings),
        shift_(shift),
        loop_{.shift = shift != nullptr ? *shift : 0} {}

  void add(const Record& record) override {
    if (std::visit([this](const auto& typed) { return take(typed); }, record)) next_->add(record);
  }

  void finish(const Process& process) override {
    send_steps_and_their_records();
    // A long run's memory peaks in what comes next.
    loop_ = {};
    next_->finish(process);
  }

 private:
  void send_steps_and_their_records() {
    const StepCuts cuts = cut();
    if (shift_ != nullptr) *shift_ = cuts.next_shift;
    for (const Range& step : cuts.steps) next_->add(step);
    renumber(cuts);
    if (!models_.empty()) read_model_calls(cuts.steps);
    std::apply([this](auto&... lists) { (send(lists), ...); }, waiting_);
    send_notes(cuts);
  }

  /// Each of these returns whether the record is passed on now.
  bool take(const Range& range) {
    if (range.derived) return false;
    if (strings_[range.domain] != kAnnotationDomain) return true;
    const std::string_view name = strings_[range.name];
    if (name == "data") loop_.batches.push_back(range.start);
    if (name == "backward") loop_.backwards.push_back(range.start);
    if (name != "step" || !range.value || !(std::abs(*range.value) < 0x1p53)) return true;
    loop_.provisional.push_back(range);
    return false;
  }

  bool take(const UpdateCall& call) {
    loop_.updates.push_back(call);
    return true;
  }

  bool take(const ModelCall& call) {
    models_.push_back(call);
    return true;
  }

  bool take(const Operator& call) {
    // Under nsys, the hook repeats its count in every step.
    if (call.index) return operators_.try_emplace(*call.index, call).second;
    next_->add(Range{.start = call.start,
                     .end = call.end,
                     .thread = call.thread,
                     .name = call.name,
                     .kind = RangeKind::operation,
                     .value = flops_of(call, strings_),
                     .sequence = call.sequence,
                     .derived = true});
    return true;
  }

  bool take(const QualityNote& note) {
    noted_.insert(note.id);
    return true;
  }

  template <typename Kind>
  bool take(const Kind& record) {
    if constexpr (Waits<Kind>) std::get<std::deque<Kind>>(waiting_).push_back(record);
    return !Waits<Kind>;
  }

  StepCuts cut() {
    if (!loop_.updates.empty() || !models_.empty())
      std::ranges::stable_sort(loop_.provisional, {}, &Range::start);
    std::ranges::stable_sort(loop_.updates, {}, &UpdateCall::time);
    std::ranges::sort(loop_.batches);
    std::ranges::sort(loop_.backwards);
    for (const Update& update : std::get<std::deque<Update>>(waiting_)) {
      if (update.call && update.loss && !std::isfinite(*update.loss)) loop_.not_finite.insert(*update.call);
    }
    return cut_steps(loop_, strings_);
  }

  /// A record of one scaler's update goes where that update went.
  void renumber(const StepCuts& cuts) {
    if (cuts.step_of_call.empty() && cuts.shifts.empty()) return;
    std::map<std::pair<std::int64_t, int>, std::int64_t> step_of_update;
    const auto call_of = [&cuts](const Update& update) {
      return update.call && update.step ? cuts.step_of_call.find(*update.call) : cuts.step_of_call.end();
    };
    auto& updates = std::get<std::deque<Update>>(waiting_);
    std::erase_if(updates, [&](const Update& update) {
      return call_of(update) != cuts.step_of_call.end() && !call_of(update)->second;
    });
    for (const Update& update : updates) {
      if (const auto call = call_of(update); call != cuts.step_of_call.end())
        step_of_update[{*update.step, update.scaler}] = *call->second;
    }

    const auto step_for = [&](const auto& record, std::int64_t provisional) {
      if constexpr (std::is_same_v<decltype(record), const Update&>) {
        if (const auto call = call_of(record); call != cuts.step_of_call.end()) return *call->second;
      }
      if constexpr (requires { record.scaler; }) {
        if (const auto found = step_of_update.find({provisional, record.scaler});
            found != step_of_update.end())
          return found->second;
      }
      return cuts.step_for(provisional);
    };
    const auto renumber_all = [&](auto& records) {
      for (auto& record : records) {
        if (const std::optional<std::int64_t> step = record.step) record.step = step_for(record, *step);
      }
    };
    std::apply([&](auto&... lists) { (renumber_all(lists), ...); }, waiting_);
  }

  /// A database keeps only what was made of the calls of a summarised step.
  bool has_lost_its_calls(const Range& step) const {
    const auto model = std::ranges::lower_bound(models_, step.start, {}, &ModelCall::start);
    const auto pass = std::ranges::lower_bound(loop_.backwards, step.start);
    return (model == models_.end() || model->start >= step.end) &&
           (pass == loop_.backwards.end() || *pass >= step.end);
  }

  void read_model_calls(std::vector<Range> steps) {
    std::ranges::stable_sort(models_, {}, &ModelCall::start);
    std::erase_if(steps, [this](const Range& step) { return step.open || has_lost_its_calls(step); });
    std::vector<StepCalls> calls(steps.size() + 1);
    std::size_t step = 0;
    for (const ModelCall& call : std::exchange(models_, {})) {
      while (step < steps.size() && steps[step].end <= call.start) ++step;
      calls[step].push_back(call);
    }
    const std::size_t steps_with_inference = send_undecided(calls);
    StepCount count = count_step(operators_, strings_, 2 * steps_with_inference > steps.size());
    const std::vector<StepKind> kinds = kinds_of(steps, calls);
    const std::optional<StepKind> usual = usual_kind(kinds);
    if (count.step && !usual && !steps.empty())
      count = {.obstacle = "their steps train different models, and only one step is counted"};
    say_why(count.obstacle);
    add_usage(steps, calls, [&](std::size_t index) {
      return usual && kinds[index].is_like(*usual) ? count.step : std::nullopt;
    });
  }

  std::vector<StepKind> kinds_of(const std::vector<Range>& steps, const std::vector<StepCalls>& calls) const {
    std::vector<StepKind> kinds(steps.size());
    for (std::size_t index = 0; index < steps.size(); ++index) {
      for (const ModelCall& call : calls[index]) {
        if (call.elements) ++kinds[index].batches;
        if (!call.gradients || !call.has_weights) continue;
        kinds[index].models.insert(call.model);
        ++kinds[index].calls;
      }
      kinds[index].backward_passes = std::ranges::lower_bound(loop_.backwards, steps[index].end) -
                                     std::ranges::lower_bound(loop_.backwards, steps[index].start);
    }
    return kinds;
  }

  /// A stretch would repeat this, and whoever reads the whole run finds it again.
  void say_why(const std::string& obstacle) {
    const std::string id(kNoFlops.entry().id);
    if (!obstacle.empty() && shift_ == nullptr && !noted_.contains(id))
      next_->add(QualityNote{id, 1, "processes have no count of FLOPs: " + obstacle});
  }

  /// Gives a range to each call that no phase covers. Returns how many steps have one as part of training.
  std::size_t send_undecided(const std::vector<StepCalls>& calls) {
    const std::vector<std::vector<bool>> evaluations = find_evaluations(calls);
    std::size_t steps = 0;
    for (std::size_t step = 0; step < calls.size(); ++step) {
      bool trains = false;
      for (std::size_t index = 0; index < calls[step].size(); ++index) {
        const ModelCall& call = calls[step][index];
        if (call.in_phase) continue;
        trains = trains || !evaluations[step][index];
        next_->add(Range{.start = call.start,
                         .end = call.end,
                         .thread = call.thread,
                         .name = strings_.find(evaluations[step][index] ? "evaluation" : "forward"),
                         .domain = strings_.find(kAnnotationDomain),
                         .open = call.open,
                         .derived = true});
      }
      steps += trains ? 1 : 0;
    }
    return steps;
  }

  /// A step's work goes into a record that it has, so that reading a database again adds none.
  void add_usage(const std::vector<Range>& steps, const std::vector<StepCalls>& calls,
                 const std::function<std::optional<CountedStep>(std::size_t)>& counted_like) {
    auto& records = std::get<std::deque<Usage>>(waiting_);
    std::map<std::int64_t, Usage*> first;
    for (Usage& usage : records) {
      if (!std::ranges::binary_search(steps, static_cast<double>(usage.step), {},
                                      [](const Range& step) { return *step.value; }))
        continue;
      usage.samples = usage.elements = usage.tokens = std::nullopt;
      usage.flops.reset();
      first.try_emplace(usage.step, &usage);
    }
    for (std::size_t index = 0; index < steps.size(); ++index) {
      Batches batches;
      for (const ModelCall& call : calls[index]) {
        batches.add(static_cast<double>(call.samples.value_or(0)),
                    static_cast<double>(call.elements.value_or(0)), call.length);
      }
      const auto number = static_cast<std::int64_t>(*steps[index].value);
      Usage& usage = first.contains(number) ? *first[number] : records.emplace_back(Usage{.step = number});
      usage.samples = if_any(batches.samples);
      usage.elements = if_any(batches.elements);
      usage.tokens = if_any(batches.tokens);
      const std::optional<CountedStep> counted = counted_like(index);
      const bool is_comparable = counted && (batches.elements > 0) == (counted->batches.elements > 0);
      if (is_comparable) usage.flops = counted->flops_for(batches);
    }
  }

  /// A database has these already, from the first reading, which saw every call.
  void send_notes(const StepCuts& cuts) {
    const std::int64_t discards = std::ranges::count_if(loop_.updates, &UpdateCall::discarded);
    for (const auto& [note, count] : {std::pair(kDiscarded, discards), {kGuessed, cuts.guessed_ends}}) {
      if (count > 0 && !noted_.contains(note.entry().id)) next_->add(note.counted(count));
    }
  }

  template <typename Kind>
  void send(std::deque<Kind>& records) {
    for (; !records.empty(); records.pop_front()) next_->add(records.front());
  }

  std::unique_ptr<ProcessSink> next_;
  const StringPool& strings_;
  std::int64_t* shift_;
  LoopCalls loop_;
  std::vector<ModelCall> models_;
  std::map<std::int64_t, Operator> operators_;
  Waiting waiting_;
  std::set<std::string, std::less<>> noted_;
};

class CallSink : public Sink {
 public:
  explicit CallSink(Sink& next) : next_(next) {}

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override {
    return reading_calls(next_.begin_process(strings), strings, nullptr);
  }

 private:
  Sink& next_;
};

}  // namespace

std::unique_ptr<ProcessSink> reading_calls(std::unique_ptr<ProcessSink> next, const StringPool& strings,
                                           std::int64_t* shift) {
  return std::make_unique<CallReader>(summarising(std::move(next), strings), strings, shift);
}

std::vector<Source> with_calls_read(std::vector<Source> sources) {
  for (Source& source : sources) {
    source.read = [read = std::move(source.read)](const ReadContext& context) {
      CallSink sink(context.sink);
      read({sink, context.threads, context.progress, context.wanted});
    };
  }
  return sources;
}

}  // namespace ampscope
