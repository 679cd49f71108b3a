#include "analyzers/process/sightings.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "analyzers/process/copy_engines.hpp"
#include "analyzers/process/late_launches.hpp"
#include "analyzers/process/witnesses.hpp"

namespace ampscope {
namespace {

struct CommKernel : CommLaunch {
  Testimony sightings;
};

class KernelJoin {
 public:
  KernelJoin(const ProcessTrace& trace, std::span<const CommLaunch> launches,
             std::vector<Collective>& collectives, QualityNotes& notes)
      : trace_(trace), collectives_(collectives), notes_(notes) {
    for (const CommLaunch& launch : launches) kernels_.push_back({launch, {}});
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
    const bool are_copies = first < last && first->work->reach != CopyReach::none;
    if (last - first <= (are_copies ? kMostCopiesInACollective : kMostKernels))
      std::for_each(first, last, add);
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
    // Kernels that the leading witness saw as the same calls belong together.
    std::map<Calls, std::vector<const CommKernel*>> clusters;
    for (CommKernel& kernel : kernels_) {
      keep_the_whole_of_its_parts(kernel.sightings);
      // A profiler labels each of a call's copies with the whole call, which its range on the host counts
      // once.
      if (kernel.work->reach != CopyReach::none && kernel.sightings.contains(Witness::host_op))
        kernel.sightings.erase(Witness::metadata);
      if (kernel.sightings.empty()) {
        emit_on({&kernel}, {.op = op_of_kernel(trace_.strings[kernel.work->name])});
      } else {
        clusters[leading_calls(kernel.sightings)].push_back(&kernel);
      }
    }
    for (const auto& [calls, kernels] : clusters) emit_cluster(calls, kernels);
  }

 private:
  static std::pair<std::optional<ThreadId>, Nanoseconds> launch_key(const CommKernel& kernel) {
    return {kernel.thread, kernel.work->launch};
  }

  /// A span that holds other kernels too describes none of them. Returns those that enclose them alone.
  Calls set_aside_wider_spans(Testimony& testimony, std::size_t kernels) {
    const Witness leading = leading_calls(testimony).front()->witness;
    Calls enclosing;
    std::erase_if(testimony, [&](const auto& entry) {
      const auto& [witness, calls] = entry;
      const auto fits = [&](const CollectiveCall* call) { return kernel_counts_[call] == kernels; };
      if (witness == leading || std::ranges::all_of(calls, fits)) return false;
      if (calls.size() == 1) enclosing.push_back(calls.front());
      return true;
    });
    return enclosing;
  }

  void emit_cluster(const Calls& calls, const std::vector<const CommKernel*>& kernels) {
    std::map<int, std::vector<const CommKernel*>> by_device;
    std::set<StringId> groups;
    for (const CommKernel* kernel : kernels) by_device[kernel->work->device].push_back(kernel);
    for (const CollectiveCall* call : calls) groups.insert(call->group);
    const bool one_each =
        calls.size() > 1 && calls.size() == kernels.size() && (by_device.size() > 1 || groups.size() > 1);
    if (one_each) notes_.add("collectives_paired_by_order", std::ssize(calls));

    Testimony testimony = kernels.front()->sightings;
    const Calls enclosing = set_aside_wider_spans(testimony, kernels.size());
    std::vector<Collective> combined = combine(testimony);
    for (std::size_t index = 0; index < calls.size(); ++index) {
      Collective& collective = combined[index];
      for (const CollectiveCall* call : enclosing) inherit(collective, *call);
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

/// With no kernel to merge them by, sightings belong together if their spans on one thread overlap.
void add_untimed(const ProcessTrace& trace, Calls calls, std::vector<Collective>& collectives,
                 QualityNotes& notes) {
  std::ranges::stable_sort(calls, {}, &CollectiveCall::thread);
  std::int64_t unexpected = 0;
  for (auto next = calls.begin(); next != calls.end();) {
    const ThreadId thread = (*next)->thread;
    Testimony testimony;
    for (Nanoseconds end = (*next)->end;
         next != calls.end() && (*next)->thread == thread && (*next)->start <= end; ++next) {
      end = std::max(end, (*next)->end);
      testimony[(*next)->witness].push_back(*next);
    }
    keep_the_whole_of_its_parts(testimony);
    for (Collective& collective : combine(testimony)) {
      collective.time.end = collective.time.start;
      collective.timed = false;
      // NCCL launches no kernel for a group of one.
      unexpected += trace.summarised.holds(collective.launch) || collective.ranks == 1 ? 0 : 1;
      collectives.push_back(collective);
    }
  }
  notes.add("collectives_without_kernel", unexpected);
}

}  // namespace

std::vector<Collective> merge_sightings(const ProcessTrace& trace, std::span<CollectiveCall> calls,
                                        std::span<const GpuWork* const> comm_work, QualityNotes& notes) {
  std::vector<CommLaunch> launches;
  launches.reserve(comm_work.size());
  for (const GpuWork* work : comm_work) {
    const Launch* launch = trace.gpu.launch_of(*work);
    launches.push_back({work, launch != nullptr ? std::optional(launch->thread) : std::nullopt});
  }
  adopt_launches_of_helper_threads(calls, launches, trace.strings, notes);
  stretch_annotations(calls);

  std::vector<Collective> collectives;
  KernelJoin join(trace, launches, collectives, notes);
  Calls without_kernel;
  std::vector<Interval> joined_spans;
  for (const CollectiveCall& call : calls) {
    if (call.timing == Timing::host) {
      collectives.push_back(from_call(call));
    } else if (!join.attach(call)) {
      // The label of a kernel that is no communication only repeats the call's range on the host.
      if (call.correlation == 0 || call.witness != Witness::metadata) without_kernel.push_back(&call);
    } else if (call.correlation == 0) {
      joined_spans.push_back({call.start, call.end});
    }
  }

  // A sighting that lost its kernel is no new collective when it lies in the span of one that found it.
  for (const Collective& collective : collectives)
    joined_spans.push_back({collective.launch, collective.launch + 1});
  const IntervalSet joined(std::move(joined_spans));
  std::erase_if(without_kernel, [&](const CollectiveCall* call) {
    return joined.length_within({call->start, call->end + 1}) > 0 || join.attach_to_next_launch(*call);
  });
  join.emit();
  add_untimed(trace, std::move(without_kernel), collectives, notes);
  return collectives;
}

}  // namespace ampscope
