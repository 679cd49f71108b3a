#include "analyzers/process/late_launches.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace ampscope {
namespace {

bool is_callers_own(const CollectiveCall& call) {
  return call.timing == Timing::kernel && call.correlation == 0 && call.witness != Witness::nccl_plugin;
}

class Adoption {
 public:
  Adoption(std::span<CollectiveCall> calls, std::span<const CommLaunch> launches) {
    for (CollectiveCall& call : calls) {
      if (call.witness != Witness::nccl_plugin) callers_.insert(call.thread);
      if (is_callers_own(call)) calls_.push_back(&call);
    }
    for (const auto& [work, thread] : launches) {
      if (thread) own_launches_.emplace_back(*thread, work->launch);
    }
    std::ranges::sort(own_launches_);
  }

  /// The call for which `helper` worked at that time, if there is one.
  const CollectiveCall* caller_of(ThreadId helper, Nanoseconds time) const {
    const auto next = std::ranges::upper_bound(calls_, time, {}, &CollectiveCall::start);
    if (callers_.contains(helper) || next == calls_.begin()) return nullptr;
    const CollectiveCall* const call = *std::prev(next);
    // NCCL's call returns at once, but a framework's waits until the launch has been made.
    if (call->witness != Witness::nccl_nvtx && time > call->end) return nullptr;
    const auto adopted = helpers_.find(call);
    if (call->ranks == 1 || (adopted != helpers_.end() && adopted->second != helper)) return nullptr;
    const auto launch = std::ranges::lower_bound(own_launches_, std::pair(call->thread, call->start));
    return launch != own_launches_.end() && *launch <= std::pair(call->thread, call->end) ? nullptr : call;
  }

  bool has_adopted(const CollectiveCall& call) const { return helpers_.contains(&call); }

  void adopt(const CollectiveCall& call, ThreadId helper, Nanoseconds time) {
    helpers_[&call] = helper;
    Nanoseconds& end = new_ends_[{call.thread, call.end}];
    end = std::max({end, call.end, time});
  }

  /// The calls of a group end together, and so are stretched together.
  void stretch_calls() {
    for (CollectiveCall* call : calls_) {
      if (const auto found = new_ends_.find({call->thread, call->end}); found != new_ends_.end())
        call->end = found->second;
    }
  }

 private:
  using ThreadTime = std::pair<ThreadId, Nanoseconds>;

  std::vector<CollectiveCall*> calls_;
  std::set<ThreadId> callers_;
  std::vector<ThreadTime> own_launches_;
  std::map<const CollectiveCall*, ThreadId> helpers_;
  std::map<ThreadTime, Nanoseconds> new_ends_;
};

}  // namespace

void adopt_launches_of_helper_threads(std::span<CollectiveCall> calls, std::span<CommLaunch> launches,
                                      const StringPool& strings, QualityNotes& notes) {
  if (std::ranges::none_of(calls, is_callers_own)) return;
  Adoption adoption(calls, launches);
  std::int64_t adopted = 0;
  for (auto& [work, thread] : launches) {
    if (!thread || work->in_graph || !strings[work->name].starts_with("nccl")) continue;
    const CollectiveCall* const call = adoption.caller_of(*thread, work->launch);
    if (call == nullptr) continue;
    adoption.adopt(*call, *thread, work->launch);
    thread = call->thread;
    ++adopted;
  }
  for (CollectiveCall& report : calls) {
    if (report.witness != Witness::nccl_plugin) continue;
    const CollectiveCall* const call = adoption.caller_of(report.thread, report.start);
    // An empty span stands for its thread's last launch, and a callback's thread has made none.
    if (call == nullptr || (report.start == report.end && !adoption.has_adopted(*call))) continue;
    adoption.adopt(*call, report.thread, report.start);
    report.thread = call->thread;
  }
  adoption.stretch_calls();
  notes.add("collectives_launched_elsewhere", adopted);
}

void stretch_annotations(std::span<CollectiveCall> calls) {
  struct Latest {
    CollectiveCall* annotation = nullptr;
    Nanoseconds own_end = 0;
  };
  std::map<ThreadId, Latest> by_thread;
  for (CollectiveCall& call : calls) {
    if (!is_callers_own(call)) continue;
    Latest& latest = by_thread[call.thread];
    if (call.witness == Witness::annotation) {
      latest = {&call, call.end};
    } else if (call.witness == Witness::nccl_nvtx && latest.annotation != nullptr &&
               call.start <= latest.own_end) {
      latest.annotation->end = std::max(latest.annotation->end, call.end);
    }
  }
}

}  // namespace ampscope
