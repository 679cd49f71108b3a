#include "tracer/import/logs/watchdog_lines.hpp"

#include <algorithm>
#include <array>

#include "tracer/records/process_writer.hpp"
#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope::import {
namespace {

constexpr Nanoseconds kMillisecond = 1'000'000;

std::optional<std::int64_t> second_of(std::string_view line) {
  static const RE2 kTime(R"(\[[EFW](\d{1,2})(\d\d) (\d\d):(\d\d):(\d\d))");
  std::array<std::int64_t, 5> parts{};
  if (!find(line, kTime, parts.data(), &parts[1], &parts[2], &parts[3], &parts[4])) return std::nullopt;
  const auto [month, day, hour, minute, second] = parts;
  return (((month * 31 + day) * 24 + hour) * 60 + minute) * 60 + second;
}

}  // namespace

void WatchdogLines::take_rank(const LogLine& line) {
  if (line.speaker.rank > highest_rank_) highest_rank_ = std::max(highest_rank_, rank_named_in(line.whole));
}

void WatchdogLines::take_size(const LogLine& line) {
  static const RE2 kSize(R"((?: nranks |[wW]orld[_ ]size[=: ]+|MEMBER: \d+/)(\d{1,6}))");
  static const RE2 kFailedRank(R"(rank\s+: (\d{1,6}) \(local_rank)");
  int number = 0;
  if (find(line.whole, kFailedRank, &number)) highest_rank_ = std::max(highest_rank_, std::optional(number));
  if (find(line.whole, kSize, &number)) world_size_ = std::max(world_size_, std::optional(number));
}

void WatchdogLines::take(const LogLine& line) {
  const std::optional<int> rank = rank_named_in(line.whole);
  highest_rank_ = std::max(highest_rank_, rank);
  now_.second = second_of(line.whole);
  take_timeout(line, rank);
  take_status(line, rank);
  take_others(line, rank ? rank : line.speaker.rank);
}

void WatchdogLines::send(Process process, Sink& sink) && {
  process.format = "watchdog";
  process.shows.outcomes = false;
  // A timeout's own line names no group. If every rank there has its own number, it is the default one.
  const bool has_subgroups =
      std::ranges::any_of(ranks_, [](const auto& each) { return each.second.is_in_a_subgroup; });
  if (highest_rank_) ranks_[*highest_rank_];
  for (auto& [rank, lines] : ranks_) {
    ProcessWriter writer(sink, process);
    writer.set_rank(rank, RankSource::metadata);
    writer.process().state = ProcessState::abandoned;
    if (world_size_ > ranks_.rbegin()->first) writer.process().world_size = world_size_;
    for (PendingCollective& each : lines.pending) {
      if (each.group.empty() && !has_subgroups && each.sequence) each.group = "0";
      if (each.group.empty()) each.sequence.reset();
      if (each.sequence)
        lines.progress.try_emplace(each.group,
                                   GroupProgress{each.group, {}, each.sequence, *each.sequence - 1});
      writer.add(each);
    }
    for (const auto& [group, progress] : lines.progress) writer.add(progress);
    writer.finish();
  }
}

/// Only a rank's first timeout counts: later ones queued behind it, or are the same one in an exception.
PendingCollective* WatchdogLines::first_timeout(int rank, std::optional<std::int64_t> sequence) {
  if (const RankLines& own = ranks_[rank];
      sequence && !own.pending.empty() && now_.is_long_after(own.first_timeout)) {
    // The job was started again, and has hung again.
    std::erase_if(ranks_, [this](const auto& each) { return now_.is_long_after(each.second.first_timeout); });
  }
  std::vector<PendingCollective>& pending = ranks_[rank].pending;
  if (pending.empty()) ranks_[rank].first_timeout = now_;
  if (pending.empty()) pending.push_back({.sequence = sequence});
  if (!pending.front().sequence) pending.front().sequence = sequence;
  return pending.front().sequence == sequence ? &pending.front() : nullptr;
}

void WatchdogLines::take_timeout(const LogLine& line, std::optional<int> rank) {
  static const RE2 kTimeout(
      R"(\[Rank (\d{1,6})\] Watchdog caught collective operation timeout: WorkNCCL\()"
      R"((?:SeqNum=(\d{1,15}), )?OpType=(\w+)(?:, NumelIn=(\d{1,15}))?.*?(?:ran for (\d{1,12}) milli|$))");
  std::string sequence;
  std::string op;
  std::string elements;
  std::string waited;
  // Ranks that share an output run their lines together.
  re2::StringPiece rest(line.whole.data(), line.whole.size());
  for (int local = 0; RE2::FindAndConsume(&rest, kTimeout, &local, &sequence, &op, &elements, &waited);
       rank.reset()) {
    PendingCollective* pending = first_timeout(rank.value_or(local), parse_number<std::int64_t>(sequence));
    ranks_[rank.value_or(local)].is_in_a_subgroup |= rank && rank != local;
    if (pending == nullptr) continue;
    pending->op = collective_op_in(op);
    pending->elements = parse_number<std::int64_t>(elements);
    if (const auto time = parse_number<std::int64_t>(waited)) pending->waited = *time * kMillisecond;
  }
}

void WatchdogLines::take_status(const LogLine& line, std::optional<int> rank) {
  static const RE2 kOwner(R"(\[PG (?:ID \d+ PG GUID (\w+)|(\w+)) ?(?:\([^)]*\))? Rank (\d{1,6})\])");
  static const RE2 kCounts(
      R"([lL]ast enqueued (?:NCCL )?work: (-?\d{1,15}), last completed (?:NCCL )?work: (-?\d{1,15}))");
  static const RE2 kFailed(R"((?:at work|at work sequence id|Timeout at NCCL work): (\d{1,15}))");
  std::string group;
  std::string own_number;
  int local = 0;
  std::int64_t called = 0;
  std::int64_t completed = 0;
  if (!find(line.whole, kOwner, &group, &own_number, &local) ||
      !find(line.whole, kCounts, &called, &completed))
    return;
  const int global = rank.value_or(local);
  // Older lines have only the process's own number for the group, which other groups have on other ranks.
  if (group.empty()) group = global == local ? own_number : own_number + '+' + std::to_string(global - local);
  ranks_[global].progress.try_emplace(group, GroupProgress{group, {}, called, completed});
  std::int64_t failed = completed + 1;
  const bool timed_out = find(line.whole, kFailed, &failed);
  if (!timed_out && (called <= completed || !ranks_[global].pending.empty())) return;
  if (PendingCollective* pending = first_timeout(global, failed)) pending->group = group;
}

/// These name no collective.
void WatchdogLines::take_others(const LogLine& line, std::optional<int> rank) {
  static const RE2 kGloo(R"(Timed out waiting (\d{1,12})ms for (?:recv|send) operation)");
  static const RE2 kStuck(R"(Rank (\d{1,6})\].*watchdog got stuck for (\d{1,9}) seconds)");
  static const RE2 kSignal(R"(collective timeout from +rank (\d{1,6}))");
  std::optional<Nanoseconds> waited;
  int named = 0;
  if (std::int64_t time = 0; find(line.whole, kGloo, &time)) {
    waited = time * kMillisecond;
  } else if (find(line.whole, kStuck, &named, &time)) {
    waited = time * 1000 * kMillisecond;
  } else if (find(line.whole, kSignal, &named)) {
    rank = named;
  } else {
    return;
  }
  if (PendingCollective* pending = first_timeout(rank.value_or(named), std::nullopt))
    pending->waited = waited;
}

}  // namespace ampscope::import
