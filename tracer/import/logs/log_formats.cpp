#include "tracer/import/logs/log_formats.hpp"

#include <fmt/format.h>
#include <re2/set.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <map>
#include <memory>
#include <vector>

#include "tracer/import/logs/progress_bars.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

/// A number after its name, as in `loss: 1`, `loss=1`, `'loss': '1'` or `loss ..... 1`.
template <typename Row>
struct Field {
  Field(std::optional<double> Row::* to, std::string_view name, double unit = 1)
      : member(to),
        pattern(std::make_shared<RE2>(
            fmt::format(R"((?:^|[^\w/]|\d/)(?:{})['"]?\s*(?:[:=]|\.\.+)?\s*['"]?{})", name, kNumberPattern))),
        factor(unit) {}

  void read(std::string_view text, Row& row) const {
    if (std::string value; !(row.*member) && find(text, *pattern, &value))
      row.*member = *number_in(value) * factor;
  }

  std::optional<double> Row::* member;
  std::shared_ptr<const RE2> pattern;
  double factor;
};

enum class Clock {
  none,
  logger,  ///< The line has the time of Python's logging module.
  stamp,   ///< It may begin with Megatron's date and time.
  bar,     ///< The line is a progress bar of one epoch, which gives the step too.
};

struct LogFormat {
  Printer printer;
  const char* line;       ///< Tells the format. It reaches past the loss, which a cut could falsify.
  const char* step = "";  ///< The name of the step's number.
  Clock clock = Clock::none;
  LogHabits habits;
  std::vector<Field<Progress>> fields;
};

using P = Progress;

/// The first that fits a line is taken. Each names the code that prints it.
const std::vector<LogFormat>& log_formats() {
  static const std::vector<LogFormat> kFormats{
      // training_log() in Megatron-LM, Megatron-DeepSpeed and GPT-NeoX
      {.printer = Printer::megatron,
       .line = R"(iteration\s+\d+\s*/\s*\d+\s*\|.*number of skipped iterations:\s*\d)",
       .step = "iteration",
       .clock = Clock::stamp,
       .habits = {.skips = Skips::since_last, .omits_bad_loss = true, .has_dummy_norm = true},
       .fields = {{&P::loss, R"(lm[ _-]loss|\| loss)"},
                  {&P::gradient_norm, "grad[ _]norm"},
                  {&P::scale, "loss scale"},
                  {&P::skipped, "number of skipped iterations"},
                  {&P::nan_losses, "number of nan iterations"},
                  {&P::step_seconds, R"(elapsed time per iteration \(ms\))", 1e-3},
                  {&P::step_seconds, R"(elapsed time per iteration \(s\))"},
                  {&P::samples, "global batch size"},
                  {&P::samples_per_second, "samples/sec|samples per second"},
                  {&P::tokens_so_far, "consumed tokens"},
                  {&P::tflops, R"(TFLOP/s/GPU\)|TFLOPs)"}}},
      // DeepSpeedEngine._report_progress()
      {.printer = Printer::deepspeed,
       .line = R"(step=\d+, skipped=\d+,)",
       .step = "step",
       .clock = Clock::logger,
       .habits = {.skips = Skips::in_total},
       .fields = {{&P::skipped, "skipped"}}},
      // DeepSpeed's ThroughputTimer.stop()
      {.printer = Printer::deepspeed,
       .line = R"(/global_step=\d+, RunningAvgSamplesPerSec=)",
       .step = "global_step",
       .clock = Clock::logger,
       .fields = {{&P::samples_per_second, "CurrSamplesPerSec"}, {&P::memory_gib, "MaxMemAllocated"}}},
      // DeepSpeed's PipelineEngine.train_batch()
      {.printer = Printer::deepspeed,
       .line = R"(steps: \d+ loss: .*iter time \(s\): .*samples/sec)",
       .step = "steps",
       .fields = {{&P::loss, "loss"},
                  {&P::step_seconds, R"(iter time \(s\))"},
                  {&P::samples_per_second, "samples/sec"}}},
      // fairseq's progress_bar.py. An epoch's summary has no "=", and means over the whole epoch.
      {.printer = Printer::fairseq,
       .line = R"re(\bnum_updates"?(?:=|: "?| )\d.*\b(?:loss_scale|gnorm)"?[=: ])re",
       .step = "num_updates",
       .habits = {.skips = Skips::not_counted, .averages_scale = true},
       .fields = {{&P::loss, R"(loss"?[=:])"},
                  {&P::gradient_norm, R"(gnorm"?[=:])"},
                  {&P::scale, "loss_scale"},
                  {&P::tokens, "wpb"},
                  {&P::tokens_per_second, "wps"},
                  {&P::steps_per_second, "ups"},
                  {&P::samples, "bsz"}}},
      // The Hugging Face Trainer's ProgressCallback and PrinterCallback, and an entry of trainer_state.json
      {.printer = Printer::transformers,
       .line =
           R"(\{.*(?:['"]loss['"]:.*['"](?:epoch|learning_rate|step)['"]:|['"]epoch['"]:.*['"]loss['"]:).*\})",
       .step = R"(step['"]|global_step/max_steps['"])",
       .fields = {{&P::loss, R"(loss['"])"},
                  {&P::gradient_norm, R"(grad_norm['"])"},
                  {&P::epoch, R"(epoch['"])"},
                  {&P::clock, R"(train_runtime['"])"},
                  {&P::tokens_so_far, R"(num_input_tokens_seen['"])"}}},
      // torchtitan's MetricsProcessor.log()
      {.printer = Printer::torchtitan,
       .line = R"(\bstep: +\d+ +loss: +\S+ .*\b(?:tps|wps): )",
       .step = "step:",
       .clock = Clock::logger,
       .habits = {.skips = Skips::never, .has_dummy_loss = true},
       .fields = {{&P::loss, "loss"},
                  {&P::gradient_norm, "grad_norm"},
                  {&P::device_tokens_per_second, "tps|wps"},
                  {&P::tflops, "tflops"},
                  {&P::memory_gib, "memory"}}},
      // NeMo 2's ProgressPrinter
      {.printer = Printer::nemo,
       .line = R"(Training epoch \d+, iteration \d+/\d+ \|.*reduced_train_loss: \S+ )",
       .step = "global_step",
       .fields = {{&P::loss, "reduced_train_loss"},
                  {&P::gradient_norm, "grad_norm"},
                  {&P::scale, "loss_scale"},
                  {&P::step_seconds, "train_step_timing in s"},
                  {&P::samples, "global_batch_size"},
                  {&P::tflops, "(?i:tflops)_per_(?:sec_per_gpu|GPU)"}}},
      // Lightning's TQDMProgressBar, which NeMo 1 uses too. It is drawn before the step's values are set, and
      // after.
      {.printer = Printer::lightning,
       .line = R"(Epoch \d+:.*\| *\d+/\d+ \[.*loss\w*=.*\])",
       .clock = Clock::bar,
       .habits = {.last_line_stands = true},
       .fields = {{&P::loss, "(?:reduced_)?train(?:ing)?[_/]loss(?:_step)?="},
                  {&P::loss, "loss(?:_step)?="},
                  {&P::gradient_norm, "grad_norm(?:_step)?"},
                  {&P::step_seconds, "train_step_timing in s"},
                  {&P::epoch, "Epoch"}}},
  };
  return kFormats;
}

/// Nothing for a number that no step has.
std::optional<std::int64_t> as_step(std::optional<double> number) {
  return number >= 0 && number < 1e15 ? std::optional(std::llround(*number)) : std::nullopt;
}

/// The table, ready to be matched.
class Matcher {
 public:
  Matcher() {
    for (const LogFormat& format : log_formats()) {
      lines_.Add(format.line, nullptr);
      steps_.emplace_back(&Number::value, format.step);
    }
    lines_.Compile();
  }

  std::optional<int> format_of(std::string_view text) const {
    std::vector<int> fitting;
    if (!lines_.Match({text.data(), text.size()}, &fitting)) return std::nullopt;
    return std::ranges::min(fitting);
  }

  /// From a million on, fairseq prints 1e+06.
  std::optional<std::int64_t> step_in(std::string_view text, int format) const {
    Number number;
    steps_[static_cast<std::size_t>(format)].read(text, number);
    return as_step(number.value);
  }

 private:
  struct Number {
    std::optional<double> value;
  };
  RE2::Set lines_{RE2::DefaultOptions, RE2::UNANCHORED};
  std::vector<Field<Number>> steps_;
};

/// A collector's time says when a buffer was flushed, so only the one that stands where the logger puts it
/// counts.
std::optional<double> time_in(std::string_view whole, Clock clock) {
  static const std::string kTime = R"((\d{4})-(\d\d)-(\d\d) (\d\d):(\d\d):(\d\d))";
  static const RE2 kLogger(kTime + R"(,(\d{3})(?:\] \[INFO\]| - \S+ - INFO))");
  static const RE2 kStamp(kTime + R"((?:\.(\d{3})\d*)?\] iteration )");
  int year = 0;
  unsigned month = 0;
  unsigned day = 0;
  int hours = 0;
  int minutes = 0;
  int seconds = 0;
  std::string milliseconds;
  if (!find(whole, clock == Clock::stamp ? kStamp : kLogger, &year, &month, &day, &hours, &minutes, &seconds,
            &milliseconds))
    return std::nullopt;
  const std::chrono::sys_days date =
      std::chrono::year(year) / std::chrono::month(month) / std::chrono::day(day);
  return static_cast<double>(date.time_since_epoch().count()) * 86400 + hours * 3600 + minutes * 60 +
         seconds + number_in(milliseconds).value_or(0) / 1e3;
}

/// torchtitan gives the size of each dimension of its mesh.
std::optional<double> devices_in(std::string_view text) {
  static const RE2 kMesh(R"(Building \d+-D device mesh with \[[^\]]*\], \[([\d, ]+)\])");
  static const RE2 kSize(R"((\d{1,6}))");
  re2::StringPiece sizes;
  if (!find(text, kMesh, &sizes)) return std::nullopt;
  double devices = 1;
  for (int size = 0; RE2::FindAndConsume(&sizes, kSize, &size);) devices *= size;
  return devices;
}

/// Python reports a signal as a negative exit code.
ErrorLine exit_status(const LogLine& line, int code, std::optional<int> rank) {
  // A launcher stops the other workers, and NCCL's watchdog aborts one that waits.
  const bool is_a_cause = code < 0 && code != -SIGTERM && code != -SIGABRT;
  ErrorLine error{line.number, is_a_cause ? ErrorLine::Weight::killed : ErrorLine::Weight::exit_status, rank};
  (code < 0 ? error.ending.signal : error.ending.exit_code) = std::abs(code);
  return error;
}

}  // namespace

void Progress::fill_from(const Progress& other) {
  for (const auto member : {&P::loss, &P::gradient_norm, &P::scale, &P::samples, &P::tokens,
                            &P::samples_per_second, &P::tflops, &P::memory_gib}) {
    if (!(this->*member)) this->*member = other.*member;
  }
}

std::optional<ProgressLine> progress_in(const LogLine& line) {
  static const Matcher kMatcher;
  static const RE2 kRank(R"((?:\[Rank |rank:)(\d{1,6})\]? step=)");
  const std::optional<int> index = kMatcher.format_of(line.text);
  if (!index) return std::nullopt;
  const LogFormat& format = log_formats()[static_cast<std::size_t>(*index)];
  Progress row{.line = line.number};
  for (const Field<Progress>& field : format.fields) field.read(line.text, row);
  if (int rank = 0; find(line.text, kRank, &rank)) row.rank = rank;

  if (format.clock == Clock::bar) {
    const std::optional<Bar> bar = bar_in(line.text);
    if (!bar || bar->done == 0) return std::nullopt;
    row.step =
        as_step(row.epoch.value_or(0) * static_cast<double>(bar->total) + static_cast<double>(bar->done));
    take_times(*bar, row);
  } else {
    row.step = kMatcher.step_in(line.text, *index);
  }
  if (format.clock == Clock::logger || format.clock == Clock::stamp) {
    row.clock = time_in(line.whole, format.clock);
    row.clock_tick = format.clock == Clock::logger ? 1e-3 : 1;
  }
  // The Trainer prints four digits.
  if (format.clock == Clock::none && row.clock) row.clock_tick = *row.clock / 1e3;
  if (!row.step && format.printer != Printer::transformers) return std::nullopt;
  if (format.habits.has_dummy_loss && row.loss < 0) row.loss.reset();
  if (int exponent = 0; format.habits.averages_scale && row.scale && std::frexp(*row.scale, &exponent) != 0.5)
    row.scale.reset();
  return ProgressLine{*index, format.printer, format.habits, row};
}

void JobFacts::take(std::string_view text) {
  static const RE2 kAny(
      R"(world.size|[nl]_batch_size |batch size[^:]|seq_length|train_steps_per_second|device mesh)");
  // The Trainer's, Lightning's and Megatron's.
  static const RE2 kEvaluation(fmt::format(
      R"((?:eval_\w*loss['"]: ['"]?|\bval[_/]loss=|validation loss at [^|]*\| lm[ _]loss value: ){})",
      kNumberPattern));
  static const std::vector<Field<JobFacts>> kFacts{
      {&JobFacts::world_size, R"(using world size|world_size \.+)"},
      {&JobFacts::batch_size, R"(train_batch_size \.+|global batch size|Total train batch size \([^)]*\))"},
      {&JobFacts::sequence_length, R"(seq_length \.+|sequence length)"},
      {&JobFacts::train_samples_per_second, R"(train_samples_per_second['"])"},
      {&JobFacts::train_steps_per_second, R"(train_steps_per_second['"])"}};
  static const std::vector<Field<JobFacts>> kSummary{{&JobFacts::train_seconds, R"(train_runtime['"])"},
                                                     {&JobFacts::last_epoch, R"(epoch['"])"}};
  if (std::string loss; find(text, kEvaluation, &loss)) last_evaluation_loss = number_in(loss);
  if (!find(text, kAny)) return;
  if (!world_size) world_size = devices_in(text);
  for (const auto& fact : kFacts) fact.read(text, *this);
  if (!contains(text, "train_steps_per_second")) return;
  for (const auto& fact : kSummary) fact.read(text, *this);
}

std::optional<PauseLine> pause_in(const LogLine& line) {
  static const RE2 kAny("checkpoint|evaluate|_runtime|validation loss|using world size|exiting program");
  // Megatron's timers, in milliseconds. The second number is the slowest rank's.
  static const RE2 kTimer(R"((?:\b(save-checkpoint)[\w-]*|\bevaluate) ?\.*: (?:\([\d.]+, )?(\d+\.\d+))");
  static const RE2 kMegatronBegins("(saving checkpoint) at iteration|validation loss at iteration");
  static const RE2 kRestart("loading .*checkpoint from|using world size|exiting program");
  static const RE2 kTitan(R"(Finished (?:saving|staging) the checkpoint.*in (\d+\.\d+) seconds)");
  static const RE2 kTrainer(R"(['"](eval_\w*)runtime['"]: ['"]?(\d[\d.e+-]*)(?:.*epoch['"]: ([^,}]*))?)");
  if (!find(line.whole, kAny)) return std::nullopt;
  std::string name;
  std::string time;
  std::string epoch;
  if (find(line.whole, kTimer, &name, &time) || find(line.whole, kMegatronBegins, &name)) {
    return PauseLine{line.number, name.empty() ? &P::evaluation_seconds : &P::checkpoint_seconds,
                     std::to_string(line.number), number_in(time).value_or(0) / 1e3};
  }
  if (find(line.whole, kTitan, &time))
    return PauseLine{line.number, &P::checkpoint_seconds, "", *number_in(time)};
  if (find(line.whole, kTrainer, &name, &time, &epoch))
    return PauseLine{line.number, &P::evaluation_seconds, name + epoch, *number_in(time)};
  return find(line.whole, kRestart) ? std::optional(PauseLine{line.number}) : std::nullopt;
}

std::optional<ErrorLine> exception_in(const LogLine& line) {
  // In the whole line, since a name such as "torch.OutOfMemoryError: " looks like a host's prefix.
  static const RE2 kException(
      R"((?:^|[\s:\]])(?:\w+\.)*((?:(?:[A-Z]\w*)?(?:Error|Exception)|KeyboardInterrupt|StopIteration)(?:: .*|:?$)))");
  static const RE2 kSource(R"(^\s*(?:raise|except|File) )");
  static const RE2 kRank(R"(\[rank(\d{1,6})\])");
  static const RE2 kOfLauncher(
      R"(^(?:ChildFailedError|Process(?:Raised|Exited)Exception)|^CalledProcessError.*python)");
  static const RE2 kOfPeer(
      "gloo/transport|Timed out waiting|Dist(?:Network|Store)Error|ncclRemoteError|communicator was aborted"
      "|Watchdog caught|remote process exit|Connection (?:closed|reset) by peer|Broken pipe");
  static const RE2 kSignal(R"(^SignalException: .*got signal: (\d{1,2}))");
  constexpr std::size_t kLongest = 2000;
  std::string text;
  if (find(line.text, kSource) || !find(line.whole, kException, &text)) return std::nullopt;
  if (int signal = 0; find(text, kSignal, &signal))
    return ErrorLine{line.number, ErrorLine::Weight::exit_status, {}, {.signal = signal}};
  ErrorLine error{.line = line.number, .rank = line.speaker.rank};
  if (int rank = 0; find(line.whole, kRank, &rank)) error.rank = rank;
  if (find(text, kOfPeer)) error.weight = ErrorLine::Weight::lost_contact;
  if (find(text, kOfLauncher)) error = {line.number, ErrorLine::Weight::launchers_exception};
  error.ending.exception = text.substr(0, text.size() > kLongest ? text.rfind(' ', kLongest) : text.size());
  return error;
}

std::optional<ErrorLine> exit_status_in(const LogLine& line) {
  // torchrun's and DeepSpeed's. The first has only a rank within its machine.
  static const RE2 kCode(R"((?:failed \(exitcode:|exits with return code =) (-?[1-9]\d{0,2})\b)");
  static const RE2 kMpi(R"(process rank (\d{1,6}) with PID .* exited on signal (\d{1,2}))");
  // A task may be a launcher of several ranks.
  static const RE2 kSlurm(R"(srun: error: \S+ tasks? [\d,-]+: (?:Exited with exit code (\d{1,3})|(\w+)))");
  static const std::map<std::string, int> kSignals{{"Killed", SIGKILL},
                                                   {"Out", SIGKILL},
                                                   {"Segmentation", SIGSEGV},
                                                   {"Bus", SIGBUS},
                                                   {"Aborted", SIGABRT}};
  int code = 0;
  if (find(line.whole, kCode, &code)) return exit_status(line, code, std::nullopt);
  if (int rank = 0; find(line.whole, kMpi, &rank, &code)) return exit_status(line, -code, rank);
  std::string number;
  std::string word;
  if (!find(line.whole, kSlurm, &number, &word)) return std::nullopt;
  if (const auto given = parse_number<int>(number)) return exit_status(line, *given, std::nullopt);
  const auto signal = kSignals.find(word);
  return signal != kSignals.end() ? std::optional(exit_status(line, -signal->second, std::nullopt))
                                  : std::nullopt;
}

std::optional<LoggedFailure> abort_in(const LogLine& line) {
  // Each asks for the exception's name or a number, which the same words lack in a traceback's source line.
  static const RE2 kNotFinite(
      // Megatron's rerun_state_machine.py, and the assertions before it
      R"(Unexpected result -?(?:nan|inf)\b|Rank \d+: found (?:NaN|Inf) in local)"
      // clip_grad_norm_(error_if_nonfinite=True), and autograd's anomaly mode
      R"(|Error: The total norm of order \S+ for gradients .* is non-finite|Error: Function '\w+' returned nan values)"
      // fairseq's trainer.py, and checks of the user's own
      R"(|Error: gradients are Nan/Inf|(?:Error|Exception): (?i:[\w ]{0,24}loss (?:is|became) (?:nan|inf|not finite|non-finite)\b))");
  static const RE2 kLowestScale(
      R"(Exception: Current loss scale already at minimum|Minimum loss scale reached \(\d)");
  static const RE2 kRank(R"(\b[Rr]ank (\d{1,6})(?:, node|: found| at iteration))");
  static const RE2 kStep(R"(\biteration #?(\d{1,15}))");
  const bool not_finite = find(line.text, kNotFinite);
  if (!not_finite && !find(line.text, kLowestScale)) return std::nullopt;
  LoggedFailure failure{.order = line.number,
                        .kind = not_finite ? FailureKind::not_finite : FailureKind::lowest_scale};
  if (int rank = 0; find(line.text, kRank, &rank)) failure.rank = rank;
  if (std::int64_t step = 0; find(line.text, kStep, &step)) failure.step = step;
  return failure;
}

}  // namespace ampscope::import
