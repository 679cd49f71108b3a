#include "analyzers/process/summaries.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "analyzers/base/start_order.hpp"
#include "analyzers/process/gaps.hpp"
#include "analyzers/process/process_trace.hpp"
#include "tracer/records/nvtx_events.hpp"

namespace ampscope {

template <>
struct Packing<Range> {
  static constexpr std::size_t kColumns = 10;
  static void columns(auto& row, auto& column) {
    column(row.start);
    column(row.end, row.start);
    column(row.thread);
    column(row.name);
    column(row.domain);
    column(row.kind);
    column(row.open);
    column(row.value);
    column(row.sequence);
    column(row.derived);
  }
};

namespace {

struct NumberedStep {
  std::int64_t number = 0;
  Interval time;
};

class Summariser : public ProcessSink {
 public:
  Summariser(std::unique_ptr<ProcessSink> next, const StringPool& strings)
      : next_(std::move(next)), strings_(strings) {}

  void add(const Record& record) override {
    if (std::visit([this](const auto& typed) { return take(typed); }, record)) next_->add(record);
  }

  void finish(const Process& process) override {
    tile_steps();
    const IntervalSet outside = gaps_.summarised();
    std::erase_if(steps_,
                  [&outside](const NumberedStep& step) { return !is_summarised(step.time, outside); });
    IntervalGatherer times;
    for (const NumberedStep& step : steps_) times.add(step.time);
    summarised_ = times.take();

    send_those_with_detail(updates_, &UpdateCall::time);
    send_those_with_detail(models_, &ModelCall::start);
    send_phases(send_ranges());
    steps_.clear();
    next_->finish(process);
  }

 private:
  using PhaseSets = std::array<IntervalSet, kPhaseCount>;

  /// Each of these returns whether the record is passed on now.
  bool take(const Range& range) {
    if (strings_[range.domain] != kAnnotationDomain || range.open || gaps_.take(range, strings_)) return true;
    if (!is_possible(Interval{range.start, range.end})) return true;
    const std::string_view name = strings_[range.name];
    if (name == "step" && range.value && std::abs(*range.value) < 0x1p53)
      steps_.push_back({static_cast<std::int64_t>(*range.value), {range.start, range.end}});
    if (!range.derived && from_name<Phase>(name).value_or(Phase::outside) == Phase::outside) return true;
    ranges_.add(range);
    return false;
  }

  bool take(const Mark& mark) {
    gaps_.take(mark, strings_);
    return true;
  }

  bool take(const UpdateCall& call) {
    updates_.push_back(call);
    return false;
  }

  bool take(const ModelCall& call) {
    models_.push_back(call);
    return false;
  }

  bool take(const StepTimes& times) {
    timed_steps_.push_back(times.step);
    return true;
  }

  bool take(const Excerpt& excerpt) {
    if (is_possible(excerpt)) excerpt_ = excerpt;
    return true;
  }

  bool take(const auto& /*other*/) { return true; }

  /// A step has all that follows the one before, such as the fetching of its batch.
  void tile_steps() {
    std::ranges::stable_sort(steps_, {}, [](const NumberedStep& step) { return step.time.start; });
    std::optional<NumberedStep> before;
    if (excerpt_) before = {excerpt_->first_step - 1, {.end = excerpt_->host_start}};
    for (NumberedStep& step : steps_) {
      if (before && before->number + 1 == step.number)
        step.time.start = std::min(step.time.start, before->time.end);
      before = step;
    }
  }

  template <typename Call>
  void send_those_with_detail(std::deque<Call>& calls, Nanoseconds Call::* time) {
    for (; !calls.empty(); calls.pop_front()) {
      if (!summarised_.holds(calls.front().*time)) next_->add(calls.front());
    }
  }

  /// Returns the phases of the summarised steps, whose ranges it does not send.
  PhaseSets send_ranges() {
    PhaseSets phases;
    std::optional<Range> evaluation;
    const auto end_evaluation = [&] {
      if (evaluation) next_->add(*std::exchange(evaluation, std::nullopt));
    };
    std::move(ranges_).drain([&](const Range& range) {
      const std::optional<Phase> phase = from_name<Phase>(strings_[range.name]);
      if (phase == Phase::backward || phase == Phase::optimizer) end_evaluation();
      if (!summarised_.holds(range.start)) {
        next_->add(range);
      } else if (phase) {
        phases[static_cast<std::size_t>(*phase)].append({range.start, range.end});
      } else if (evaluation) {
        evaluation->end = std::max(evaluation->end, range.end);
      } else {
        // It could not be derived again without its calls.
        evaluation = range;
        evaluation->derived = false;
      }
    });
    end_evaluation();
    return phases;
  }

  void send_phases(PhaseSets phases) {
    // Where phases nest, as a closure's passes do inside the optimizer, the inner one comes first here.
    IntervalSet taken;
    for (const Phase phase : {Phase::data, Phase::backward, Phase::forward, Phase::optimizer}) {
      IntervalSet& own = phases[static_cast<std::size_t>(phase)];
      own = own.without(taken);
      taken = taken.joined(own);
    }
    std::ranges::sort(timed_steps_);
    for (const NumberedStep& step : steps_) {
      if (!taken.touches(step.time) || std::ranges::binary_search(timed_steps_, step.number)) continue;
      const auto time = [&](Phase phase) {
        return phases[static_cast<std::size_t>(phase)].length_within(step.time);
      };
      next_->add(StepTimes{.step = step.number,
                           .data = time(Phase::data),
                           .forward = time(Phase::forward),
                           .backward = time(Phase::backward),
                           .optimizer = time(Phase::optimizer)});
    }
  }

  std::unique_ptr<ProcessSink> next_;
  const StringPool& strings_;
  Gaps gaps_;
  std::optional<Excerpt> excerpt_;
  std::deque<NumberedStep> steps_;
  StartOrder<Range> ranges_;  ///< Phases, and the evaluations that were derived from calls.
  std::deque<UpdateCall> updates_;
  std::deque<ModelCall> models_;
  std::deque<std::int64_t> timed_steps_;  ///< The device's times are better than the host's.
  IntervalSet summarised_;                ///< Of whole steps.
};

}  // namespace

std::unique_ptr<ProcessSink> summarising(std::unique_ptr<ProcessSink> next, const StringPool& strings) {
  return std::make_unique<Summariser>(std::move(next), strings);
}

}  // namespace ampscope
