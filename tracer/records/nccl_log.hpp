// What NCCL prints with NCCL_DEBUG=INFO, for every source that holds it: a job's output, nccl-tests' output
// and the spool.
#pragma once

#include <map>
#include <set>
#include <string_view>

#include "tracer/records/process_writer.hpp"

namespace ampscope {

class NcclLog {
 public:
  /// Each line that take() reads matches this.
  static constexpr const char* kSigns =
      R"([NR]CCL version \d|CCL (?:INFO|WARN) (?:Channel|Ring|CollNet|Using network|NET/|Bootstrap ?:|[NR]CCL_)"
      R"(|comm |ncclComm|cudaDriverVersion|Failed to open libibverbs|Call to ibv_open_device))";

  /// Takes any line, with or without a launcher's prefix.
  void take(std::string_view line);

  /// Whether it shows more than that NCCL started.
  bool has_any() const { return shows_setup_; }

  /// `host`, if it is given, replaces the log's own names, which end at their first dot.
  void write(ProcessWriter& writer, const std::string& host = {}) const;

 private:
  /// What one process said. The members' hosts are not set.
  struct Said {
    std::set<NcclFact> facts;
    std::map<NcclEdges, std::int64_t> edges;
  };
  using Speaker = std::pair<std::int64_t, std::string>;  ///< Its pid and its host.

  void take_message(std::string_view message, int device, Said& said);
  void take_ports(std::string_view list, Said& said);
  void add(NcclFact fact, Said& said);
  bool has_room();
  const std::string& true_host(const Speaker& speaker) const;

  std::map<Speaker, Said> said_;
  std::size_t entries_ = 0;
  std::int64_t left_out_ = 0;
  bool shows_setup_ = false;
};

}  // namespace ampscope
