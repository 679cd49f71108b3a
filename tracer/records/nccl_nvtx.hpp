// NCCL's own NVTX ranges to CollectiveCalls, for every source that holds them: the spool and nsys.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tracer/records/nvtx_events.hpp"

namespace ampscope {

inline constexpr std::string_view kNcclDomain = "NCCL";

/// One entry of an NVTX payload schema.
struct PayloadEntry {
  std::string name;
  std::uint64_t type = 0;    ///< An NVTX_PAYLOAD_ENTRY_TYPE_* number.
  std::uint64_t offset = 0;  ///< After the first entry, 0 means the next aligned place.
  std::uint64_t flags = 0;
};

using PayloadSchema = std::vector<PayloadEntry>;

/// Values by entry name. An unsigned 64-bit value keeps its bits.
using PayloadFields = std::map<std::string, std::int64_t, std::less<>>;

/// Adds the payload's plain integer entries to `fields`. Any other entry, and any that lies outside
/// `payload`, is left out.
void decode_payload(const PayloadSchema& schema, std::string_view payload, PayloadFields& fields);

/// CollectiveCall::group for an NCCL communicator, whoever saw it.
std::string nccl_group_name(std::uint64_t communicator);

/// CollectiveCall::bytes from the size that NCCL is given, which for some operations is one rank's part.
std::optional<std::int64_t> nccl_whole_bytes(CollectiveOp op, std::int64_t message_bytes,
                                             std::optional<int> ranks);

/// Sends a CollectiveCall for each collective among one process's ranges. It sends no Range: pass each
/// event to add_nvtx_event as well.
class NcclRanges {
 public:
  /// `label` may add to each call what the source knows from elsewhere.
  explicit NcclRanges(ProcessWriter& writer, std::function<void(CollectiveCall&)> label = {})
      : writer_(writer), label_(std::move(label)) {}

  /// Takes any event, and ignores those outside NCCL's domain. A thread's ranges must come in order of
  /// start or of end; threads may interleave freely. `fields` are from the push's and the pop's payloads.
  void add(const NvtxEvent& event, const PayloadFields& fields);

  /// Call once, before ProcessWriter::finish.
  void finish();

 private:
  struct Pending {
    CollectiveCall call;
    std::uint64_t communicator = 0;
    std::optional<std::int64_t> message_bytes;
  };
  struct Group {
    int depth = 0;
    std::vector<Pending> members;
  };

  void end_group(Group& group, Nanoseconds end, bool open);
  void send_or_wait(const Pending& pending);
  void send(Pending pending);

  ProcessWriter& writer_;
  std::function<void(CollectiveCall&)> label_;
  std::map<ThreadId, Group> groups_;
  std::map<std::uint64_t, int> sizes_;
  /// Calls whose communicator may be described by a range that is still to come.
  std::vector<Pending> unsized_;
  Nanoseconds last_seen_ = 0;
};

}  // namespace ampscope
