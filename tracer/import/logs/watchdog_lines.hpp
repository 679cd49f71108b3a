// What PyTorch prints when a collective times out: NCCL's watchdog, in its old and new forms, and Gloo.
#pragma once

#include <map>

#include "tracer/import/logs/log_lines.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::import {

class WatchdogLines {
 public:
  static constexpr const char* kSigns =
      R"(Watchdog caught collective operation timeout|last completed (?:NCCL )?work: |Timed out waiting \d+ms for )"
      R"(|watchdog got stuck for \d)";
  static constexpr const char* kSignsOfSize = R"( nranks \d|[wW]orld[_ ]size|MEMBER: \d|\(local_rank: )";

  /// Any line may show that a rank exists.
  void take_rank(const LogLine& line);
  void take_size(const LogLine& line);
  void take(const LogLine& line);
  void note_progress() { ++now_.training_lines; }

  bool has_any() const { return !ranks_.empty(); }
  /// One process for each rank that has such a line.
  void send(Process process, Sink& sink) &&;

 private:
  /// When a line was printed: by c10d's own time, and by the lines of training before it.
  struct Moment {
    std::optional<std::int64_t> second;
    std::int64_t training_lines = 0;

    /// A process ends within about a minute of its first timeout.
    bool is_long_after(const Moment& other) const {
      constexpr std::int64_t kSeconds = 90;
      // A few lines of training may come late from a buffer.
      constexpr std::int64_t kLines = 5;
      return (second && other.second && std::abs(*second - *other.second) > kSeconds) ||
             training_lines > other.training_lines + kLines;
    }
  };

  struct RankLines {
    Moment first_timeout;
    std::vector<PendingCollective> pending;
    std::map<std::string, GroupProgress> progress;
    bool is_in_a_subgroup = false;  ///< Its rank within a group that timed out is not its own.
  };

  PendingCollective* first_timeout(int rank, std::optional<std::int64_t> sequence);
  void take_timeout(const LogLine& line, std::optional<int> rank);
  void take_status(const LogLine& line, std::optional<int> rank);
  void take_others(const LogLine& line, std::optional<int> rank);

  std::map<int, RankLines> ranks_;
  Moment now_;
  std::optional<int> highest_rank_;
  std::optional<int> world_size_;
};

}  // namespace ampscope::import
