// Each log is cut where the job began again. Of the logs of one launch, the one with the most steps gives the
// attempts, and the events of the others join them by their times, or else by their order.
#include "analyzers/endings/logged_attempts.hpp"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <ranges>
#include <set>

#include "analyzers/cross_rank/log_order.hpp"
#include "analyzers/model/thresholds.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using enum EventKind;
using Part = std::vector<Seen>;

bool is_progress(const Seen& seen) { return seen.event->kind == progress && is_step(seen.event->step); }

std::optional<Nanoseconds> time_of(const LogEvent& event) {
  constexpr Nanoseconds kLatest = Nanoseconds{1} << 62;
  return event.time > 0 && event.time < kLatest ? event.time : std::nullopt;
}

void look_ahead(Part& part) {
  std::optional<Nanoseconds> time;
  std::int64_t lines = 0;
  for (auto& each : std::views::reverse(part)) {
    if (const auto own = time_of(*each.event)) time = own;
    each.time = time;
    each.later_lines = lines;
    if (is_progress(each)) lines = saturating_add(lines, std::max<std::int64_t>(1, each.event->count));
  }
}

/// Every rank announces the start, so only one that follows steps or an end begins an attempt.
std::vector<Part> parts_of(const Log& log) {
  std::vector<Part> parts(1);
  std::optional<std::int64_t> last_step;
  bool has_ended = false;
  for (const LogEvent& event : log.events) {
    const Seen seen{&event, &log};
    const bool begins = event.kind == start || event.kind == resume || (event.kind == launch && has_ended);
    if ((begins && (last_step || has_ended)) || (is_progress(seen) && event.step < last_step)) {
      parts.emplace_back();
      last_step.reset();
      has_ended = false;
    }
    parts.back().push_back(seen);
    if (is_progress(seen)) last_step = event.step;
    has_ended = has_ended || event.kind == EventKind::exit || event.kind == scheduler || event.kind == stop ||
                event.kind == finish;
  }
  std::ranges::for_each(parts, look_ahead);
  return parts;
}

std::int64_t step_lines_in(const Log* log) {
  std::int64_t lines = 0;
  for (const LogEvent& event : log->events)
    lines = saturating_add(lines, event.kind == progress ? event.count : 0);
  return lines;
}

bool has(const Part& part, EventKind kind) {
  return std::ranges::any_of(part, [kind](const Seen& each) { return each.event->kind == kind; });
}

/// Adds another log of the same launch to the attempts.
void join(const std::vector<Part>& parts, std::vector<Part>& attempts, const std::vector<Part>& spine) {
  const bool has_times =
      std::ranges::all_of(spine, [](const Part& part) { return part.front().time.has_value(); });
  // Errors with no time belong to the attempts that failed, and those are the first if the last one finished.
  const std::ptrdiff_t shift = has(spine.back(), finish) ? 0 : std::ssize(spine) - std::ssize(parts);
  for (std::ptrdiff_t index = 0; index < std::ssize(parts); ++index) {
    for (const Seen& seen : parts[static_cast<std::size_t>(index)]) {
      auto place =
          static_cast<std::size_t>(std::clamp<std::ptrdiff_t>(index + shift, 0, std::ssize(spine) - 1));
      if (has_times && seen.time && parts.size() != spine.size()) {
        const auto later = std::partition_point(
            std::next(spine.begin()), spine.end(),
            [&seen](const Part& part) { return time_between(part.front().time, seen.time) > 0; });
        place = static_cast<std::size_t>(later - spine.begin()) - 1;
      }
      attempts[place].push_back(seen);
    }
  }
}

/// A log's first line tells of the steps since the one before, which is as far back as its second line is
/// ahead.
std::int64_t base_of(const Part& own) {
  std::vector<const LogEvent*> lines;
  std::optional<std::int64_t> loaded;
  for (const Seen& each : own) {
    if (each.event->kind == resume && lines.empty() && is_step(each.event->step)) loaded = each.event->step;
    if (is_progress(each) && lines.size() < 2) lines.push_back(each.event);
  }
  if (lines.empty() || (loaded && loaded < lines.front()->step))
    return std::max<std::int64_t>(0, loaded.value_or(0));
  const std::int64_t interval =
      (*lines.back()->step - *lines.front()->step) / std::max<std::int64_t>(1, lines.back()->count);
  return std::max<std::int64_t>(0, *lines.front()->step - std::max<std::int64_t>(1, interval));
}

LoggedAttempt attempt_of(const Part& own, Part all) {
  LoggedAttempt attempt{.events = std::move(all), .base = base_of(own)};
  const bool has_steps = std::ranges::any_of(own, is_progress);
  for (const Seen& each : has_steps ? own : attempt.events) {
    if (is_progress(each)) {
      attempt.log_of_steps = each.log;
      attempt.last_step = each.event->step;
      attempt.steps_left_in_epoch = each.event->value;
    }
    const std::optional<Nanoseconds> time = time_of(*each.event);
    if (!time || each.event->kind == kernel || is_progress(each) != has_steps) continue;
    if (!attempt.first_time) attempt.first_time = time;
    attempt.last_time = time;
  }
  return attempt;
}

std::vector<LoggedAttempt> attempts_of_launch(std::vector<const Log*> logs) {
  std::erase_if(logs, [](const Log* log) { return log->events.empty(); });
  if (logs.empty()) return {};
  const Log* fullest = std::ranges::max(
      logs, {}, [](const Log* log) { return std::pair(step_lines_in(log), parts_of(*log).size()); });
  const std::vector<Part> spine = parts_of(*fullest);
  std::vector<Part> joined = spine;
  for (const Log* log : logs) {
    if (log != fullest) join(parts_of(*log), joined, spine);
  }
  std::vector<LoggedAttempt> attempts;
  attempts.reserve(spine.size());
  for (std::size_t index = 0; index < spine.size(); ++index)
    attempts.push_back(attempt_of(spine[index], std::move(joined[index])));
  return attempts;
}

/// A program may load a checkpoint in the middle of its run, or after it to evaluate the best one.
bool only_continues(const LoggedAttempt& later, const LoggedAttempt& earlier) {
  const auto shows_an_end = [](const Part& part) {
    return std::ranges::any_of(part, [](const Seen& each) {
      return each.event->kind >= exception && each.event->kind <= scheduler;
    });
  };
  if (later.events.front().log != earlier.events.front().log || has(later.events, start)) return false;
  return !shows_an_end(earlier.events) && (!later.last_step || later.base >= earlier.last_step);
}

}  // namespace

std::optional<int> Seen::rank() const {
  const bool is_of_a_rank = event->kind >= exception && event->kind <= timeout && log != nullptr &&
                            log->process.rank_source != RankSource::order;
  return !event->rank && is_of_a_rank ? log->process.rank : event->rank;
}

bool Seen::precedes(const Seen& other) const {
  return log == other.log ? event->order < other.event->order : time_between(time, time_of(*other.event)) > 0;
}

Quote LoggedAttempt::quote(const Seen& seen) const {
  const bool names_it = names_files && seen.log != nullptr;
  return {names_it ? std::filesystem::path(seen.log->process.source).filename().string() : "",
          seen.event->text};
}

std::vector<std::string> LoggedAttempt::hosts_of(const std::vector<RankNumber>& ranks) const {
  const std::set<RankNumber> wanted(ranks.begin(), ranks.end());
  std::set<std::string> hosts;
  for (const Seen& each : events) {
    const LogEvent& event = *each.event;
    if (event.rank && !event.host.empty() && wanted.contains({*event.rank})) hosts.insert(event.host);
  }
  return {hosts.begin(), hosts.end()};
}

std::vector<LoggedAttempt> logged_attempts(const Run& run) {
  std::vector<LoggedAttempt> all;
  std::set<std::string_view> files;
  std::set<std::string_view> dumps;
  for (const std::vector<const Log*>& logs : logs_by_launch(run.ranks)) {
    for (const Log* log : logs) {
      if (!log->events.empty()) files.insert(log->process.source);
      if (log->stop.shows_queues()) dumps.insert(log->process.source);
    }
    for (LoggedAttempt& attempt : attempts_of_launch(logs)) {
      if (all.empty() || !only_continues(attempt, all.back())) {
        all.push_back(std::move(attempt));
        continue;
      }
      LoggedAttempt& whole = all.back();
      whole.events.insert(whole.events.end(), attempt.events.begin(), attempt.events.end());
      if (!attempt.last_step) continue;
      whole.last_step = attempt.last_step;
      whole.steps_left_in_epoch = attempt.steps_left_in_epoch;
      whole.last_time = attempt.last_time;
    }
  }
  const bool has_dumps = !std::ranges::includes(files, dumps);
  for (LoggedAttempt& attempt : all) {
    attempt.names_files = files.size() > 1;
    attempt.has_dumps = has_dumps;
  }
  return all;
}

std::optional<Nanoseconds> time_between(std::optional<Nanoseconds> from, std::optional<Nanoseconds> until) {
  using namespace std::chrono;
  if (!from || !until) return std::nullopt;
  const auto day_of = [](Nanoseconds time) { return floor<days>(sys_time<nanoseconds>(nanoseconds(time))); };
  const auto dated = [&](Nanoseconds time, Nanoseconds other) {
    const year_month_day date = day_of(time);
    if (date.year() != year(LogEvent::kNoYear)) return time;
    const sys_days moved = year_month_day(day_of(other)).year() / date.month() / date.day();
    return time + nanoseconds(moved - day_of(time)).count();
  };
  return dated(*until, *from) - dated(*from, *until);
}

}  // namespace ampscope
