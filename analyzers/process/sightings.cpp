#include "analyzers/process/sightings.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace ampscope {
namespace {

using Calls = std::vector<const CollectiveCall*>;

struct CommKernel {
  const GpuWork* work = nullptr;
  std::optional<ThreadId> thread;
  std::map<Witness, Calls> sightings;
};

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

/// Fills the gaps in `collective` from a witness that is further from the kernel.
void fill_in(Collective& collective, const CollectiveCall& call) {
  if (!collective.bucket) collective.bucket = call.bucket;
  if (call.purpose && !collective.purpose_known) {
    collective.purpose = *call.purpose;
    collective.purpose_known = true;
  }
  if (collective.unit == kNoString) collective.unit = call.unit;
  if (collective.op == CollectiveOp::unknown) collective.op = call.op;
  // PyTorch's barrier is an allreduce to NCCL, and the size of the one is not the size of the other.
  if (call.op != collective.op) return;
  if (!collective.bytes) collective.bytes = call.bytes;
  if (!collective.ranks) collective.ranks = call.ranks;
  if (!collective.peer) collective.peer = call.peer;
  // NCCL sends gathers and broadcasts as bytes, so the caller knows the type better.
  if (call.dtype != kNoString) collective.dtype = call.dtype;
  // A sequence number means something only with its own witness's name for the group.
  if (!collective.sequence && call.group != kNoString && (call.sequence || collective.group == kNoString)) {
    collective.group = call.group;
    collective.sequence = call.sequence;
  }
}

/// PyTorch builds these operations from sends and receives, and NCCL sees only the parts.
void keep_the_whole_of_its_parts(std::map<Witness, Calls>& sightings) {
  const auto is_whole = [](const auto& entry) {
    using enum CollectiveOp;
    const CollectiveOp op = entry.second.front()->op;
    return entry.second.size() == 1 && (op == alltoall || op == gather || op == scatter);
  };
  if (std::ranges::none_of(sightings, is_whole)) return;
  std::erase_if(sightings, [](const auto& entry) {
    return std::ranges::all_of(entry.second, is_point_to_point, &CollectiveCall::op);
  });
}

class KernelJoin {
 public:
  KernelJoin(const ProcessTrace& trace, std::span<const GpuWork* const> comm_work,
             std::vector<Collective>& collectives, QualityNotes& notes)
      : trace_(trace), collectives_(collectives), notes_(notes) {
    for (const GpuWork* work : comm_work) {
      const Launch* launch = trace.gpu.launch_of(work->correlation);
      kernels_.push_back({work, launch != nullptr ? std::optional(launch->thread) : std::nullopt, {}});
    }
    std::ranges::stable_sort(kernels_, {}, launch_key);
    for (CommKernel& kernel : kernels_) by_correlation_.emplace(kernel.work->correlation, &kernel);
  }

  /// False if the call leads to no kernel.
  bool attach(const CollectiveCall& call) {
    std::size_t& count = kernel_counts_[&call];
    const auto add = [&](CommKernel& kernel) {
      kernel.sightings[call.witness].push_back(&call);
      ++count;
    };
    if (call.correlation != 0) {
      const auto [first, last] = by_correlation_.equal_range(call.correlation);
      std::vector<CommKernel*> launched;
      for (auto entry = first; entry != last; ++entry) launched.push_back(entry->second);
      // The nodes of a graph share a launch, and a sighting on the GPU's own row has its kernel's times.
      const auto same_time = std::ranges::find(launched, Interval{call.start, call.end},
                                               [](auto* each) { return each->work->time; });
      if (same_time != launched.end()) launched = {*same_time};
      for (CommKernel* kernel : launched) add(*kernel);
      return count > 0;
    }
    const std::optional<ThreadId> thread = call.thread;
    const auto last = std::ranges::upper_bound(kernels_, std::pair(thread, call.end), {}, launch_key);
    auto first = std::ranges::lower_bound(kernels_, std::pair(thread, call.start), {}, launch_key);
    if (call.start == call.end && last != kernels_.begin() && std::prev(last)->thread == thread)
      first = std::prev(last);
    // A span around a whole graph launch, or a damaged one, says nothing about any one kernel.
    constexpr std::ptrdiff_t kMostKernels = 64;
    if (last - first <= kMostKernels) std::for_each(first, last, add);
    return count > 0;
  }

  /// Until 1.9, PyTorch closed a collective's range just before NCCL launched its kernel.
  bool attach_to_next_launch(const CollectiveCall& call) {
    constexpr Nanoseconds kSoon = 1'000'000;
    const std::optional<ThreadId> thread = call.thread;
    const auto next = std::ranges::lower_bound(kernels_, std::pair(thread, call.end), {}, launch_key);
    if (call.witness != Witness::host_op || next == kernels_.end() || next->thread != thread ||
        !next->sightings.empty() || next->work->launch > call.end + kSoon ||
        op_of_kernel(trace_.strings[next->work->name]) != call.op) {
      return false;
    }
    next->sightings[call.witness].push_back(&call);
    return true;
  }

  void emit() {
    // Kernels that the closest witness saw as the same calls belong together.
    std::map<Calls, std::vector<const CommKernel*>> clusters;
    for (CommKernel& kernel : kernels_) {
      keep_the_whole_of_its_parts(kernel.sightings);
      if (kernel.sightings.empty()) {
        emit_on({&kernel}, {.op = op_of_kernel(trace_.strings[kernel.work->name])});
      } else {
        clusters[kernel.sightings.rbegin()->second].push_back(&kernel);
      }
    }
    for (const auto& [calls, kernels] : clusters) emit_cluster(calls, kernels);
  }

 private:
  static std::pair<std::optional<ThreadId>, Nanoseconds> launch_key(const CommKernel& kernel) {
    return {kernel.thread, kernel.work->launch};
  }

  void emit_cluster(const Calls& calls, const std::vector<const CommKernel*>& kernels) {
    std::map<int, std::vector<const CommKernel*>> by_device;
    std::set<StringId> groups;
    for (const CommKernel* kernel : kernels) by_device[kernel->work->device].push_back(kernel);
    for (const CollectiveCall* call : calls) groups.insert(call->group);
    const bool one_each =
        calls.size() > 1 && calls.size() == kernels.size() && (by_device.size() > 1 || groups.size() > 1);
    if (one_each) notes_.add("collectives_paired_by_order", std::ssize(calls));

    for (std::size_t index = 0; index < calls.size(); ++index) {
      Collective collective = from_call(*calls[index]);
      const auto& sightings = kernels.front()->sightings;
      for (auto other = std::next(sightings.rbegin()); other != sightings.rend(); ++other) {
        const Calls& others = other->second;
        if (others.size() == calls.size() && kernel_counts_[others[index]] == kernels.size()) {
          fill_in(collective, *others[index]);
        } else if (others.size() == 1 && !collective.bucket) {
          collective.bucket = others.front()->bucket;
        }
      }
      if (collective.op == CollectiveOp::unknown && calls.size() == 1) {
        collective.op = op_of_kernel(trace_.strings[kernels.front()->work->name]);
      }
      if (one_each) {
        emit_on({kernels[index]}, collective);
        continue;
      }
      collective.sharing = static_cast<int>(calls.size());
      for (const auto& [device, on_device] : by_device) emit_on(on_device, collective);
    }
  }

  void emit_on(const std::vector<const CommKernel*>& kernels, Collective collective) {
    const GpuWork& first = *kernels.front()->work;
    collective.launch = first.launch;
    collective.device = first.device;
    collective.time = first.time;
    collective.open = false;
    for (const CommKernel* kernel : kernels) {
      collective.time = {std::min(collective.time.start, kernel->work->time.start),
                         std::max(collective.time.end, kernel->work->time.end)};
    }
    collectives_.push_back(collective);
  }

  const ProcessTrace& trace_;
  std::vector<Collective>& collectives_;
  QualityNotes& notes_;
  std::vector<CommKernel> kernels_;
  std::multimap<CorrelationId, CommKernel*> by_correlation_;
  std::map<const CollectiveCall*, std::size_t> kernel_counts_;
};

/// With no kernel to merge them by, the sightings of one witness stand for all: the one that saw the
/// most, and the closest among equals.
void add_untimed(const std::map<Witness, Calls>& without_kernel, std::vector<Collective>& collectives,
                 QualityNotes& notes) {
  const Calls* chosen = nullptr;
  for (const auto& [witness, calls] : without_kernel) {
    if (chosen == nullptr || calls.size() >= chosen->size()) chosen = &calls;
  }
  if (chosen == nullptr) return;
  for (const CollectiveCall* call : *chosen) {
    Collective collective = from_call(*call);
    collective.time.end = collective.time.start;
    collective.timed = false;
    collectives.push_back(collective);
  }
  notes.add("collectives_without_kernel", std::ssize(*chosen));
}

}  // namespace

std::vector<Collective> merge_sightings(const ProcessTrace& trace, std::span<const CollectiveCall> calls,
                                        std::span<const GpuWork* const> comm_work, QualityNotes& notes) {
  std::vector<Collective> collectives;
  KernelJoin join(trace, comm_work, collectives, notes);
  std::map<Witness, Calls> without_kernel;
  std::vector<Interval> joined_spans;
  for (const CollectiveCall& call : calls) {
    if (call.timing == Timing::host) {
      collectives.push_back(from_call(call));
    } else if (!join.attach(call)) {
      without_kernel[call.witness].push_back(&call);
    } else if (call.correlation == 0) {
      joined_spans.push_back({call.start, call.end});
    }
  }

  // A sighting that lost its kernel is no new collective when it lies in the span of one that found it.
  for (const Collective& collective : collectives)
    joined_spans.push_back({collective.launch, collective.launch + 1});
  const IntervalSet joined(std::move(joined_spans));
  for (auto& [witness, lost] : without_kernel) {
    std::erase_if(lost, [&](const CollectiveCall* call) {
      return joined.length_within({call->start, call->end + 1}) > 0 || join.attach_to_next_launch(*call);
    });
  }
  join.emit();
  add_untimed(without_kernel, collectives, notes);
  return collectives;
}

}  // namespace ampscope
