#include "cli/output/growing_database.hpp"

#include <algorithm>
#include <functional>

#include "cli/output/database_output.hpp"
#include "tracer/spool/directory.hpp"

namespace ampscope::cli {
namespace {

constexpr std::int64_t kNoLimit = std::numeric_limits<std::int64_t>::max();
/// A process with this many pending records is read no further for now. That bounds memory.
constexpr std::size_t kEnoughRecords = 40'000;
/// With this many and no complete step, they are written all the same.
constexpr std::size_t kMostWithoutSteps = 400'000;
constexpr std::size_t kMostWithinSteps = 2'000'000;

bool has_enough(const ProcessFeed* feed) {
  const PendingRecords& pending = feed->pending();
  return pending.size() >= kEnoughRecords && pending.first_incomplete_step() != pending.first_step();
}

}  // namespace

GrowingDatabase::GrowingDatabase(std::string spool, std::string path, const std::string& shown_path)
    : spool_(std::move(spool)),
      path_(std::move(path)),
      database_(path_, shown_path),
      size_(spool_, database_) {}

void GrowingDatabase::find_processes(bool is_last) {
  // A long run's folder has thousands of files.
  const auto now = std::chrono::steady_clock::now();
  if (now < next_search_) return;
  next_search_ = now + std::chrono::seconds(2);
  for (const std::string& path : spool::process_files(spool_)) {
    if (feeds_.contains(path)) continue;
    spool::StoredProcess snapshot = spool::take_snapshot(path, spool::File(path, O_RDONLY));
    // A file is made a moment before its header is written.
    if (snapshot.header_is_damaged && !is_last) continue;
    active_.push_back(
        (feeds_[path] = std::make_unique<ProcessFeed>(spool_, std::move(snapshot), database_)).get());
  }
}

/// Collectives are matched only within a round, so the processes end theirs at one step where they can.
std::optional<std::int64_t> GrowingDatabase::common_end() const {
  std::optional<std::int64_t> common;
  for (const ProcessFeed* feed : active_) {
    if (feed->is_read() || !feed->has_steps() || laggards_.contains(feed)) continue;
    common = std::min(common.value_or(kNoLimit), feed->pending().first_incomplete_step().value_or(kNoLimit));
  }
  return common;
}

GrowingDatabase::Stretches GrowingDatabase::choose_round(bool is_idle, bool is_forced) const {
  const std::optional<std::int64_t> common = common_end();
  const bool all_are_read = std::ranges::all_of(active_, &ProcessFeed::is_read);
  // While a process has steps that have not been read, it is not known where it could end a round.
  const bool is_early = !is_forced && std::ranges::any_of(active_, [this](const ProcessFeed* feed) {
    return feed->has_unread_first_steps() && !laggards_.contains(feed);
  });
  Stretches stretches;
  for (ProcessFeed* feed : active_) {
    const PendingRecords& pending = feed->pending();
    const PendingRecords::Stretch stretch =
        pending.before_step(is_forced ? kNoLimit : common.value_or(kNoLimit));
    const bool is_passed = common ? pending.first_incomplete_step() < *common : is_idle;
    if (feed->is_read() && (all_are_read || (is_passed && !is_early))) {
      stretches.emplace_back(feed, pending.everything());
    } else if (stretch.steps > 0 && !is_early && (common || is_forced || !feed->is_read())) {
      stretches.emplace_back(feed, stretch);
    } else if (pending.size() >= (pending.first_step() ? kMostWithinSteps : kMostWithoutSteps)) {
      stretches.emplace_back(feed, pending.so_far());
    }
  }
  return stretches;
}

/// A process that trains apart from the others, or has stopped, must not hold them up for long.
GrowingDatabase::Stretches GrowingDatabase::round_without_laggards(bool is_last) {
  constexpr std::chrono::seconds kPatience{5};
  const auto now = std::chrono::steady_clock::now();
  if (!held_up_since_) held_up_since_ = now;
  if (!is_last && now - *held_up_since_ < kPatience) return {};
  std::ranges::copy_if(active_, std::inserter(laggards_, laggards_.end()), std::not_fn(has_enough));
  return choose_round(true, true);
}

void GrowingDatabase::write_round(const Stretches& stretches) {
  Collector analysis;
  Round round;
  for (const auto& [feed, stretch] : stretches) round.emplace_back(feed, feed->write(stretch, analysis));
  const Run run = analysis.take_run();
  MergedWriter merged(run, database_, match_ids_);
  for (const Rank& rank : run.traced_ranks()) {
    const auto& [feed, written] =
        *std::ranges::find(round, rank.traced->serial, [](const auto& each) { return each.first->id(); });
    feed->remember(rank);
    merged.add(rank, written.summaries, written.detail);
  }
  match_ids_ = merged.next_match_id();
  size_.add(round);
  database_.write_out();
}

bool GrowingDatabase::advance(bool is_last) {
  find_processes(is_last);
  bool has_read = false;
  for (ProcessFeed* feed : active_) {
    if (has_enough(feed) || !feed->read_more(is_last)) continue;
    has_read = true;
    laggards_.erase(feed);
  }
  Stretches stretches = choose_round(!has_read, false);
  if (!has_read && stretches.empty() && std::ranges::any_of(active_, has_enough))
    stretches = round_without_laggards(is_last);
  if (!stretches.empty()) {
    write_round(stretches);
    held_up_since_.reset();
  }
  std::erase_if(active_, [&stretches](const ProcessFeed* feed) {
    return feed->is_read() && feed->pending().size() == 0 &&
           std::ranges::count(stretches, feed, &Stretches::value_type::first) > 0;
  });
  if (!has_read && stretches.empty()) return false;

  if (!is_last) {
    for (const auto& [path, feed] : feeds_) size_.count_packed(feed->pack_what_is_read());
    // Otherwise the end of the job would wait for all that the page cache holds.
    ::fdatasync(spool::File(path_, O_WRONLY).descriptor());
  }
  size_.enforce();
  return true;
}

std::size_t GrowingDatabase::complete() {
  next_search_ = {};
  while (advance(true)) {
  }
  for (const auto& [path, feed] : feeds_) feed->close();
  database_.commit();
  return feeds_.size();
}

}  // namespace ampscope::cli
