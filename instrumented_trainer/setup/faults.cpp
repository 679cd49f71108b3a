#include "instrumented_trainer/setup/faults.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "instrumented_trainer/setup/text.hpp"
#include "instrumented_trainer/setup/usage_error.hpp"

namespace ampscope::trainer {
namespace {

using Kind = Fault::Kind;

struct Syntax {
  std::string_view name;
  Kind kind;
  Phase phase;
  std::string_view keys;
};

constexpr Syntax kSyntaxes[] = {
    {"late", Kind::late, Phase::forward, "rank,step,every,phase,ms"},
    {"slow_input", Kind::slow_input, Phase::data, "rank,step,every,ms"},
    {"hang", Kind::hang, Phase::forward, "rank,step,phase"},
    {"nonfinite", Kind::nonfinite, Phase::backward, "rank,step,every,phase,value,attempts,layer"},
    {"diverge", Kind::diverge, Phase::outside, "rank,step,every"}};

std::size_t position_in(std::string_view list, const std::string& word, const std::string& what) {
  const auto words = split(list, ',');
  const auto found = std::ranges::find(words, word);
  refuse_if(found == words.end(), what + " is one of " + std::string(list) + ", not '" + word + "'");
  return found - words.begin();
}

template <typename Number>
Number at_least(Number low, const std::string& key, const std::string& text) {
  const auto value = to_number<Number>(text);
  refuse_if(
      !(value && *value >= low && *value <= 1e9),
      key + " takes a number from " + std::to_string(static_cast<int>(low)) + " to 10^9, not '" + text + "'");
  return *value;
}

void set_field(Fault& fault, const std::string& key, const std::string& value) {
  if (key == "rank") fault.rank = at_least(0, key, value);
  if (key == "step") fault.step = at_least(0, key, value);
  if (key == "every") fault.every = at_least(1, key, value);
  if (key == "attempts") fault.attempts = at_least(1, key, value);
  if (key == "ms") fault.milliseconds = at_least(0.0, key, value);
  if (key == "layer") {
    refuse_if(value.empty(), "layer takes the name of a layer");
    fault.layer = value;
  }
  if (key == "phase") {
    fault.phase = static_cast<Phase>(position_in("data,forward,backward,optimizer,outside", value, key));
  }
  if (key == "value" && position_in("nan,inf", value, key) == 1) {
    fault.value = std::numeric_limits<double>::infinity();
  }
}

Fault read_fault(const std::string& text) {
  const auto parts = split(text, ':');
  const Syntax& syntax =
      kSyntaxes[position_in("late,slow_input,hang,nonfinite,diverge", parts[0], "the kind")];
  Fault fault{.text = text, .kind = syntax.kind, .phase = syntax.phase};
  bool has_delay = false;
  for (std::size_t i = 1; i < parts.size(); ++i) {
    const auto field = split(parts[i], '=');
    refuse_if(field.size() != 2, "write '" + parts[i] + "' as KEY=VALUE");
    position_in(syntax.keys, field[0], "a key of " + parts[0]);
    set_field(fault, field[0], field[1]);
    has_delay |= field[0] == "ms";
  }
  refuse_if(!has_delay && syntax.keys.ends_with("ms"), "say how long, with :ms=N");
  refuse_if(!fault.rank && fault.kind != Kind::slow_input && fault.kind != Kind::nonfinite,
            "say which rank, with :rank=N");
  refuse_if(fault.kind == Kind::nonfinite && fault.phase != Phase::forward && fault.phase != Phase::backward,
            "a non-finite value goes in the forward or the backward phase");
  return fault;
}

bool strikes(const Fault& fault, Phase phase, Attempt attempt) {
  if (fault.phase != phase || (fault.attempts && attempt.number >= *fault.attempts)) return false;
  const std::int64_t since = attempt.step - fault.step.value_or(0);
  if (fault.every) return since >= 0 && since % *fault.every == 0;
  return !fault.step || since == 0;
}

}  // namespace

Fault parse_fault(const std::string& text) {
  try {
    return read_fault(text);
  } catch (const UsageError& error) {
    throw UsageError("--inject " + text + ": " + error.what());
  }
}

Injector::Injector(std::vector<Fault> faults, int rank) : faults_(std::move(faults)) {
  std::erase_if(faults_, [rank](const Fault& fault) { return fault.rank.value_or(rank) != rank; });
}

void Injector::stall(Phase phase, Attempt attempt) const {
  for (const Fault& fault : faults_) {
    if (!strikes(fault, phase, attempt)) continue;
    if (fault.kind == Kind::hang) {
      for (;;) pause();
    }
    std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(fault.milliseconds));
  }
}

std::optional<double> Injector::poison(Phase phase, Attempt attempt, const std::string& layer) const {
  for (const Fault& fault : faults_) {
    if (fault.kind == Kind::nonfinite && fault.layer == layer && strikes(fault, phase, attempt))
      return fault.value;
  }
  return std::nullopt;
}

bool Injector::diverges(std::int64_t step) const {
  return std::ranges::any_of(faults_, [step](const Fault& fault) {
    return fault.kind == Kind::diverge && strikes(fault, fault.phase, {step});
  });
}

}  // namespace ampscope::trainer
