// What is kept of collectives without detail: each step's totals, and the last ones, for a hang.
#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "tracer/capture/library/spool_file.hpp"

namespace ampscope::capture {

/// Thread-safe.
class CollectiveTally {
 public:
  explicit CollectiveTally(SpoolFile& file) : file_(file) {}

  /// Counts a range `collective` with these fields. Unless it is recorded as detail, it becomes one of the
  /// last ones, and its slot is returned.
  std::optional<std::uint16_t> add(std::string_view fields, std::int64_t thread, std::int64_t now,
                                   bool is_recorded);
  void end(std::uint16_t slot, std::int64_t now);

  /// The same from NCCL's plugin, which counts only in a process that annotates no collective.
  void add_unannotated(std::string_view function, const spool::NcclCall& call, std::int64_t thread,
                       std::int64_t now, bool is_recorded);

  /// The marks for the collectives since the last call.
  std::vector<std::string> take_totals(std::int64_t step);

 private:
  struct Total {
    std::string purpose;
    std::int64_t count = 0;
    std::optional<std::int64_t> bytes = 0;
  };

  std::optional<std::uint16_t> count(std::string_view fields, std::int64_t thread, std::int64_t now,
                                     bool is_recorded);
  std::uint16_t take_slot(std::size_t series);

  SpoolFile& file_;
  std::atomic<bool> is_annotated_{false};
  std::mutex mutex_;
  std::vector<Total> totals_;

  Extent extent_;
  spool::LastCollective* slots_ = nullptr;
  std::uint16_t next_slot_ = 0;
  /// The last of each group and operation shows how far the rank has come there, however long ago that was.
  std::unordered_map<std::size_t, std::uint16_t> last_of_series_;
  std::array<bool, spool::kLastCollectives> is_last_of_series_{};
};

}  // namespace ampscope::capture
