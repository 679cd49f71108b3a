// Keeps a recording's spool and its growing database within --max-size together.
#pragma once

#include <deque>

#include "cli/output/process_feed.hpp"
#include "cli/output/thinning.hpp"

namespace ampscope::cli {

/// The stretches that were written together, one of each process.
using Round = std::vector<std::pair<ProcessFeed*, WrittenStretch>>;

class SizeKeeper {
 public:
  SizeKeeper(std::string spool, store::DatabaseWriter& database)
      : spool_(std::move(spool)), database_(database) {}

  void add(const Round& round);
  void count_packed(spool::PackedSizes sizes);
  /// Removes what must go, and tells the job's processes how much room there is.
  void enforce();

 private:
  void remove(const Round& stretches, spool::Shelf shelf);

  std::string spool_;
  store::DatabaseWriter& database_;
  std::uint64_t raw_bytes_gone_ = 0;
  std::uint64_t packed_bytes_ = 0;
  std::uint64_t max_bytes_ = std::numeric_limits<std::uint64_t>::max();

  std::int64_t position_ = 0;  ///< In records of summaries, which go with the steps.
  std::deque<Round> summaries_;
  std::int64_t summary_records_ = 0;
  std::vector<DetailBlock> blocks_;
  std::vector<Round> stretches_of_blocks_;
  std::optional<std::int64_t> records_in_open_block_;
  std::array<bool, spool::kShelfCount> has_told_{};
};

}  // namespace ampscope::cli
