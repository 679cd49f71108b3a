#include "reports/wording/names.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "reports/wording/units.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::reports {
namespace {

std::string routine_text(const AmpReason& reason) {
  const std::int64_t isolated = reason.count - reason.in_search - reason.from_probing;
  std::vector<std::string> parts;
  if (reason.in_search > 0)
    parts.push_back(fmt::format("{} while the loss scale was first settling", reason.in_search));
  if (reason.from_probing > 0)
    parts.push_back(fmt::format("{} when the scaler tried a higher scale", reason.from_probing));
  if (isolated > 0) parts.push_back(fmt::format("{} isolated", isolated));
  return fmt::format("{}: {}", counted(reason.count, "overflow"), fmt::join(parts, ", "));
}

std::string scalers_reason(const AmpReason& reason) {
  using enum AmpReason::Kind;
  const std::string since = reason.step ? fmt::format(" since step {}", *reason.step) : "";
  switch (reason.kind) {
    case nothing_shown:
      return "the input does not show whether any step was skipped (`ampscope record` captures that)";
    case outcomes_unknown:
      return "the trace does not show whether any step was skipped";
    case poisoned:
      return fmt::format("gradients containing Inf or NaN were applied to the weights at step {}",
                         *reason.step);
    case loss_not_finite:
      return fmt::format("the loss or the gradient norm has been Inf or NaN{}, and no step was skipped",
                         since);
    case applied_not_finite:
      return fmt::format("{} applied although the loss or the gradient norm was Inf or NaN{}",
                         counted(reason.count, "step") + (reason.count == 1 ? " was" : " were"),
                         reason.step ? fmt::format(", first at step {}", *reason.step) : "");
    case all_finite:
      return fmt::format("no Inf or NaN in {}", counted(reason.steps, "step"));
    case values_not_seen:
      return "nothing in the job checks the gradients for Inf or NaN, and the input shows neither the loss "
             "nor the gradient norm";
    case loss_not_seen:
      return "the loss could not be read. Give it with `ampscope.step()`, or add the job's log to the inputs";
    case died_of_nan:
      return fmt::format("the job stopped with an error about a NaN or an Inf{}{}",
                         reason.step ? fmt::format(" at step {}", *reason.step) : "",
                         reason.rank ? fmt::format(" on rank {}", reason.rank->value) : "");
    case scaler_gave_up:
      return "the gradients overflowed even at the lowest loss scale, and the scaler gave up";
    case loss_is_zero:
      return fmt::format("the loss has been exactly 0{}", since);
    case logged_steps_all_skipped:
      return fmt::format("the gradient norm has been Inf or NaN in every logged step{}", since);
    case loss_falls:
      return fmt::format("the loss is finite in {} and has fallen; the log does not show skipped steps",
                         counted(reason.count, "logged step"));
    case only_losses:
      return "the logged loss has not fallen, and the log does not show whether any step was skipped";
    case only_counters:
      return "the log reports no skipped steps, but shows no loss, gradient norm or loss scale to confirm "
             "that training works";
    case scale_below_one:
      return fmt::format(
          "the loss scale fell to {}, and a scale below 1 makes gradients underflow instead of protecting "
          "them",
          scale_text(*reason.scale));
    case scale_at_its_floor:
      return fmt::format("every update{} overflowed, and the loss scale is already at its minimum of {}",
                         since, scale_text(*reason.scale));
    case ends_in_streak:
      return fmt::format("the last {} updates{} all overflowed", reason.count, since);
    case ends_in_search:
      return fmt::format(
          "no step was applied: the run ended after {}, while the loss scale was still settling",
          counted(reason.count, "overflow"));
    case scale_fell_to_one:
      return fmt::format("the loss scale fell as low as {}", scale_text(*reason.scale));
    case long_streak:
      return fmt::format("{} updates in a row overflowed after the loss scale had settled", reason.count);
    case frequent_overflows:
      return fmt::format(
          "there were {} in {}, not counting the normal ones when the loss scale first settles or is raised",
          counted(reason.count, "overflow"), counted(reason.steps, "step"));
    case no_overflow:
      return fmt::format("no overflow in {}", counted(reason.steps, "step"));
    case too_few_steps:
      return fmt::format("{} of {} skipped, which is too few steps to judge when the loss scale is not shown",
                         reason.count, counted(reason.steps, "step"));
    case routine_overflows:
      return routine_text(reason);
  }
  return {};
}

std::string_view dimension_name(GroupRole role, std::optional<Sharding> sharding) {
  if (role != GroupRole::sharded || !sharding) return name_of(role);
  constexpr auto kSpellings = names("FSDP", "FSDP", "sharded", "ZeRO-1", "ZeRO-2", "ZeRO-3");
  return kSpellings[static_cast<std::size_t>(*sharding)];
}

}  // namespace

std::string layout_text(const Layout& layout, const JobSettings& job) {
  std::string text;
  for (const Dimension& each : layout.dimensions) {
    // Experts are spread over the ranks of the other dimensions, and do not multiply them.
    if (!text.empty()) text += each.role == GroupRole::expert ? " with " : " x ";
    text += fmt::format("{} {}", dimension_name(each.role, job.sharding), each.size);
  }
  return text;
}

std::string ranks_text(const std::vector<RankNumber>& ranks) {
  constexpr std::size_t kMost = 5;
  if (ranks.size() == 1) return fmt::format("rank {}", ranks[0].value);
  std::vector<int> listed;
  while (listed.size() + 1 < std::min(ranks.size(), kMost)) listed.push_back(ranks[listed.size()].value);
  return fmt::format("ranks {} and {}", fmt::join(listed, ", "),
                     ranks.size() > kMost ? fmt::format("{} more", ranks.size() - listed.size())
                                          : std::to_string(ranks.back().value));
}

std::string collective_text(const CollectiveName& collective) {
  std::string text(collective.op == CollectiveOp::unknown ? "a collective" : name_of(collective.op));
  if (collective.sequence) text += fmt::format(" #{}", *collective.sequence);
  if (const auto bytes = collective.bytes)
    text += fmt::format(" of {}", *bytes < 1 << 20 ? fmt::format("{} B", *bytes) : bytes_text(*bytes));
  if (collective.elements && !collective.bytes) text += " of " + counted(*collective.elements, "element");
  if (!collective.dtype.empty()) text += fmt::format(" ({})", collective.dtype);
  if (!collective.group.empty()) text += fmt::format(" in group {}", collective.group);
  return text;
}

std::string open_ranges_text(const RankStanding& standing) {
  return fmt::to_string(fmt::join(standing.open_ranges, " > "));
}

std::string phase_text(std::optional<Phase> phase) {
  if (!phase) return "";
  if (phase == Phase::outside) return ", between steps";
  if (phase == Phase::data) return ", in data loading";
  if (phase == Phase::optimizer) return ", in the optimizer step";
  return fmt::format(", in the {} pass", name_of(*phase));
}

std::string listed_text(const std::vector<std::string>& names, std::size_t most) {
  if (names.size() == 1) return names.front();
  const std::size_t shown = std::min(most, names.size() - 1);
  return fmt::format("{} and {}", fmt::join(std::span(names).first(shown), ", "),
                     shown + 1 == names.size() ? names.back() : fmt::format("{} more", names.size() - shown));
}

std::string hosts_text(const std::vector<std::string>& hosts) {
  constexpr std::size_t kMost = 4;
  return (hosts.size() == 1 ? "host " : "hosts ") + listed_text(hosts, kMost);
}

std::vector<std::string> quotes_text(const std::vector<Quote>& quotes) {
  std::vector<std::string> lines;
  for (const Quote& quote : quotes) {
    for (std::string_view rest = quote.text; !rest.empty();)
      lines.push_back(
          fmt::format("{}{}{}", quote.file, quote.file.empty() ? "" : ": ", take_until(rest, '\n')));
  }
  return lines;
}

std::string cause_text(Cause cause) {
  std::string text(name_of(cause));
  std::ranges::replace(text, '_', ' ');
  return text;
}

std::string part_text(RunPart part) {
  if (part == RunPart::thrown_away) return "skipped or replayed steps";
  std::string text(part == RunPart::startup ? "start-up" : name_of(part));
  std::ranges::replace(text, '_', ' ');
  return text;
}

std::string reason_text(const AmpReason& reason) {
  return (reason.scaler ? fmt::format("scaler {}: ", *reason.scaler) : "") + scalers_reason(reason);
}

}  // namespace ampscope::reports
