#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "reports/wording/names.hpp"
#include "reports/wording/stacks.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::reports {
namespace {

constexpr std::string_view kRaiseTheLimit =
    "raise `torch._dynamo.config.recompile_limit` (before PyTorch 2.7, `cache_size_limit`) above their "
    "number";

std::string advice_for_guard(std::string_view guard) {
  const auto has = [guard](std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [guard](std::string_view part) { return contains(guard, part); });
  };
  if (has({"size mismatch", "stride mismatch", ".size()", ".stride()"}))
    return "Pad the inputs to a few shapes, or compile with `dynamic=True`.";
  if (has({"len(", "rank mismatch"}))
    return "Each length of a list, and each number of axes, needs a graph of its own. Pass one tensor of a "
           "fixed number of axes, and keep lists that grow outside the compiled function.";
  if (has({"GLOBAL_STATE", "requires_grad", "dtype mismatch", "dispatch key", ".training"}))
    return fmt::format("Each mode of calling it needs a graph of its own. Use fewer modes, or {}.",
                       kRaiseTheLimit);
  if (has({"_id(", ".__code__", "invalidated", "BACKEND_MATCH"}))
    return fmt::format(
        "It gets another object, class or function each time. Make that once, outside the loop. If there is "
        "a "
        "fixed set of them, {}.",
        kRaiseTheLimit);
  const std::size_t equals = guard.find(" == ");
  if (equals != std::string_view::npos && parse_number<double>(guard.substr(equals + 4)))
    return fmt::format(
        "The graph holds `{}` as a constant. Make it a tensor, such as a buffer that the loop changes with "
        "`fill_()`. If it chooses between branches or indexes a list, move that code out of the compiled "
        "function.",
        guard.substr(0, equals));
  return fmt::format(
      "Move the code that reads what the guard names out of the compiled function, or put it under "
      "`torch.compiler.disable`. If it has a few fixed values, {}. TORCH_LOGS=recompiles shows every guard "
      "that fails.",
      kRaiseTheLimit);
}

std::string steps_of(const std::vector<std::int64_t>& steps) {
  constexpr std::size_t kMostListed = 8;
  if (steps.size() == 1) return fmt::format("step {}", steps.front());
  return steps.size() <= kMostListed
             ? fmt::format("steps {}", fmt::join(steps, ", "))
             : fmt::format("{} steps from {} to {}", steps.size(), steps.front(), steps.back());
}

std::string message_of(const Recompiles& recompiles, const Finding& finding) {
  const std::string function = finding.source ? frame_text(*finding.source) : "a function";
  const std::string ranks = finding.ranks.empty() ? "" : " on " + ranks_text(finding.ranks);
  if (finding.cause == Cause::guard)
    return fmt::format("torch.compile compiled {} again in {}{}.", function, steps_of(recompiles.steps),
                       ranks);
  // A log gives only the last step before its warning.
  const char* const when = recompiles.evidence.empty() ? " from step {} on" : " after step {}";
  return fmt::format(
      "torch.compile reached its limit of recompilations for {}{}, and runs new inputs uncompiled{}.{}",
      function, ranks, finding.step ? fmt::format(fmt::runtime(when), *finding.step) : "",
      recompiles.steps.empty() ? ""
                               : fmt::format(" It had compiled it again in {}.", steps_of(recompiles.steps)));
}

}  // namespace

Wording word_details(const Recompiles& recompiles, const Subject& subject) {
  Wording wording{message_of(recompiles, subject.finding), advice_for_guard(recompiles.guard),
                  quotes_text(recompiles.evidence)};
  if (recompiles.compiling)
    wording.message += fmt::format(" Recompiling took {}{}.", duration_text(*recompiles.compiling),
                                   recompiles.other_functions > 0
                                       ? ", with " + counted(recompiles.other_functions, "other function")
                                       : "");
  if (recompiles.pace)
    wording.message += fmt::format(" A step then takes {} instead of {}.", duration_text(*recompiles.pace),
                                   duration_text(*recompiles.pace_before));
  if (!recompiles.guard.empty()) wording.evidence.push_back("The guard that failed: " + recompiles.guard);
  return wording;
}

}  // namespace ampscope::reports
