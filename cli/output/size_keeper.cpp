#include "cli/output/size_keeper.hpp"

#include <fmt/format.h>

#include "cli/process/standard_streams.hpp"
#include "reports/wording/units.hpp"
#include "tracer/spool/directory.hpp"

namespace ampscope::cli {
namespace {

using spool::Shelf;

/// For what has been reduced. The rest is for what has not: the processes close their windows at 0.9 in all.
constexpr double kShareToThinAt = 0.6;
/// Roughly, in the database and the packed spool together.
constexpr double kBytesOfRecord = 80;

}  // namespace

void SizeKeeper::add(const Round& round) {
  constexpr double kBlocksInLimit = 64;
  Round with_detail;
  std::int64_t detail_records = 0;
  bool has_fault = false;
  for (const auto& [feed, stretch] : round) {
    position_ += stretch.summary_records + 1;
    summary_records_ += stretch.summary_records;
    detail_records += stretch.detail_records;
    has_fault = has_fault || stretch.has_fault;
    if (stretch.detail_records > 0) with_detail.emplace_back(feed, stretch);
  }
  summaries_.push_back(round);
  if (with_detail.empty()) return records_in_open_block_.reset();

  if (!records_in_open_block_ || static_cast<double>(*records_in_open_block_) * kBytesOfRecord >
                                     static_cast<double>(max_bytes_) / kBlocksInLimit) {
    blocks_.push_back({position_});
    stretches_of_blocks_.emplace_back();
    records_in_open_block_ = 0;
  }
  *records_in_open_block_ += detail_records;
  blocks_.back().is_near_fault = blocks_.back().is_near_fault || has_fault;
  std::ranges::move(with_detail, std::back_inserter(stretches_of_blocks_.back()));
}

void SizeKeeper::count_packed(spool::PackedSizes sizes) {
  raw_bytes_gone_ += sizes.before;
  packed_bytes_ += sizes.after;
}

void SizeKeeper::remove(const Round& stretches, Shelf shelf) {
  for (const auto& [feed, stretch] : stretches) packed_bytes_ -= feed->remove(stretch, shelf);
  if (std::exchange(has_told_[static_cast<std::size_t>(shelf)], true)) return;
  say(fmt::format(
      "the recording is near its --max-size of {}, so {}", bytes_text(static_cast<std::int64_t>(max_bytes_)),
      shelf == Shelf::detail ? "older windows of detail are thinned out; their steps keep their summaries"
                             : "its oldest steps are removed, but for the first"));
}

void SizeKeeper::enforce() {
  const std::optional<spool::Manifest> manifest = spool::read_manifest(spool_);
  if (!manifest) return;
  max_bytes_ = manifest->max_bytes;
  const double most = kShareToThinAt * static_cast<double>(max_bytes_);
  const auto reduced_bytes = [this] { return database_.bytes_in_use() + packed_bytes_; };
  while (static_cast<double>(reduced_bytes()) > most) {
    // Summaries give way only when they take most of the room, so that a window can still open for a fault.
    const bool summaries_crowd =
        summaries_.size() > 2 && static_cast<double>(summary_records_) * kBytesOfRecord > 0.8 * most;
    if (blocks_.size() > (summaries_crowd ? 2 : 0)) {
      const auto index = static_cast<std::ptrdiff_t>(block_to_remove(blocks_, position_));
      if (index + 1 == std::ssize(blocks_)) records_in_open_block_.reset();
      remove(stretches_of_blocks_.begin()[index], Shelf::detail);
      blocks_.erase(blocks_.begin() + index);
      stretches_of_blocks_.erase(stretches_of_blocks_.begin() + index);
    } else if (summaries_crowd) {
      remove(summaries_[1], Shelf::steps);
      for (const auto& [feed, stretch] : summaries_[1]) summary_records_ -= stretch.summary_records;
      summaries_.erase(summaries_.begin() + 1);
    } else {
      break;
    }
  }
  const auto correction =
      static_cast<std::int64_t>(reduced_bytes() - spool::kCostOfRawByte * raw_bytes_gone_);
  spool::File(spool::manifest_path(spool_), O_WRONLY)
      .write_at(offsetof(spool::Manifest, correction_bytes), correction);
}

}  // namespace ampscope::cli
