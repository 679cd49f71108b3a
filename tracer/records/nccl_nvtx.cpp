#include "tracer/records/nccl_nvtx.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <initializer_list>
#include <utility>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

constexpr std::size_t kMaxPending = 1 << 16;
constexpr std::int64_t kMaxRanks = 1 << 24;

struct IntegerType {
  std::size_t bytes = 0;  ///< 0 for a type that is no integer.
  bool is_signed = false;
};

/// NVTX numbers these in pairs, signed first: char, short, int, long, long long, then int8 to int64.
IntegerType integer_type(std::uint64_t type) {
  constexpr std::size_t kPairBytes[] = {1, 2, 4, 8, 8, 1, 2, 4, 8};
  constexpr std::uint64_t kSize = 22;
  constexpr std::uint64_t kAddress = 23;
  if (type >= 1 && type <= 2 * std::size(kPairBytes)) return {kPairBytes[(type - 1) / 2], type % 2 == 1};
  return {type == kSize || type == kAddress ? 8U : 0U, false};
}

std::optional<std::int64_t> field(const PayloadFields& fields,
                                  std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const auto found = fields.find(name); found != fields.end()) return found->second;
  }
  return std::nullopt;
}

/// Exact, because NCCL's inner functions have ranges with similar names.
CollectiveOp op_of_function(std::string_view function) {
  if (!function.starts_with("nccl")) return CollectiveOp::unknown;
  function.remove_prefix(4);
  if (function.ends_with("Config")) function.remove_suffix(6);
  return from_name<CollectiveOp>(lower_case(function)).value_or(CollectiveOp::unknown);
}

}  // namespace

void decode_payload(const PayloadSchema& schema, std::string_view payload, PayloadFields& fields) {
  constexpr std::uint64_t kPointerOrArray = 0x7e;
  std::optional<std::uint64_t> next = 0;
  for (const PayloadEntry& entry : schema) {
    const IntegerType type = integer_type(entry.type);
    const std::optional<std::uint64_t> previous_end = std::exchange(next, std::nullopt);
    if (type.bytes == 0 || (entry.flags & kPointerOrArray) != 0) continue;
    if (entry.offset == 0 && !previous_end) continue;
    const std::uint64_t offset =
        entry.offset != 0 ? entry.offset : (*previous_end + type.bytes - 1) / type.bytes * type.bytes;
    if (offset > payload.size() || type.bytes > payload.size() - offset) continue;
    next = offset + type.bytes;

    std::uint64_t bits = 0;
    std::memcpy(&bits, &payload[offset], type.bytes);
    const std::size_t spare = 64 - 8 * type.bytes;
    fields[entry.name] =
        type.is_signed ? static_cast<std::int64_t>(bits << spare) >> spare : static_cast<std::int64_t>(bits);
  }
}

std::string nccl_group_name(std::uint64_t communicator) {
  char digits[16];
  return "0x" + std::string(digits, std::to_chars(digits, digits + sizeof digits, communicator, 16).ptr);
}

std::optional<std::int64_t> nccl_whole_bytes(CollectiveOp op, std::int64_t message_bytes,
                                             std::optional<int> ranks) {
  using enum CollectiveOp;
  if (message_bytes < 0) return std::nullopt;
  if (op != allgather && op != reducescatter && op != alltoall && op != gather && op != scatter) {
    return message_bytes;
  }
  std::int64_t whole = 0;
  if (!ranks || __builtin_mul_overflow(message_bytes, *ranks, &whole)) return std::nullopt;
  return whole;
}

void NcclRanges::add(const NvtxEvent& event, const PayloadFields& fields) {
  if (event.domain != kNcclDomain || !event.end) return;
  last_seen_ = std::max(last_seen_, *event.end);
  // 0 stands for a communicator that is null or not ready.
  const auto communicator = static_cast<std::uint64_t>(field(fields, {"NCCL communicator ID"}).value_or(0));

  if (event.text.starts_with("ncclComm")) {
    // These two give the size of the parent communicator, beside the id of the new one.
    if (event.text == "ncclCommSplit" || event.text == "ncclCommShrink") return;
    const std::int64_t ranks = field(fields, {"No. of ranks", "No. of devices"}).value_or(0);
    if (communicator != 0 && ranks > 0 && ranks <= kMaxRanks) sizes_[communicator] = static_cast<int>(ranks);
    return;
  }

  Group& group = groups_[event.thread];
  if (event.text == "ncclGroupStart") {
    ++group.depth;
  } else if (event.text == "ncclGroupEnd") {
    group.depth = std::max(group.depth - 1, 0);
    if (group.depth == 0) end_group(group, *event.end, event.open);
  } else if (const CollectiveOp op = op_of_function(event.text); op != CollectiveOp::unknown) {
    Pending pending{.call = {.start = event.start,
                             .end = *event.end,
                             .thread = event.thread,
                             .witness = Witness::nccl_nvtx,
                             .open = event.open,
                             .op = op},
                    .communicator = communicator,
                    .message_bytes = field(fields, {"Message size [bytes]", "Bytes"})};
    if (const auto peer = field(fields, {"Peer rank"}); peer >= 0 && peer < kMaxRanks)
      pending.call.peer = static_cast<int>(*peer);
    // Inside a group, the outermost ncclGroupEnd launches the kernel.
    if (group.depth > 0 && group.members.size() < kMaxPending) {
      group.members.push_back(pending);
    } else {
      send_or_wait(pending);
    }
  }
}

void NcclRanges::finish() {
  for (auto& [thread, group] : groups_) end_group(group, last_seen_, true);
  for (const Pending& pending : unsized_) send(pending);
  unsized_.clear();
}

void NcclRanges::end_group(Group& group, Nanoseconds end, bool open) {
  for (Pending& member : group.members) {
    member.call.end = std::max(member.call.end, end);
    member.call.open = open;
    send_or_wait(member);
  }
  group.members.clear();
}

void NcclRanges::send_or_wait(const Pending& pending) {
  if (pending.communicator != 0 && !sizes_.contains(pending.communicator) && unsized_.size() < kMaxPending) {
    unsized_.push_back(pending);
  } else {
    send(pending);
  }
}

void NcclRanges::send(Pending pending) {
  CollectiveCall& call = pending.call;
  if (pending.communicator != 0) call.group = writer_.intern(nccl_group_name(pending.communicator));
  if (const auto size = sizes_.find(pending.communicator); size != sizes_.end()) call.ranks = size->second;
  if (pending.message_bytes) call.bytes = nccl_whole_bytes(call.op, *pending.message_bytes, call.ranks);
  if (label_) label_(call);
  writer_.add(call);
}

}  // namespace ampscope
