#include "analyzers/process/witnesses.hpp"

#include <algorithm>
#include <iterator>

namespace ampscope {
namespace {

/// Fills the gaps in `collective` from another witness.
void fill_in(Collective& collective, const CollectiveCall& call) {
  inherit(collective, call);
  collective.open = collective.open || call.open;
  if (collective.op == CollectiveOp::unknown) collective.op = call.op;
  // PyTorch's barrier is an allreduce to NCCL, and the size of the one is not the size of the other.
  if (call.op != collective.op) return;
  if (!collective.bytes) collective.bytes = call.bytes;
  if (!collective.ranks) collective.ranks = call.ranks;
  if (!collective.peer) collective.peer = call.peer;
  if (collective.algorithm == kNoString) collective.algorithm = call.algorithm;
  if (collective.protocol == kNoString) collective.protocol = call.protocol;
  // NCCL sends gathers and broadcasts as bytes, so the caller knows the type better.
  if (call.dtype != kNoString) collective.dtype = call.dtype;
  // A sequence number means something only with its own witness's name for the group.
  if (!collective.sequence && call.group != kNoString && (call.sequence || collective.group == kNoString)) {
    collective.group = call.group;
    collective.sequence = call.sequence;
    // So do these: NCCL may carry a message on a communicator of its two ranks alone, or of all.
    if (call.peer) collective.peer = call.peer;
    if (call.ranks && is_point_to_point(call.op)) collective.ranks = call.ranks;
  }
}

bool could_be_the_same(const CollectiveCall& one, const CollectiveCall& other) {
  const auto agree = [](const auto& left, const auto& right) { return !left || !right || left == right; };
  return one.op == other.op && agree(one.bytes, other.bytes) && agree(one.peer, other.peer);
}

/// The same call among `others`, if that can be told. NCCL reorders a group's calls, but not those alike.
const CollectiveCall* counterpart(const Calls& calls, std::size_t index, const Calls& others) {
  // The bound keeps a damaged file from taking quadratic time.
  constexpr std::size_t kMostToSearch = 1024;
  const CollectiveCall* const in_order = others.size() == calls.size() ? others[index] : nullptr;
  if (std::max(calls.size(), others.size()) == 1 || calls.size() + others.size() > kMostToSearch)
    return in_order;

  const auto is_alike = [&](const CollectiveCall* each) { return could_be_the_same(*calls[index], *each); };
  Calls candidates;
  std::ranges::copy_if(others, std::back_inserter(candidates), is_alike);
  if (std::ssize(candidates) != std::ranges::count_if(calls, is_alike)) return in_order;
  return candidates[std::count_if(calls.begin(), calls.begin() + static_cast<std::ptrdiff_t>(index),
                                  is_alike)];
}

}  // namespace

Collective from_call(const CollectiveCall& call) {
  return {.launch = call.start,
          .time = {call.start, call.end},
          .bytes = call.bytes,
          .sequence = call.sequence,
          .ranks = call.ranks,
          .bucket = call.bucket,
          .peer = call.peer,
          .dtype = call.dtype,
          .group = call.group,
          .algorithm = call.algorithm,
          .protocol = call.protocol,
          .unit = call.unit,
          .op = call.op,
          .open = call.open,
          .purpose = call.purpose.value_or(Purpose::other),
          .purpose_known = call.purpose.has_value()};
}

void keep_the_whole_of_its_parts(Testimony& testimony) {
  const auto is_whole = [](const auto& entry) {
    using enum CollectiveOp;
    const CollectiveOp op = entry.second.front()->op;
    return entry.second.size() == 1 && (op == alltoall || op == gather || op == scatter);
  };
  if (std::ranges::none_of(testimony, is_whole)) return;
  std::erase_if(testimony, [](const auto& entry) {
    return std::ranges::all_of(entry.second, is_point_to_point, &CollectiveCall::op);
  });
}

void inherit(Collective& collective, const CollectiveCall& enclosing) {
  if (!collective.bucket) collective.bucket = enclosing.bucket;
  if (enclosing.purpose && !collective.purpose_known) {
    collective.purpose = *enclosing.purpose;
    collective.purpose_known = true;
  }
  if (collective.unit == kNoString) collective.unit = enclosing.unit;
}

const Calls& leading_calls(const Testimony& testimony) {
  const auto& [closest, calls] = *testimony.rbegin();
  // NCCL ranges every call, but hides some from its plugin.
  const auto ranges = testimony.find(Witness::nccl_nvtx);
  const bool missed_some =
      closest == Witness::nccl_plugin && ranges != testimony.end() && ranges->second.size() > calls.size();
  return missed_some ? ranges->second : calls;
}

std::vector<Collective> combine(const Testimony& testimony) {
  const Calls& calls = leading_calls(testimony);
  std::vector<Collective> collectives;
  for (std::size_t index = 0; index < calls.size(); ++index) {
    Collective& collective = collectives.emplace_back(from_call(*calls[index]));
    // NOLINTNEXTLINE(modernize-loop-convert): Clang 14, which builds the fuzzer, lacks reverse views.
    for (auto witness = testimony.rbegin(); witness != testimony.rend(); ++witness) {
      const Calls& others = witness->second;
      if (&others == &calls) continue;
      if (const CollectiveCall* const same = counterpart(calls, index, others)) {
        fill_in(collective, *same);
      } else if (others.size() == 1) {
        inherit(collective, *others.front());
      }
    }
  }
  return collectives;
}

}  // namespace ampscope
