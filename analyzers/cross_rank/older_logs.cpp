#include "analyzers/cross_rank/older_logs.hpp"

#include <fmt/format.h>

#include <cmath>
#include <sstream>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

std::optional<std::string> take(SettingTexts& config, const std::string& key) {
  auto node = config.extract(key);
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

std::optional<std::int64_t> take_number(SettingTexts& config, const std::string& key) {
  return parse_number<std::int64_t>(take(config, key).value_or(""));
}

void add_failure(SettingTexts& config, Log& log) {
  const Ending& ending = log.stop.ending;
  const std::optional<std::int64_t> step = take_number(config, "failed_after_step");
  std::istringstream ranks(take(config, "failed_rank").value_or("") + ' ' +
                           take(config, "failed_ranks").value_or(""));
  const std::optional<std::int64_t> last = log.updates.empty() ? std::nullopt : log.updates.back().step;
  // --steps has cut the end off.
  if (!ending.is_failure(ProcessState::finished) || last < step) return;
  if (step) log.events.push_back({.kind = EventKind::progress, .step = step});
  LogEvent event{.order = 1,
                 .kind = ending.exception.empty() ? EventKind::exit : EventKind::crash,
                 .exit_code = ending.exit_code,
                 .signal = ending.signal,
                 .text = ending.exception};
  for (int rank = 0; ranks >> rank; log.events.push_back(event)) event.rank = rank;
  if (!event.rank) log.events.push_back(event);
}

}  // namespace

void upgrade_older_log(ReducedProcess& process) {
  SettingTexts& config = process.rank.config;
  if (process.rank.logs.empty() || !process.rank.logs.front().events.empty()) return;
  Log& log = process.rank.logs.front();
  for (LoggedSteps& line : log.timed_steps) {
    if (config.empty()) break;
    for (const auto& [name, pause] :
         {std::pair("checkpoint", &line.checkpoint), {"evaluation", &line.evaluation}}) {
      if (const auto time =
              take_number(config, fmt::format("logged_pause.{}.{}.{}", name, line.step, line.order)))
        *pause = time;
    }
  }
  std::erase_if(config, [](const auto& setting) { return setting.first.starts_with("logged_pause."); });
  if (take(config, "last_evaluation_loss"))
    log.events.push_back({.kind = EventKind::evaluation, .value = NAN});
  add_failure(config, log);
}

}  // namespace ampscope
