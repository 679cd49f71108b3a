#include "tracer/import/logs/log_events.hpp"

#include <fmt/format.h>

#include <cmath>
#include <csignal>
#include <utility>

#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

/// A message's further lines come within this many, with other ranks' lines between.
constexpr std::int64_t kLongestMessage = 12;

bool is_error(EventKind kind) { return kind >= EventKind::exception && kind <= EventKind::timeout; }

/// As `srun --label` and `torchrun --tee` do, where PyTorch's own "[rank3]" marks only some of a job's lines.
bool has_launchers_label(const LogLine& line) { return line.speaker.rank && !contains(line.whole, "[rank"); }

/// Every rank prints these, and some of them many times.
bool is_repetitive(EventKind kind) {
  return kind <= EventKind::finish || kind == EventKind::nccl || kind == EventKind::compile_limit;
}

std::vector<int> tasks_in(std::string_view list) {
  constexpr std::size_t kMostOnAHost = 64;
  std::vector<int> tasks;
  while (!list.empty()) {
    std::string_view range = take_until(list, ',');
    const int first = parse_number<int>(take_until(range, '-').substr(0, 7)).value_or(0);
    for (int task = first; task <= parse_number<int>(range).value_or(first) && tasks.size() < kMostOnAHost;
         ++task)
      tasks.push_back(task);
  }
  return tasks;
}

}  // namespace

std::string EventReader::signs() {
  return fmt::format(R"({}|{}|Root Cause \(first|(?:host|rank|exitcode)  +: )", signs_of_event_lines(),
                     TracebackReader::kSigns);
}

bool EventReader::wants(const LogLine& line) const {
  return tracebacks_.is_open_at(line.number) ||
         (incomplete_ && line.number - *incomplete_ <= kLongestMessage) ||
         (!has_labels_ && has_launchers_label(line));
}

bool EventReader::has_any() const {
  return has_traceback_ || std::ranges::any_of(entries_, [](const Entry& each) {
           const EventKind kind = each.event.kind;
           return kind != EventKind::launch && kind != EventKind::member;
         });
}

EventReader::Entry* EventReader::at_line(std::int64_t line) {
  const auto after =
      std::ranges::upper_bound(entries_, line, {}, [](const Entry& each) { return each.event.order; });
  return after != entries_.begin() && std::prev(after)->event.order == line ? &*std::prev(after) : nullptr;
}

void EventReader::add(LogEvent event, const LogLine& line) {
  // The first errors tell the cause, and the last ones the end.
  constexpr std::ptrdiff_t kMostEvents = 20'000;
  constexpr std::size_t kLongestPrefix = 200;
  if (std::ssize(entries_) == kMostEvents) {
    entries_.erase(entries_.begin() + kMostEvents / 2, entries_.begin() + kMostEvents / 4 * 3);
    left_out_ += kMostEvents / 4;
    said_.clear();
  }
  const bool has_own_clock = event.kind == EventKind::scheduler || event.kind == EventKind::kernel;
  const auto time = times_.last_in(has_own_clock ? line.whole : line.whole.substr(0, kLongestPrefix));
  if (time && (time->is_loggers || has_own_clock)) event.time = std::llround(time->seconds * 1e9);
  std::optional<int> label;
  if (is_error(event.kind)) {
    if (const auto named = rank_named_in(line.whole)) event.rank = named;
    label = line.speaker.rank;
    has_launcher_ = has_launcher_ || contains(line.whole, "[default");
  }
  if (is_error(event.kind) || event.kind == EventKind::compile_limit) incomplete_ = line.number;
  entries_.push_back({std::move(event), label});
}

void EventReader::take_exception(Raised raised, const LogLine& line) {
  if (Entry* handled = raised.handled ? at_line(*raised.handled) : nullptr)
    handled->event.kind = EventKind::end;
  add(std::move(raised.event), line);
  const auto summary = summaries_.find(line.speaker);
  if (summary == summaries_.end() || !summary->second.rank || !line.text.starts_with("  ")) return;
  // The summary has the tracebacks of all workers, with the first failure last.
  Entry& entry = entries_.back();
  entry.event.kind = EventKind::crash;
  entry.event.rank = summary->second.rank;
  if (summary->second.is_root_cause && summary->second.exit_line > 0)
    entry.true_order = summary->second.exit_line;
}

void EventReader::take_event_line(EventLine found, const LogLine& line) {
  LogEvent& event = found.event;
  has_launcher_ = has_launcher_ || found.is_of_a_launcher;
  // A loop may say of each epoch that its training is complete.
  const std::string_view before = line.whole.substr(0, line.whole.find(event.text));
  if (event.kind == EventKind::finish && contains(before, "poch") && !contains(before, "%|")) return;
  if (event.kind == EventKind::member) {
    // A process's first communicator is that of all ranks.
    if (members_.size() > std::size_t{1} << 13 || !members_.emplace(event.host, event.pid).second) return;
  } else if (is_repetitive(event.kind)) {
    std::string gist = event.host + ' ' + event.text.substr(0, event.kind == EventKind::nccl ? 80 : 7);
    gist.erase(std::remove_if(gist.begin() + std::ssize(event.host), gist.end(), is_digit), gist.end());
    if (!said_.insert(gist).second) return;
  } else if (event.kind >= EventKind::exit && event.kind <= EventKind::scheduler) {
    said_.clear();
  }
  for (const int task : tasks_in(found.tasks))
    entries_.push_back({{.order = line.number, .kind = EventKind::member, .host = event.host}, task});
  if (event.text.starts_with("failed (exitcode")) summaries_[line.speaker] = {.exit_line = line.number};
  add(std::move(event), line);
}

bool EventReader::take_summary(const LogLine& line) {
  static const RE2 kField(
      R"(^\s*(?:host +: (\S{1,255})|rank +: (\d{1,6}) \(local_rank|exitcode +: (-?\d{1,3}) |(Root Cause \(first)))");
  std::string host;
  std::string rank;
  std::string code;
  std::string root;
  if (!find(line.text, kField, &host, &rank, &code, &root)) return false;
  Summary& summary = summaries_[line.speaker];
  summary.is_root_cause = summary.is_root_cause || !root.empty();
  if (!host.empty()) summary.host = host;
  Entry* const exit = summary.is_root_cause ? at_line(summary.exit_line) : nullptr;
  if (!rank.empty()) {
    summary.rank = parse_number<int>(rank);
    if (exit != nullptr) exit->event.rank = summary.rank;
    add({.order = line.number, .kind = EventKind::member, .rank = summary.rank, .host = summary.host}, line);
  } else if (const auto status = parse_number<int>(code); status && exit != nullptr) {
    // By their times, a worker that torchrun stopped itself may seem to have failed first.
    if (*status == -SIGTERM && exit->event.signal != SIGTERM) exit->event.rank.reset();
    if (*status != -SIGTERM) set_exit_status(*status, exit->event);
  }
  return true;
}

/// NCCL's errors go on with their name and the last warning, and Dynamo's with the function and the guard.
bool EventReader::complete_the_last(const LogLine& line) {
  static const RE2 kNcclName(R"(^nccl[A-Z]\w+: )");
  static const RE2 kFunction(R"(function: '([^']*)' \((.*):(\d+)\))");
  static const RE2 kGuard(R"(last reason: (?:\d+/\d+: )?(.*))");
  Entry* const last =
      incomplete_ && line.number - *incomplete_ <= kLongestMessage ? at_line(*incomplete_) : nullptr;
  if (last == nullptr) return false;
  LogEvent& event = last->event;
  const std::string_view text = without_indent(line.text);
  if (event.kind == EventKind::compile_limit) {
    std::string name;
    std::string file;
    std::string number;
    if (find(text, kFunction, &name, &file, &number))
      event.frames = shortened(fmt::format("{}\t{}\t{}", file, number, name));
    if (find(text, kGuard, &name)) event.chain = shortened(name);
    return false;
  }
  if (!contains(event.text, "NCCL") || contains(event.text, "\nLast error")) return false;
  if (std::exchange(awaits_last_error_, text == "Last error:")) {
    event.text += "\nLast error: " + shortened(text);
  } else if (find(text, kNcclName)) {
    event.text += '\n' + shortened(text);
  } else {
    return awaits_last_error_;
  }
  return true;
}

void EventReader::take(const LogLine& line) {
  if (!has_labels_ && has_launchers_label(line)) {
    has_labels_ = true;
    entries_.push_back({{.order = line.number, .kind = EventKind::launch}});
  }
  if (complete_the_last(line) || take_summary(line)) return;
  has_traceback_ = has_traceback_ || line.text.ends_with("Traceback (most recent call last):");
  std::optional<Raised> raised = tracebacks_.take(line);
  // A traceback's source lines hold the very words of the messages that they print.
  if (line.text.starts_with("    ") && tracebacks_.is_open_at(line.number) && contains(line.text, "("))
    return;
  std::optional<EventLine> found = event_in(line);
  // An exception may be a launcher's word on a worker, and any other line that it fits only quotes it.
  if (raised && !(found && found->event.kind == EventKind::exit))
    return take_exception(std::move(*raised), line);
  if (found) take_event_line(std::move(*found), line);
}

void EventReader::take_abort(const LogLine& line, const LoggedFailure& abort) {
  Entry* const own = at_line(line.number);
  if (own != nullptr && is_error(own->event.kind)) {
    own->event.kind = EventKind::gave_up;
  } else {
    add({.order = line.number,
         .kind = EventKind::gave_up,
         .rank = abort.rank,
         .text = shortened(without_indent(line.text))},
        line);
  }
}

std::vector<LogEvent> EventReader::finish(std::int64_t last_line) && {
  std::vector<LogEvent> events;
  for (auto& [event, label, true_order] : entries_) {
    if (!event.rank && !has_launcher_) event.rank = label;
    event.order = true_order.value_or(event.order);
    if (event.kind != EventKind::end &&
        (event.kind != EventKind::member || (event.rank && !event.host.empty())))
      events.push_back(std::move(event));
  }
  std::ranges::stable_sort(events, {}, &LogEvent::order);
  events.push_back({.order = last_line, .kind = EventKind::end});
  return events;
}

}  // namespace ampscope::import
