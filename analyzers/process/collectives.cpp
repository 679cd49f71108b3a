#include "analyzers/process/collectives.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "analyzers/process/sightings.hpp"
#include "analyzers/process/steps.hpp"

namespace ampscope {
namespace {

/// A profiler sees Gloo's allreduce when a worker takes it from the queue, which may be after backward.
void date_queued_allreduces(std::span<const Nanoseconds> requests, std::vector<Collective>& collectives) {
  std::vector<Collective*> queued;
  for (Collective& each : collectives) {
    if (each.op == CollectiveOp::allreduce && each.timed && !each.device) queued.push_back(&each);
  }
  if (!std::ranges::equal(requests, queued, std::less_equal(), {}, &Collective::launch)) return;
  for (std::size_t index = 0; index < queued.size(); ++index) queued[index]->launch = requests[index];
}

/// Takes the front of a list that is sorted by `time`, up to `until`.
template <typename Item, typename Time>
std::span<const Item> take_until(std::span<const Item>& items, Nanoseconds until, Time time) {
  const auto count =
      static_cast<std::size_t>(std::ranges::lower_bound(items, until, {}, time) - items.begin());
  return std::exchange(items, items.subspan(count)).first(count);
}

/// Cuts the sightings into batches at moments that no collective's witnesses straddle.
class Batches {
 public:
  Batches(const ProcessTrace& trace, const std::vector<Step>& steps,
          std::vector<CollectiveCall> by_correlation, QualityNotes& notes)
      : trace_(trace),
        steps_(steps),
        notes_(notes),

        launched_(std::move(by_correlation)) {
    for (const GpuWork& work : trace.gpu.work) {
      if (work.activity != Activity::comm) continue;
      comm_work_.push_back(&work);
      if (!launched_.empty()) launches_.emplace(work.correlation, work.launch);
    }
    std::ranges::stable_sort(comm_work_, {}, &GpuWork::launch);
    std::ranges::stable_sort(launched_, {}, [this](const CollectiveCall& call) { return launch_of(call); });
    work_left_ = comm_work_;
    launched_left_ = launched_;
    requests_left_ = trace.allreduce_requests;
  }

  /// Takes the calls by start.
  void add(const CollectiveCall& call) {
    if (const auto cut = cut_before(call)) close_batch(*cut);
    calls_.push_back(call);
    if (call.timing == Timing::kernel && !call.open) launching_until_ = std::max(launching_until_, call.end);
  }

  PackedList<Collective> finish() && {
    close_batch(kPossibleTimes.end);
    return std::move(result_);
  }

 private:
  static constexpr std::size_t kBatchCalls = 1 << 15;

  Nanoseconds launch_of(const CollectiveCall& call) const {
    const auto found = launches_.find(call.correlation);
    return found != launches_.end() ? found->second : call.start;
  }

  std::optional<Nanoseconds> cut_before(const CollectiveCall& next) const {
    if (calls_.size() < kBatchCalls) return std::nullopt;
    const Nanoseconds busy_until = std::max(launching_until_, calls_.back().start);
    const auto step = step_launching(steps_, next.start);
    if (step && steps_[step->get()].host.start > busy_until) return steps_[step->get()].host.start;
    // With no step in sight, any quiet moment has to do.
    const bool overdue = calls_.size() >= 4 * kBatchCalls && next.start > busy_until;
    return overdue ? std::optional(next.start) : std::nullopt;
  }

  void close_batch(Nanoseconds until) {
    const auto launched =
        take_until(launched_left_, until, [this](const CollectiveCall& call) { return launch_of(call); });
    if (!launched.empty()) {
      calls_.insert(calls_.end(), launched.begin(), launched.end());
      std::ranges::stable_sort(calls_, {}, &CollectiveCall::start);
    }
    std::vector<Collective> batch =
        merge_sightings(trace_, calls_, take_until(work_left_, until, &GpuWork::launch), notes_);
    calls_.clear();
    date_queued_allreduces(take_until(requests_left_, until, std::identity()), batch);

    const auto order = [](const Collective& each) {
      return std::tuple(each.launch, each.time.start, each.sequence);
    };
    if (!std::ranges::is_sorted(batch, {}, order)) std::ranges::stable_sort(batch, {}, order);
    for (Collective& collective : batch) {
      collective.step = step_launching(steps_, collective.launch);
      collective.is_outside_windows = trace_.summarised.holds(collective.launch);
      collective.ready = collective.launch;
      collective.awaited = collective.time.length();

      result_.push_back(collective);
    }
  }

  const ProcessTrace& trace_;
  const std::vector<Step>& steps_;
  QualityNotes& notes_;

  std::vector<CollectiveCall> launched_;
  std::vector<const GpuWork*> comm_work_;
  std::unordered_map<CorrelationId, Nanoseconds> launches_;
  std::span<const CollectiveCall> launched_left_;
  std::span<const GpuWork* const> work_left_;
  std::span<const Nanoseconds> requests_left_;

  std::vector<CollectiveCall> calls_;
  Nanoseconds launching_until_ = kBeforeTheTrace;
  PackedList<Collective> result_;
};

/// NCCL knows a group by its communicator's hash, and the job by a name that has a description. A call of
/// NCCL's inside one of the job's ties the two together.
class GroupNames {
 public:
  /// Takes the calls by start.
  void add(const CollectiveCall& call) {
    if (call.witness == Witness::annotation) last_ = call;
    if (call.witness >= Witness::nccl_nvtx && call.group != kNoString && !is_point_to_point(call.op) &&
        call.thread == last_.thread && call.end <= last_.end && call.ranks == last_.ranks)
      own_names_.try_emplace(call.group, last_.group);
  }

  void describe_communicators(std::vector<Group>& groups, const StringPool& strings) const {
    for (const auto& [hash, name] : own_names_) {
      // A group is marked again when a device mesh names it, so the last mark holds.
      const auto told = std::ranges::find(groups.rbegin(), groups.rend(), strings[name], &Group::name);
      if (told != groups.rend())
        groups.push_back({std::string(strings[hash]), told->description, told->members});
    }
  }

 private:
  CollectiveCall last_;
  std::map<StringId, StringId> own_names_;
};

}  // namespace

void Sightings::add(const CollectiveCall& call) {
  call.correlation != 0 ? by_correlation.push_back(call) : on_host.add(call);
}

PackedList<Collective> find_collectives(Sightings sightings, const ProcessTrace& trace,
                                        const std::vector<Step>& steps, std::vector<Group>& groups,
                                        QualityNotes& notes) {
  GroupNames names;
  Batches batches(trace, steps, std::move(sightings.by_correlation), notes);
  std::move(sightings.on_host).drain([&](const CollectiveCall& call) {
    names.add(call);
    batches.add(call);
  });
  names.describe_communicators(groups, trace.strings);
  return std::move(batches).finish();
}

}  // namespace ampscope
