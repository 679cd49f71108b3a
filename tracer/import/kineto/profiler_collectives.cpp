#include "tracer/import/kineto/profiler_collectives.hpp"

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

CollectiveCall* enclosing(std::vector<CollectiveCall>& sorted, const CollectiveCall& inner) {
  const auto after = std::ranges::upper_bound(sorted, place_of(inner), {}, place_of);
  if (after == sorted.begin()) return nullptr;
  CollectiveCall& outer = *std::prev(after);
  return outer.thread == inner.thread && inner.start <= outer.end ? &outer : nullptr;
}

/// The first on its thread that starts with the call or later.
const CollectiveCall* following(const std::vector<CollectiveCall>& sorted, const CollectiveCall& call) {
  const auto next = std::ranges::lower_bound(sorted, place_of(call), {}, place_of);
  return next != sorted.end() && next->thread == call.thread ? &*next : nullptr;
}

std::optional<int> size_of_every_group(const TraceHeader& header) {
  std::set<std::int64_t> sizes;
  for (const GroupDescription& group : header.groups) sizes.insert(group.size.value_or(0));
  if (sizes.size() == 1 && *sizes.begin() > 0) return static_cast<int>(*sizes.begin());
  return header.world_size == 2 ? header.world_size : std::nullopt;
}

/// "nccl:send 0->1" and "nccl:recv 1<-0" end with the peer's rank within the group.
std::optional<int> peer_in(std::string_view name) {
  const std::size_t arrow = std::min(name.find("->"), name.find("<-"));
  const auto peer =
      arrow == std::string_view::npos ? std::nullopt : parse_number<int>(name.substr(arrow + 2));
  return peer >= 0 ? peer : std::nullopt;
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
  marks_.add(event.name, event.thread, event.start, event.start + event.duration);
  gloo_.add_request(event);
  if (event.name == "record_param_comms") {
    if (arguments == nullptr || collective_op_in(arguments->name) == CollectiveOp::unknown) return;
    if (arguments->peer) peers_.push_back({described_.size(), false, *arguments->peer});
    described_.push_back(from_metadata(event));
    gloo_.add_foreign(event.thread, event.start);
  } else if (event.name == "c10d::_allgather_base_" || event.name == "c10d::_reduce_scatter_base_") {
    if (const auto ranks = arguments != nullptr ? arguments->ranks_by_shapes() : std::nullopt)
      dispatched_.emplace_back(span_of(event)).ranks = ranks;
  } else if (event.name == "nccl:coalesced") {
    batches_.push_back(span_of(event));
  } else if (event.name.starts_with("gloo:") || event.name.starts_with("nccl:")) {
    add_backend_range(event);
  }
}

void ProfilerCollectives::add_backend_range(const Event& event) {
  CollectiveCall call = span_of(event);
  call.op = collective_op_in(event.name);
  if (call.op == CollectiveOp::unknown) return;
  const CollectiveArguments* arguments = call.op == CollectiveOp::barrier ? nullptr : event.collective;
  const std::size_t inputs =
      arguments == nullptr ? 0 : std::min(arguments->input_types.size(), arguments->inputs.size());
  for (std::size_t input = 0; input < inputs; ++input) {
    const auto dtype = canonical_dtype(arguments->input_types[input]);
    const auto bytes = dtype ? times(arguments->elements_of(input), dtype->bytes) : std::nullopt;
    if (!bytes) {
      call.bytes.reset();
      break;
    }
    call.bytes = saturating_add(call.bytes.value_or(0), *bytes);
    call.dtype = writer_.intern(dtype->name);
  }
  if (event.name.starts_with("gloo:")) {
    call.timing = Timing::host;
    return gloo_.add_range(call, event);
  }
  call.peer = peer_in(event.name);
  named_.push_back(call);
  gloo_.add_foreign(event.thread, event.start);
}

void ProfilerCollectives::place_peers() {
  for (const PeerToPlace& each : peers_) {
    CollectiveCall& call = (each.is_on_kernel ? on_kernels_ : described_)[each.call];
    if (const auto position = groups_.position_of(each.peer, writer_.strings()[call.group]))
      call.peer = position;
  }
}

void ProfilerCollectives::join_nccl_ranges() {
  for (auto* calls : {&described_, &dispatched_, &named_, &batches_})
    std::ranges::stable_sort(*calls, {}, place_of);
  for (const CollectiveCall& call : named_) {
    CollectiveCall* outer = enclosing(described_, call);
    if (outer != nullptr && !outer->peer) outer->peer = call.peer;
  }
  // A call that is coalesced has no range of NCCL's, and its kernel is launched when the batch ends.
  for (CollectiveCall& call : described_) {
    const CollectiveCall* own = following(named_, call);
    const CollectiveCall* batch = following(batches_, call);
    if (batch != nullptr && (own == nullptr || batch->start < own->start))
      call.end = std::max(call.end, batch->end);
  }
  std::erase_if(named_,
                [this](const CollectiveCall& call) { return enclosing(described_, call) != nullptr; });
  for (CollectiveCall& call : named_) {
    if (const CollectiveCall* dispatch = enclosing(dispatched_, call)) call.ranks = dispatch->ranks;
  }
}

void ProfilerCollectives::finish(const TraceHeader& header) {
  for (const GroupDescription& group : header.groups) groups_.add(group);
  groups_.send_to(writer_);
  place_peers();
  for (const CollectiveCall& call : on_kernels_) writer_.add(call);

  marks_.finish();
  join_nccl_ranges();
  const std::optional<int> group_size = size_of_every_group(header);
  const auto as_whole_array = [group_size](CollectiveCall call) {
    if (!call.ranks) call.ranks = group_size;
    // The input of a gather is one rank's part.
    if (call.op == CollectiveOp::allgather || call.op == CollectiveOp::gather)
      call.bytes = times(call.bytes, call.ranks);
    return call;
  };
  const auto add_labelled = [this](CollectiveCall call) {
    marks_.label(call, call.thread, call.start);
    writer_.add(call);
  };
  for (const CollectiveCall& call : described_) add_labelled(call);
  for (const CollectiveCall& call : named_) add_labelled(as_whole_array(call));
  for (const CollectiveCall& call : gloo_.finish(marks_, groups_, writer_)) writer_.add(as_whole_array(call));
}

}  // namespace ampscope::import
