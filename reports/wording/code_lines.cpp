#include "reports/wording/code_lines.hpp"

#include <fmt/format.h>

#include <cmath>

#include "reports/wording/stacks.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::string times_text(double calls) {
  if (const std::int64_t steps = std::llround(1 / calls); steps > 1)
    return fmt::format("once in {} steps", steps);
  const std::int64_t count = std::llround(calls);
  return count <= 1 ? "once per step" : fmt::format("{} times per step", count);
}

std::string sentence_of(const CodeLine& line, const Finding& finding) {
  const FindingId id = finding.id;
  // A line's time is a mean, and a cost of every step is a median, which the part must not exceed.
  const bool is_part = std::holds_alternative<IdleDevice>(finding.details) && finding.cost;
  const std::string time = duration_text(is_part ? std::min(line.time, *finding.cost) : line.time);
  if (id == FindingId::synchronisation)
    return fmt::format("It synchronises {} {}, which costs {} per step.", times_text(*line.calls),
                       line_text(line), time);
  if (id == FindingId::exposed_comm)
    return fmt::format("A collective is called {} {}, and exposes {} per step.", times_text(*line.calls),
                       line_text(line), time);
  const char* const what = id == FindingId::stalls      ? "A slow step spends {} more {}."
                           : id == FindingId::straggler ? "It spends {} more than a typical rank {}."
                           : id == FindingId::slowdown  ? "A step now spends {} more {}."
                                                        : "Of that, {} is spent {}.";
  return fmt::format(fmt::runtime(what), time, line_text(line));
}

}  // namespace

std::string line_text(const CodeLine& line) {
  const Frame& place = line.place;
  std::string text = line.is_spread ? fmt::format("in {} (most of all at {}:{})", place.function,
                                                  place.file_name(), place.line)
                                    : "in " + frame_text(place);
  if (!line.module.empty()) text += " of module " + line.module;
  if (line.inside) return fmt::format("in {}, under {}", frame_text(*line.inside), text.substr(3));
  return line.caller ? fmt::format("{}, called from {}", text, frame_text(*line.caller)) : text;
}

Wording with_lines(Wording wording, const Finding& finding) {
  if (!finding.follows_from) wording.message += " " + sentence_of(finding.lines.front(), finding);
  for (std::size_t index = 1; index < finding.lines.size(); ++index)
    wording.evidence.push_back(sentence_of(finding.lines[index], finding));
  const bool had_no_cause =
      finding.cause.value_or(Cause::unknown) == Cause::unknown || finding.cause == Cause::host;
  if (finding.phase == Phase::outside && had_no_cause)
    wording.advice = "Make that code faster, run it less often, or move it off the training thread.";
  return wording;
}

}  // namespace ampscope::reports
