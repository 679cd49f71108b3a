// Reads a job's output in one pass. One set of patterns tells which readers a line may concern, so that the
// many lines that concern none cost little.
#include <re2/set.h>

#include <algorithm>
#include <utility>

#include "tracer/import/io/json_documents.hpp"
#include "tracer/import/logs/log_events.hpp"
#include "tracer/import/logs/log_steps.hpp"
#include "tracer/import/logs/watchdog_lines.hpp"
#include "tracer/import/readers.hpp"
#include "tracer/records/nccl_log.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

enum class Topic { step, bar, overflow, fact, pause, abort, event, watchdog, size, nccl };

class Topics {
 public:
  explicit Topics(std::string_view line) {
    std::vector<int> fitting;
    signs().Match({line.data(), line.size()}, &fitting);
    for (const int topic : fitting) mask_ |= 1U << static_cast<unsigned>(topic);
  }

  bool has(Topic topic) const { return (mask_ & (1U << static_cast<unsigned>(topic))) != 0; }

 private:
  static const RE2::Set& signs() {
    static const RE2::Set kSigns = [] {
      RE2::Options options(RE2::Latin1);
      options.set_max_mem(std::int64_t{1} << 26);
      RE2::Set set(options, RE2::UNANCHORED);
      // In the order of Topic.
      for (const std::string& signs : std::initializer_list<std::string>{
               StepLineReader::kSigns, R"(%\|)", OverflowReader::kSigns, JobFacts::kSigns, PauseLine::kSigns,
               kSignsOfAborts, EventReader::signs(), WatchdogLines::kSigns, WatchdogLines::kSignsOfSize,
               NcclLog::kSigns})
        set.Add(signs, nullptr);
      set.Compile();
      return set;
    }();
    return kSigns;
  }

  unsigned mask_ = 0;
};

class LogReader {
 public:
  /// Every kind of line is offered each line here, since a progress bar and another line may share one.
  void take(const LogLine& line) {
    const Topics topics(line.whole);
    last_line_ = line.number;
    watchdog_.take_rank(line);
    if (topics.has(Topic::fact)) steps_.facts.take(line.text);
    const std::optional<Bar> bar = topics.has(Topic::bar) ? bar_in(line.text) : std::nullopt;
    if (bar && !bar->has_title) take_bar(*bar, line);
    if (const auto pause = topics.has(Topic::pause) ? pause_in(line) : std::nullopt) take_pause(*pause);
    if (topics.has(Topic::overflow)) shows_training_ = steps_.overflows.take(line) || shows_training_;
    if (topics.has(Topic::step) || step_lines_.is_within_a_step())
      take_steps(step_lines_.take(line, bar), bar.has_value());
    if (topics.has(Topic::event) || events_.wants(line)) events_.take(line);
    if (topics.has(Topic::abort)) take_abort(line);
    if (topics.has(Topic::size)) watchdog_.take_size(line);
    if (topics.has(Topic::watchdog)) watchdog_.take(line);
    if (topics.has(Topic::nccl)) nccl_.take(line.whole);
  }

  bool shows_training() const { return shows_training_; }
  Evidence evidence() const {
    return shows_training_ || watchdog_.has_any() ? Evidence::training
           : events_.has_any() || nccl_.has_any() ? Evidence::events
                                                  : Evidence::none;
  }

  void send(const Input& input, const ByteStream& stream, LinesRead read, Sink& sink) && {
    take_steps(step_lines_.finish());
    if (read.stops_midway) steps_.overflows.distrust(last_line_);
    ProcessWriter writer(sink, input.process);
    const bool has_events = events_.has_any() || nccl_.has_any();
    writer.note("log_events_left_out",
                "errors and warnings from the middle of a log are left out, because it has over 20,000",
                events_.left_out());
    writer.note("log_lines_cut",
                "lines of a log are over 1 MiB long, and only their start and their end are read",
                read.shortened);
    steps_.accounts = std::move(accounts_).take();
    if (!send_steps(std::move(steps_), std::move(events_).finish(last_line_), writer) && !has_events)
      writer.note("quiet_log",
                  "logs show no overflow and no step. That does not prove that none was skipped");
    for (const LoggedFailure& failure : aborts_) writer.add(failure);
    if (last_evaluation_) writer.add(*last_evaluation_);
    nccl_.write(writer);
    note_if_cut_off(stream, writer);
    take_rank_from_path(input.process.source, writer);
    writer.finish();
    if (watchdog_.has_any()) std::move(watchdog_).send(input.process, sink);
  }

 private:
  void take_bar(Bar bar, const LogLine& line) {
    // Beyond this, only the bars on either side of a step line are kept.
    constexpr std::size_t kMostBars = 1 << 20;
    std::vector<Bar>& bars = steps_.bars[line.speaker];
    bar.line = line.number;
    if (++bars_seen_ > kMostBars && bars.size() > 1 && bars[bars.size() - 2].line > last_progress_line_)
      bars.pop_back();
    bars.push_back(bar);
  }

  void take_pause(PauseLine pause) {
    if (pause.is_total)
      pause.amount -= std::exchange(retries_so_far_, std::max(retries_so_far_, pause.amount));
    const PauseLine* last = steps_.pauses.empty() ? nullptr : &steps_.pauses.back();
    const bool adds_nothing =
        pause.amount <= 0 &&
        (pause.is_total || (last != nullptr && last->kind == pause.kind && last->line > last_progress_line_));
    if (!adds_nothing) steps_.pauses.push_back(std::move(pause));
  }

  void take_steps(const StepLines& found, bool has_bar = false) {
    if (found.evaluation_loss) {
      // A bar or a step line may keep showing the last evaluation's loss.
      const bool is_new = !has_bar && (!last_evaluation_ || last_evaluation_->value != found.evaluation_loss);
      last_evaluation_ = {.order = last_line_, .kind = EventKind::evaluation, .value = found.evaluation_loss};
      if (found.steps.empty() || is_new) take_pause({last_line_, &Progress::evaluation_seconds});
    }
    for (const ProgressLine& line : found.steps) {
      shows_training_ = true;
      if (!accounts_.add(line)) continue;
      last_progress_line_ = last_line_;
      events_.note_progress();
      watchdog_.note_progress();
    }
  }

  /// Each rank tells of it, and some more than once. The first stands, with what the others add.
  void take_abort(const LogLine& line) {
    const std::optional<LoggedFailure> found = abort_in(line);
    if (!found) return;
    shows_training_ = true;
    events_.take_abort(line, *found);
    if (aborts_.empty() || aborts_.back().order < last_progress_line_) aborts_.push_back(*found);
    LoggedFailure& kept = aborts_.back();
    if (!kept.rank) kept.rank = found->rank;
    if (!kept.step) kept.step = found->step;
  }

  StepLineReader step_lines_;
  Accounts accounts_;
  LogSteps steps_;
  EventReader events_;
  WatchdogLines watchdog_;
  NcclLog nccl_;
  std::vector<LoggedFailure> aborts_;
  std::optional<LogEvent> last_evaluation_;
  bool shows_training_ = false;
  std::size_t bars_seen_ = 0;
  double retries_so_far_ = 0;
  std::int64_t last_line_ = 0;
  std::int64_t last_progress_line_ = 0;
};

}  // namespace

Evidence evidence_of_a_job(const std::string& path) {
  ByteStream stream(path);
  LogReader reader;
  for_each_log_line(stream, [&reader](const LogLine& line) {
    reader.take(line);
    return !reader.shows_training();
  });
  return reader.evidence();
}

void read_training_log(const Input& input, const ReadContext& context) {
  ByteStream stream(input.path, context.progress);
  LogReader reader;
  const LinesRead read = for_each_log_line(stream, [&reader](const LogLine& line) {
    reader.take(line);
    return true;
  });
  std::move(reader).send(input, stream, read, context.sink);
}

bool is_trainer_state(const Probe& file) {
  return begins_with(file.head, '{') && contains(file.head, "\"log_history\"") &&
         contains(file.head, "\"global_step\"") &&
         // ms-swift's log has a JSON object on each line, and repeats the history in its last.
         !contains(file.head, "}\n{");
}

/// Python writes NaN into it, which JSON parsers refuse. Each entry is read as the line that it would print.
void read_trainer_state(const Input& input, const ReadContext& context) {
  ByteStream stream(input.path, context.progress);
  std::string text = read_document(stream);
  std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  LogReader reader;
  std::int64_t number = 0;
  const bool is_whole = for_each_element(text, "log_history", [&](std::string_view entry) {
    reader.take({.text = entry, .whole = entry, .number = ++number});
  });
  if (!is_whole) stream.mark_cut_off();
  std::move(reader).send(input, stream, {}, context.sink);
}

}  // namespace ampscope::import
