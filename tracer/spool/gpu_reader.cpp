#include "tracer/spool/gpu_reader.hpp"

#include <algorithm>

#include "tracer/records/nccl_nvtx.hpp"
#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope::spool {
namespace {

constexpr std::size_t kMaxWaiting = 1 << 16;

CopyKind kind_of(Direction direction) {
  using enum CopyKind;
  constexpr CopyKind kKinds[] = {other,        host_to_device, device_to_host, device_to_device,
                                 peer_to_peer, memset};
  const auto index = static_cast<std::size_t>(direction);
  return index < std::size(kKinds) ? kKinds[index] : other;
}

/// As nvidia-smi prints it.
std::string uuid_text(const Device& device) {
  std::string text = "GPU";
  for (std::size_t at = 0; at < sizeof device.uuid; ++at) {
    if (at == 0 || at == 4 || at == 6 || at == 8 || at == 10) text += '-';
    text += {"0123456789abcdef"[device.uuid[at] >> 4], "0123456789abcdef"[device.uuid[at] & 15]};
  }
  return text;
}

void note_unplaced(ProcessWriter& writer, std::int64_t count) {
  writer.note("nccl_events_unplaced",
              "NCCL's plugin reported collectives whose launch was not recorded, so they lack an algorithm",
              count);
}

}  // namespace

bool GpuReader::read(RawRecord& record) {
  switch (record.kind) {
    case Kind::gpu_name: {
      const std::uint64_t id = record.take<Id>().id;
      names_[id] = {writer_.intern(demangle(record.rest)), contains(record.rest, "Launch")};
      return true;
    }
    case Kind::api_call:
      read_api_call(record.take<ApiCall>());
      return true;
    case Kind::kernel:
      read_kernel(record.take<Kernel>());
      return true;
    case Kind::copy:
      read_copy(record.take<Copy>());
      return true;
    case Kind::device:
      read_device(record);
      return true;
    case Kind::nccl_call:
      read_nccl_call(record);
      return true;
    case Kind::nccl_group:
      read_nccl_group(record.take<NcclGroup>(), record.chunk.thread);
      return true;
    default:
      return false;
  }
}

const GpuReader::Name& GpuReader::name(std::uint64_t id) const {
  const auto found = names_.find(id);
  if (found == names_.end()) throw DamagedRecord();
  return found->second;
}

void GpuReader::read_api_call(const ApiCall& call) {
  if (call.start > timeline_.cut) return;
  const Name& called = name(call.name);
  const Nanoseconds start = timeline_.clock(call.start);
  writer_.add(
      ampscope::ApiCall{start, timeline_.clock(call.end), call.thread, called.id, widen_(call.correlation)});
  if (called.is_launch) last_launches_[call.thread] = std::max(last_launches_[call.thread], start);
  if (header_.first_dropped_correlation == 0) return;
  if (const auto distance = correlation_distance(header_.first_dropped_correlation, call.correlation);
      distance >= 0) {
    first_dropped_launch_ = std::min(first_dropped_launch_.value_or(start), start);
  } else if (constexpr std::int32_t kQuarterLap = 1 << 30;
             distance < -kQuarterLap && call.start < header_.dropping_since) {
    // The ids have yet to come round to that one, so what was found belongs to an earlier lap.
    first_dropped_launch_.reset();
  }
}

void GpuReader::read_kernel(const Kernel& kernel) {
  const GpuWork& work = kernel.work;
  if (work.start > timeline_.cut) return;
  writer_.add(
      ampscope::Kernel{.start = timeline_.clock(work.start),
                       .end = timeline_.clock(work.end),
                       .device = static_cast<std::int32_t>(work.device),
                       .stream = work.stream,
                       .name = name(kernel.name).id,
                       .correlation = widen_(work.correlation),
                       .graph = work.graph != 0 ? std::optional<std::int64_t>(work.graph) : std::nullopt,
                       .blocks = kernel.blocks > 0 ? std::optional(kernel.blocks) : std::nullopt});
}

void GpuReader::read_copy(const Copy& copy) {
  const GpuWork& work = copy.work;
  if (work.start > timeline_.cut) return;
  writer_.add(ampscope::Copy{.start = timeline_.clock(work.start),
                             .end = timeline_.clock(work.end),
                             .device = static_cast<std::int32_t>(work.device),
                             .stream = work.stream,
                             .kind = kind_of(copy.direction),
                             .bytes = copy.bytes,
                             .correlation = widen_(work.correlation)});
}

void GpuReader::read_device(RawRecord& record) {
  const auto device = record.take<Device>();
  if (!devices_.insert(device.device).second) return;
  writer_.add(ampscope::Device{static_cast<std::int32_t>(device.device), std::string(record.rest),
                               uuid_text(device)});
}

void GpuReader::read_nccl_call(RawRecord& record) {
  const auto raw = record.take<NcclCall>();
  if (raw.end > timeline_.cut) return;
  CollectiveCall call{.witness = Witness::nccl_plugin, .op = collective_op_in(record.take_text())};
  const std::optional<DataType> type = canonical_dtype(record.take_text());
  const auto known = [this](std::string_view text) {
    return text == "Unknown" ? kNoString : writer_.intern(text);
  };
  call.algorithm = known(record.take_text());
  call.protocol = known(record.take_text());
  call.peer = parse_number<int>(record.take_text());
  call.group = writer_.intern(nccl_group_name(raw.communicator));
  if (raw.sequence >= 0) call.sequence = raw.sequence;
  if (raw.ranks > 0) call.ranks = raw.ranks;
  if (std::int64_t bytes = 0; type && !__builtin_mul_overflow(raw.count, type->bytes, &bytes)) {
    call.bytes = nccl_whole_bytes(call.op, bytes, call.ranks);
    // NCCL moves these as plain bytes, whatever the caller's type.
    const bool retyped = call.op == CollectiveOp::allgather || call.op == CollectiveOp::broadcast;
    if (!retyped || type->bytes > 1) call.dtype = writer_.intern(type->name);
  }

  if (raw.group == 0)
    return send(call, {timeline_.clock(raw.start), timeline_.clock(raw.end), record.chunk.thread});
  if (const auto group = groups_.find(raw.group); group != groups_.end()) return send(call, group->second);
  if (waiting_.size() >= kMaxWaiting) return note_unplaced(writer_, 1);
  waiting_.emplace(raw.group, call);
}

void GpuReader::read_nccl_group(const NcclGroup& group, ThreadId thread) {
  const Launch launch{timeline_.clock(group.start), timeline_.clock(group.end), thread};
  const auto [first, last] = waiting_.equal_range(group.group);
  for (auto entry = first; entry != last; ++entry) send(entry->second, launch);
  waiting_.erase(first, last);
  groups_[group.group] = launch;
  if (groups_.size() > kMaxWaiting) groups_.erase(groups_.begin());
}

void GpuReader::send(CollectiveCall call, const Launch& launch) {
  call.start = launch.start;
  call.end = launch.end;
  call.thread = launch.thread;
  writer_.add(call);
}

void GpuReader::finish() { note_unplaced(writer_, std::ssize(waiting_)); }

std::optional<Nanoseconds> GpuReader::complete_until() const {
  // A thread that has launched nothing for this long has had its buffer flushed.
  constexpr Nanoseconds kIdleNs = 10'000'000'000;
  Nanoseconds latest = 0;
  for (const auto& [thread, time] : last_launches_) latest = std::max(latest, time);
  std::optional<Nanoseconds> complete;
  for (const auto& [thread, time] : last_launches_) {
    if (latest - time < kIdleNs) complete = std::min(complete.value_or(time), time);
  }
  return complete;
}

}  // namespace ampscope::spool
