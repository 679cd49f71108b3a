#include "tracer/import/logs/log_facts.hpp"

#include <fmt/format.h>

#include <memory>
#include <vector>

#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

using P = Progress;

/// A number after its name, as in `size: 1`, `'size': '1'` or `size ..... 1`.
struct Fact {
  Fact(std::optional<double> JobFacts::* to, std::string_view name)
      : member(to),
        pattern(std::make_shared<RE2>(
            fmt::format(R"((?:^|[^\w/])(?:{})['"]?\s*(?:[:=]|\.\.+)?\s*['"]?{})", name, kNumberPattern))) {}

  void read(std::string_view text, JobFacts& facts) const {
    if (std::string value; !(facts.*member) && find(text, *pattern, &value)) facts.*member = number_in(value);
  }

  std::optional<double> JobFacts::* member;
  std::shared_ptr<const RE2> pattern;
};

/// torchtitan gives the size of each dimension of its mesh.
std::optional<double> devices_in(std::string_view text) {
  static const RE2 kMesh(
      R"(Building (?:\d+-D )?device mesh with (?:\[[^\]]*\], \[|parallelism: )([^\]]*?)(?:\]|, ep=))");
  static const RE2 kSize(R"((\d{1,6}))");
  re2::StringPiece sizes;
  if (!find(text, kMesh, &sizes)) return std::nullopt;
  double devices = 1;
  for (int size = 0; RE2::FindAndConsume(&sizes, kSize, &size);) devices *= size;
  return devices;
}

}  // namespace

void JobFacts::take(std::string_view text) {
  static const std::vector<Fact> kFacts{
      {&JobFacts::world_size, R"(using world size|world_size \.+|registered\. Starting with)"},
      {&JobFacts::batch_size, R"(train_batch_size \.+|global batch size|Total train batch size \([^)]*\))"},
      {&JobFacts::sequence_length, R"(seq_length \.+|sequence length)"},
      {&JobFacts::tokens_per_step, "tokens per iteration will be"},
      {&JobFacts::train_samples_per_second, R"(train_samples_per_second['"])"},
      {&JobFacts::train_steps_per_second, R"(train_steps_per_second['"])"}};
  static const std::vector<Fact> kSummary{{&JobFacts::train_seconds, R"(train_runtime['"])"},
                                          {&JobFacts::last_epoch, R"(epoch['"])"}};
  if (!world_size) world_size = devices_in(text);
  for (const Fact& fact : kFacts) fact.read(text, *this);
  if (!contains(text, "train_steps_per_second")) return;
  for (const Fact& fact : kSummary) fact.read(text, *this);
}

std::optional<PauseLine> pause_in(const LogLine& line) {
  // Megatron's timers, in milliseconds. The second number is the slowest rank's.
  static const RE2 kTimer(R"((?:\b(save-checkpoint)[\w-]*|\bevaluate) ?\.*: (?:\([\d.]+, )?(\d+\.\d+))");
  static const RE2 kBegins(
      "([Ss]av(?:e|ing) (?:model )?checkpoint (?:at|to|into) |Saving the checkpoint)|validation "
      "(?:loss|results) at iteration|Validation[ :]|\\(val\\) +\\[|Test: +\\[");
  static const RE2 kRestart("loading .*checkpoint from|using world size|exiting program");
  static const RE2 kTitan(R"(Finished (?:saving|staging) the checkpoint.*in (\d+\.\d+) seconds)");
  static const RE2 kTrainer(R"(['"](eval_\w*)runtime['"]: ['"]?(\d[\d.e+-]*)(?:.*epoch['"]: ([^,}]*))?)");
  static const RE2 kRetries(
      R"((\d{1,9}) (?:(CUDA memory allocation retries)|pytorch allocator cache flushes))");
  std::string name;
  std::string time;
  std::string epoch;
  if (find(line.whole, kTimer, &name, &time) || find(line.whole, kBegins, &name)) {
    return PauseLine{line.number, name.empty() ? &P::evaluation_seconds : &P::checkpoint_seconds,
                     std::to_string(line.number), number_in(time).value_or(0) / 1e3};
  }
  if (find(line.whole, kTitan, &time))
    return PauseLine{line.number, &P::checkpoint_seconds, "", *number_in(time)};
  if (find(line.whole, kTrainer, &name, &time, &epoch))
    return PauseLine{line.number, &P::evaluation_seconds, name + epoch, *number_in(time)};
  if (find(line.whole, kRetries, &time, &name))
    return PauseLine{line.number, &P::allocator_retries, std::to_string(line.number), *number_in(time),
                     !name.empty()};
  if (contains(line.whole, "Recompiling function")) return PauseLine{line.number, &P::compilation_seconds};
  return find(line.whole, kRestart) ? std::optional(PauseLine{line.number}) : std::nullopt;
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
