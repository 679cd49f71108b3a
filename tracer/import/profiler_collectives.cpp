#include "tracer/import/profiler_collectives.hpp"

#include <algorithm>
#include <set>

#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope::import {
namespace {

std::optional<std::int64_t> times(std::optional<std::int64_t> count, std::optional<std::int64_t> factor) {
  std::int64_t product = 0;
  if (!count || !factor || *count < 0 || __builtin_mul_overflow(*count, *factor, &product))
    return std::nullopt;
  return product;
}

CollectiveCall span_of(const Event& event) {
  return {.start = event.start,
          .end = event.start + event.duration,
          .thread = event.thread,
          .witness = Witness::host_op};
}

std::pair<ThreadId, Nanoseconds> place_of(const CollectiveCall& call) { return {call.thread, call.start}; }

const CollectiveCall* enclosing(const std::vector<CollectiveCall>& sorted, const CollectiveCall& inner) {
  const auto after = std::ranges::upper_bound(sorted, place_of(inner), {}, place_of);
  if (after == sorted.begin()) return nullptr;
  const CollectiveCall& outer = *std::prev(after);
  return outer.thread == inner.thread && inner.start <= outer.end ? &outer : nullptr;
}

std::optional<int> size_of_every_group(const TraceHeader& header) {
  std::set<std::int64_t> sizes;
  for (const GroupDescription& group : header.groups) sizes.insert(group.size.value_or(0));
  if (sizes.size() == 1 && *sizes.begin() > 0) return static_cast<int>(*sizes.begin());
  return header.world_size == 2 ? header.world_size : std::nullopt;
}

}  // namespace

CollectiveCall ProfilerCollectives::from_metadata(const Event& event) {
  const CollectiveArguments& arguments = *event.collective;
  CollectiveCall call = span_of(event);
  call.op = collective_op_in(arguments.name);
  call.group = writer_.intern(arguments.group.name);
  groups_.add(arguments.group);
  if (arguments.peer && arguments.rank_in_group >= 0 && arguments.rank_in_group < RankList::kMostRanks)
    call.peer = arguments.rank_in_group;
  if (arguments.group.size > 0 && arguments.group.size < RankList::kMostRanks)
    call.ranks = static_cast<int>(*arguments.group.size);
  // Sends and receives are counted apart, and differently on each rank.
  if (call.op != CollectiveOp::send && call.op != CollectiveOp::recv && call.op != CollectiveOp::unknown &&
      call.group != kNoString) {
    call.sequence = arguments.sequence;
  }
  if (const auto dtype = canonical_dtype(arguments.dtype);
      dtype && call.op != CollectiveOp::barrier && call.op != CollectiveOp::unknown) {
    call.dtype = writer_.intern(dtype->name);
    call.bytes = times(std::max(arguments.elements_in, arguments.elements_out), dtype->bytes);
  }
  return call;
}

void ProfilerCollectives::add_kernel(const Event& event) {
  if (event.collective == nullptr || event.collective->name.empty() || event.correlation == 0) return;
  CollectiveCall call = from_metadata(event);
  call.witness = Witness::metadata;
  call.correlation = event.correlation;
  if (!event.collective->peer) return writer_.add(call);
  peers_.push_back({on_kernels_.size(), true, *event.collective->peer});
  on_kernels_.push_back(call);
}

void ProfilerCollectives::add_host_range(const Event& event) {
  const CollectiveArguments* arguments = event.collective;
  if (event.name == "record_param_comms") {
    if (arguments == nullptr || collective_op_in(arguments->name) == CollectiveOp::unknown) return;
    if (arguments->peer) peers_.push_back({described_.size(), false, *arguments->peer});
    described_.push_back(from_metadata(event));
    return;
  }
  if (event.name == "c10d::_allgather_base_" || event.name == "c10d::_reduce_scatter_base_") {
    if (arguments == nullptr || arguments->input_elements.size() < 2) return;
    const auto [part, whole] = std::minmax(arguments->input_elements[0], arguments->input_elements[1]);
    if (part > 0 && *whole % *part == 0 && *whole / *part < 1 << 24)
      dispatched_.emplace_back(span_of(event)).ranks = static_cast<int>(*whole / *part);
    return;
  }
  const bool on_host = event.name.starts_with("gloo:");
  if (!on_host && !event.name.starts_with("nccl:")) return;
  const CollectiveOp op = collective_op_in(event.name);
  if (op == CollectiveOp::unknown) return;

  CollectiveCall& call = named_.emplace_back(span_of(event));
  call.op = op;
  call.timing = on_host ? Timing::host : Timing::kernel;
  if (op == CollectiveOp::barrier || arguments == nullptr) return;
  for (std::size_t input = 0;
       input < std::min(arguments->input_types.size(), arguments->input_elements.size()); ++input) {
    const auto dtype = canonical_dtype(arguments->input_types[input]);
    const auto bytes = dtype ? times(arguments->input_elements[input], dtype->bytes) : std::nullopt;
    if (!bytes) return call.bytes.reset();
    call.bytes = saturating_add(call.bytes.value_or(0), *bytes);
    call.dtype = writer_.intern(dtype->name);
  }
}

void ProfilerCollectives::place_peers() {
  for (const PeerToPlace& each : peers_) {
    CollectiveCall& call = (each.is_on_kernel ? on_kernels_ : described_)[each.call];
    if (const auto position = groups_.position_of(each.peer, writer_.strings()[call.group]))
      call.peer = position;
  }
}

void ProfilerCollectives::finish(const TraceHeader& header) {
  for (const GroupDescription& group : header.groups) groups_.add(group);
  groups_.send_to(writer_);
  place_peers();
  for (const CollectiveCall& call : on_kernels_) writer_.add(call);

  const std::optional<int> group_size = size_of_every_group(header);
  std::ranges::sort(described_, {}, place_of);
  std::ranges::sort(dispatched_, {}, place_of);
  for (const CollectiveCall& call : described_) writer_.add(call);
  for (CollectiveCall& call : named_) {
    if (call.timing == Timing::kernel && enclosing(described_, call) != nullptr) continue;
    const CollectiveCall* dispatch = enclosing(dispatched_, call);
    call.ranks = dispatch != nullptr ? dispatch->ranks : group_size;
    // The input of a gather is one rank's part.
    if (call.op == CollectiveOp::allgather || call.op == CollectiveOp::gather)
      call.bytes = times(call.bytes, call.ranks);
    writer_.add(call);
  }
}

}  // namespace ampscope::import
