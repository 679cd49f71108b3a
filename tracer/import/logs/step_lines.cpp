#include "tracer/import/logs/step_lines.hpp"

#include <cmath>
#include <tuple>
#include <utility>

#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

using Kind = ValueName::Kind;

/// The first whose sign is in a line is taken. Each names the code that prints it. Other programs need no
/// row.
constexpr Dialect kDialects[] = {
    // training_log() in Megatron-LM, Megatron-DeepSpeed and GPT-NeoX
    {Printer::megatron,
     "number of skipped iterations",
     {.skips = Skips::since_last,
      .omits_bad_loss = true,
      .has_dummy_norm = true,
      .has_running_mean = true,
      .has_one_counter = true},
     false},
    // DeepSpeedEngine._report_progress(), ThroughputTimer.stop() and PipelineEngine.train_batch()
    {Printer::deepspeed, ", skipped=", {.skips = Skips::in_total, .has_one_counter = true}, false},
    {Printer::deepspeed, "RunningAvgSamplesPerSec=", {.has_one_counter = true}, false},
    {Printer::deepspeed, "iter time (s)", {.has_one_counter = true}},
    // fairseq's progress_bar.py
    {Printer::fairseq,
     "num_updates",
     {.skips = Skips::not_counted, .averages_scale = true, .has_one_counter = true},
     false},
    // The Hugging Face Trainer's callbacks, and an entry of trainer_state.json
    {Printer::transformers, "'loss':", {.has_one_counter = true}},
    {Printer::transformers, "\"loss\":", {.has_one_counter = true}},
    // torchtitan's MetricsProcessor.log()
    {Printer::torchtitan,
     "  tps: ",
     {.skips = Skips::never, .has_dummy_loss = true, .has_one_counter = true}},
    {Printer::torchtitan,
     "  wps: ",
     {.skips = Skips::never, .has_dummy_loss = true, .has_one_counter = true}},
    // NeMo's ProgressPrinter and DLLogger, with the mean of its TimingCallback's last steps
    {Printer::nemo, "reduced_train_loss", {.has_running_mean = true, .has_one_counter = true}},
    {Printer::other, "", {}},
};
/// tqdm's bar with a loss in it, as Lightning's. It is drawn before the step's values are set, and after.
constexpr Dialect kBar{Printer::lightning, "", {.last_line_stands = true, .has_running_mean = true}};
constexpr Dialect kEpochs{Printer::other, "", {.has_only_epochs = true, .has_one_counter = true}};
constexpr int kFormatsOfADialect = 1 << 24;

const Dialect& dialect_of(std::string_view text) {
  return *std::ranges::find_if(kDialects, [text](const Dialect& each) { return contains(text, each.sign); });
}

int format_of(const Dialect& dialect, int step_name, int loss_name) {
  if (&dialect == &kBar) return static_cast<int>(std::size(kDialects)) * kFormatsOfADialect;
  if (&dialect == &kEpochs)
    return static_cast<int>(std::size(kDialects) + 1) * kFormatsOfADialect + loss_name;
  const int place = static_cast<int>(&dialect - std::begin(kDialects)) * kFormatsOfADialect;
  return place + (dialect.printer == Printer::other ? loss_name * 4096 + step_name : 0);
}

/// Nothing for a number that no step has. From a million on, fairseq prints 1e+06.
std::optional<std::int64_t> as_step(double number) {
  return number >= 0 && number < 1e15 && number == std::floor(number) ? std::optional(std::llround(number))
                                                                      : std::nullopt;
}

/// The last decimal place of a time that is not 0, down to milliseconds.
double tick_of(double seconds) {
  for (const double tick : {1.0, 0.1, 0.01}) {
    if (std::abs(std::remainder(seconds, tick)) < 1e-6) return tick;
  }
  return 1e-3;
}

/// Whether the value is what the name usually means in this framework's lines.
bool fits(const ValueName& name, const NamedValue& found, const Dialect& dialect) {
  const auto member = name.member;
  if (member == &Progress::skipped) return dialect.habits.skips != Skips::not_shown;
  if (member == &Progress::memory_gib) return found.unit.starts_with('G') || contains(found.name, "GiB");
  // Megatron leaves out a loss that is NaN, and an auxiliary one must not stand in for it.
  if (name.kind == Kind::loss && dialect.habits.omits_bad_loss) return !name.is_partial;
  // fairseq's summary of an epoch has no separators, and means over the whole epoch.
  if (dialect.printer == Printer::fairseq && !found.has_separator)
    return member != &Progress::loss && member != &Progress::gradient_norm;
  if (dialect.printer == Printer::fairseq && name.kind == Kind::step)
    return contains(found.name, "num_updates");
  return name.kind != Kind::step || (found.unit.empty() && as_step(found.value));
}

void apply_habits(const LogHabits& habits, Progress& row) {
  if (habits.has_dummy_loss && row.loss < 0) row.loss.reset();
  if (habits.has_dummy_loss && row.tokens_per_second)
    row.device_tokens_per_second = std::exchange(row.tokens_per_second, {});
  if (int exponent = 0; habits.averages_scale && row.scale && std::frexp(*row.scale, &exponent) != 0.5)
    row.scale.reset();
  if (habits.has_one_counter) row.counts_in_epoch = false;
}

}  // namespace

struct StepLineReader::Reading {
  static constexpr int kNoName = 4095;
  static constexpr int kNamelessStep = kNoName - 1;

  Progress row;
  int step_name = kNoName;
  int loss_name = kNoName;
  std::size_t step_at = 0;
  std::size_t loss_at = std::string_view::npos;
  bool has_evaluations_step = false;
  std::optional<double> policy_loss;
  std::optional<double> evaluation_loss;

  void take_step(const NamedValue& found, int priority) {
    if (priority >= step_name || !as_step(found.value)) return;
    step_name = priority;
    step_at = found.at;
    row.step = as_step(found.value);
    row.total = found.total;
    row.counts_in_epoch = false;
  }

  /// A loop that spares itself the wait for the loss prints only "step 3/90" and a time.
  bool is_a_timed_step() const {
    return row.total && step_name < kNamelessStep && (row.clock || row.step_seconds || row.plain_seconds);
  }

  bool is_an_epochs_summary() const {
    return !row.step && !has_evaluations_step && row.loss && row.epoch && as_step(*row.epoch);
  }
};

const ValueName& StepLineReader::name_of(std::string_view text) {
  constexpr std::size_t kLongest = 64;
  constexpr std::size_t kMostNames = 1 << 14;
  text.remove_prefix(text.size() - std::min(text.size(), kLongest));
  if (const auto found = names_.find(text); found != names_.end()) return found->second;
  if (names_.size() == kMostNames) names_.clear();
  return names_.emplace(text, value_named(text)).first->second;
}

StepLineReader::Reading StepLineReader::read_values(std::string_view text, const Dialect& dialect) {
  Reading reading;
  std::vector<std::pair<std::optional<double> Progress::*, int>> priorities;
  priorities.reserve(16);
  find_named_values(text, values_);
  bool follows_epoch = false;
  for (const NamedValue& found : values_) {
    const ValueName& name = name_of(found.name);
    const bool is_in_epoch =
        std::exchange(follows_epoch, name.member == &Progress::epoch) && found.name.empty();
    if (name.kind == Kind::unknown && found.total &&
        (is_in_epoch ||
         (found.is_bracketed && text.substr(found.at).find(']') < text.substr(found.at).find(':')))) {
      reading.take_step(found, Reading::kNamelessStep);
      reading.row.counts_in_epoch = is_in_epoch && reading.step_name == Reading::kNamelessStep;
    }
    if (name.is_of_evaluation && name.kind == Kind::loss && !reading.evaluation_loss)
      reading.evaluation_loss = found.value;
    if (name.is_of_evaluation && name.kind == Kind::step) reading.has_evaluations_step = true;
    const bool is_of_training = !name.is_of_evaluation || name.member == &Progress::evaluation_seconds;
    if (name.kind == Kind::unknown || !is_of_training || !fits(name, found, dialect)) continue;
    if (name.member == &Progress::epoch) reading.row.names_last_epoch = found.total.has_value();
    // In verl's "lr(1e-4):0.1", the first number is a unit.
    if (name.member == &Progress::learning_rate && !found.has_separator && text[found.at - 1] == '(')
      continue;
    if (name.kind == Kind::step) reading.take_step(found, name.priority);
    if (name.kind == Kind::policy_loss) reading.policy_loss = found.value;
    if (name.member == nullptr) continue;
    auto kept = std::ranges::find(priorities, name.member, [](const auto& each) { return each.first; });
    if (kept == priorities.end()) kept = priorities.emplace(kept, name.member, Reading::kNoName);
    if (name.priority >= kept->second) continue;
    kept->second = name.priority;
    if (name.kind == Kind::loss)
      std::tie(reading.loss_name, reading.loss_at) = std::pair(name.priority, found.at);
    reading.row.*name.member = found.value * (found.is_seconds ? 1 : name.unit);
  }
  if (reading.policy_loss) {
    reading.row.has_policy_loss = std::isfinite(*reading.policy_loss);
    reading.row.loss = reading.row.has_policy_loss ? std::nullopt : reading.policy_loss;
  }
  return reading;
}

void StepLineReader::read(const LogLine& line, std::string_view text, const std::optional<Bar>& bar) {
  const Dialect& dialect = bar ? kBar : dialect_of(text);
  const std::size_t prefix =
      text.data() == line.whole.data() ? std::min(text.size(), line.whole.size() - line.text.size()) : 0;
  Reading reading = read_values(text, dialect);
  Progress& row = reading.row;
  // A placeholder for the loss makes a step line too.
  const bool has_values = row.loss || row.gradient_norm || row.has_policy_loss;
  apply_habits(dialect.habits, row);
  if (reading.evaluation_loss) found_.evaluation_loss = reading.evaluation_loss;
  if (reading.has_evaluations_step && !row.step && row.loss) found_.evaluation_loss = row.loss;
  if (bar) {
    if (bar->done == 0 || !has_values) return;
    row.step = bar->done;
    row.total = bar->total;
    row.counts_in_epoch = row.epoch && contains(text.substr(0, text.find("%|")), "poch");
    take_times(*bar, row);
  }
  const bool is_trainers = dialect.printer == Printer::transformers && text.ends_with('}') &&
                           (row.epoch || contains(text, "learning_rate"));
  const bool is_of_an_epoch = dialect.printer == Printer::other && reading.is_an_epochs_summary();
  if (is_of_an_epoch) row.step = as_step(*row.epoch);
  if ((!row.step && !is_trainers) || contains(text, "train_steps_per_second")) return;
  if (!has_values && dialect.needs_values &&
      !(dialect.printer == Printer::other && reading.is_a_timed_step())) {
    if (line.whole.ends_with(']') && !contains(text, "\n"))
      open_[line.speaker] = {std::string(line.whole), prefix, line};
    return;
  }
  if (dialect.habits.omits_bad_loss && !row.skipped) return;

  // A host's name may have any word in it, so only what the program printed can mark an evaluation.
  const std::size_t head_end = bar              ? text.find("%|")
                               : is_of_an_epoch ? reading.loss_at
                                                : std::min(reading.step_at, reading.loss_at);
  const std::string_view head = text.substr(0, head_end);
  const bool may_be_evaluation =
      dialect.printer >= Printer::fairseq && dialect.printer != Printer::transformers;
  if (may_be_evaluation && head_end > prefix && speaks_of_evaluation(head.substr(prefix))) {
    if (row.loss) found_.evaluation_loss = row.loss;
    return;
  }
  // The Trainer prints four digits of its time.
  if (row.clock && !bar)
    row.clock_tick =
        std::max(tick_of(*row.clock), dialect.printer == Printer::transformers ? *row.clock / 1e3 : 0);
  if (const auto time = bar ? std::nullopt : times_.last_in(head); time && time->is_loggers) {
    row.clock = time->seconds;
    row.clock_tick = time->tick;
  }
  static const RE2 kRank(R"((?:\[Rank |rank:)(\d{1,6})\]? step=)");
  if (int rank = 0; dialect.printer == Printer::deepspeed && find(text, kRank, &rank)) row.rank = rank;
  row.line = line.number;
  const Dialect& kind = is_of_an_epoch ? kEpochs : dialect;
  found_.steps.push_back({format_of(kind, reading.step_name, reading.loss_name), &kind, line.speaker, row});
}

void StepLineReader::close(const OpenStep& step) {
  const std::string text = step.text + '\n';
  read({.text = std::string_view(text).substr(step.prefix),
        .whole = text,
        .speaker = step.line.speaker,
        .number = step.line.number},
       text, {});
}

/// OLMo prints the step in one line, and then each value as "name=1" in a line of its own.
bool StepLineReader::continues_a_step(const LogLine& line) {
  constexpr std::int64_t kMostLines = 200;
  constexpr std::size_t kLongestValue = 200;
  static const RE2 kValue(R"(^\s*[\w/ ().-]+=\S+$)");
  const auto open = open_.find(line.speaker);
  if (open != open_.end() && line.own_number - open->second.line.own_number < kMostLines &&
      line.text.size() < kLongestValue && find(line.text, kValue)) {
    open->second.text.append(" | ").append(line.text);
    return true;
  }
  if (open != open_.end()) close(open_.extract(open).mapped());
  return false;
}

const StepLines& StepLineReader::take(const LogLine& line, const std::optional<Bar>& bar) {
  found_.steps.clear();
  found_.evaluation_loss.reset();
  if (continues_a_step(line)) return found_;
  std::string_view text = line.whole.substr(0, line.whole.find_last_not_of(" \t") + 1);
  if (bar) {
    const std::size_t end = std::min(text.find(']', text.find("%|")), text.size() - 1) + 1;
    read(line, text.substr(0, end), bar);
    text.remove_prefix(end);
  }
  if (!text.empty()) read(line, text, {});
  return found_;
}

const StepLines& StepLineReader::finish() {
  found_ = {};
  for (const auto& [speaker, step] : std::exchange(open_, {})) close(step);
  return found_;
}

}  // namespace ampscope::import
