#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tracer/records/nccl_nvtx.hpp"
#include "tracer/spool/timeline.hpp"

namespace ampscope::spool {

/// Pairs the edges of NVTX ranges, and sends ranges, marks and thread names. It holds only open ranges.
class NvtxReader {
 public:
  NvtxReader(ProcessWriter& writer, Timeline& timeline)
      : writer_(writer), timeline_(timeline), nccl_(writer) {}

  /// False for a record of another kind.
  bool read(RawRecord& record);

  /// Records of the stream were lost, so the ranges that were open before may have ended among them.
  void skip_gap(std::uint32_t stream);
  /// The same for all streams of a shelf, one of whose segments is not read. The ends that this leaves
  /// without a start are no fault.
  void skip_segment(Shelf shelf);
  /// For when the last records of any stream may be lost.
  void forget_open_ranges();

  /// Sends the ranges that never ended, as open until `last_alive`.
  void send_open_ranges(Nanoseconds last_alive);
  /// Call once, after that.
  void finish();

 private:
  struct Extras {
    std::optional<double> value;
    PayloadFields fields;
  };
  struct Edge {
    Nanoseconds time = 0;
    ThreadId thread = 0;
    std::uint16_t domain = 0;
    std::string text;
    Extras extras;
    Shelf shelf = Shelf::lasting;
  };
  struct StreamState {
    Extras next;
    bool follows_gap = false;
    std::map<std::uint16_t, std::vector<Edge>> stacks;
  };

  void read_event(RawRecord& record);
  void read_schema(RawRecord& record);
  void read_payload(RawRecord& record);
  void read_thread_name(RawRecord& record);
  void pair_across_threads(std::uint64_t range, Edge edge, bool is_start);
  void close(Edge& begin, Edge& end);
  void send(const Edge& begin, std::optional<Nanoseconds> end, bool open);

  ProcessWriter& writer_;
  Timeline& timeline_;
  NcclRanges nccl_;
  std::map<std::uint16_t, std::string> domains_{{kDefaultDomain, ""},
                                                {kAnnotationDomainId, std::string(kAnnotationDomain)},
                                                {kNcclDomainId, std::string(kNcclDomain)}};
  std::map<std::pair<std::uint16_t, std::uint64_t>, PayloadSchema> schemas_;
  std::map<std::uint32_t, StreamState> streams_;
  /// A range that ends on another thread may have its end earlier in the file than its start.
  std::map<std::uint64_t, Edge> starts_;
  std::map<std::uint64_t, Edge> ends_;
  Nanoseconds last_gap_end_ = 0;
  bool has_skipped_segments_ = false;
  std::map<ThreadId, std::string> thread_names_;
};

}  // namespace ampscope::spool
