#include <algorithm>
#include <map>
#include <set>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/diagnosis/failures.hpp"
#include "analyzers/diagnosis/waits.hpp"
#include "analyzers/endings/standings.hpp"
#include "analyzers/model/thresholds.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using RankSet = std::set<RankNumber>;

std::vector<RankNumber> listed(const RankSet& ranks) { return {ranks.begin(), ranks.end()}; }

bool is_running(const Rank& rank) { return rank.traced->state == ProcessState::running; }

bool has_died(const Rank& rank) { return !is_running(rank) && has_failed(rank); }

/// The ranks by what they are waiting in, the fewest first.
std::vector<RanksInCollective> by_collective(const std::vector<Wait>& waits) {
  std::map<std::pair<std::string, std::optional<std::int64_t>>, std::vector<RanksInCollective>> by_place;
  for (const Wait& wait : waits) {
    std::vector<RanksInCollective>& calls = by_place[{wait.collective.group, wait.collective.sequence}];
    const auto same = std::ranges::find_if(
        calls, [&](const auto& each) { return is_same_call(each.collective, wait.collective); });
    (same != calls.end() ? *same : calls.emplace_back(RanksInCollective{{}, wait.collective}))
        .ranks.push_back(wait.rank->number);
  }
  std::vector<RanksInCollective> sides;
  // Calls that differ at one place are a fault in themselves, and all other waits follow from it.
  const auto disputed = std::ranges::find_if(
      by_place, [](const auto& each) { return each.second.size() > 1 && each.first.second; });
  for (auto place = by_place.begin(); place != by_place.end(); ++place) {
    if (disputed == by_place.end() || place == disputed)
      std::ranges::move(place->second, std::back_inserter(sides));
  }
  std::ranges::sort(sides, {}, [](const RanksInCollective& each) {
    return std::pair(each.ranks.size(), each.ranks.front());
  });
  return sides;
}

bool differ_at_one_place(const std::vector<RanksInCollective>& sides) {
  const CollectiveName& one = sides.front().collective;
  const CollectiveName& other = sides.back().collective;
  return sides.size() > 1 && one.sequence && one.group == other.group && one.sequence == other.sequence;
}

/// A rank that is missing because it waits elsewhere is not the cause.
RankSet missing_without_excuse(const std::vector<Wait>& waits, SharedRanks Wait::* missing) {
  std::set<const std::vector<RankNumber>*> lists;
  for (const Wait& wait : waits) {
    if (wait.*missing) lists.insert((wait.*missing).get());
  }
  RankSet ranks;
  for (const auto* list : lists) ranks.insert(list->begin(), list->end());
  for (const Wait& wait : waits) {
    if (wait.sign != WaitSign::still_host) ranks.erase(wait.rank->number);
  }
  return ranks;
}

/// Whether the stack is that of a host that launches work or waits for it. Nothing without a stack.
std::optional<bool> is_in_an_operator(const RankStanding& standing) {
  if (standing.stack.empty()) return std::nullopt;
  const std::string& file = standing.stack.front().file;
  return standing.stack_cause != StackCause::exception && contains(file, "/torch/") &&
         !contains(file, "/torch/utils/data/");
}

class HangSearch {
 public:
  explicit HangSearch(const Figures& figures)
      : figures_(figures), run_(figures.run), limit_(standstill_limit(figures.summary.step_time())) {
    // A dump is written when the job has given up, and shows the queues of the GPU, which a host runs ahead
    // of.
    waits_ = find_dumped_waits(run_);
    is_from_dumps_ = !waits_.empty();
    if (!is_from_dumps_) waits_ = find_waits(run_, limit_);
    // With no sure wait, a rank that moves, or that stands in its own code, tells more than one that may
    // wait.
    if (waits_.size() < run_.traced_ranks().size() &&
        std::ranges::all_of(waits_, [](const Wait& each) { return each.sign == WaitSign::still_host; }))
      waits_.clear();
    for (const Wait& wait : waits_) waited_ = std::max(waited_, wait.time);
  }

  Findings find() {
    std::optional<Finding> finding = waits_.empty() ? standstill_outside_collectives() : follow_waits();
    if (!finding) return {};
    for (const Wait& wait : waits_) {
      // The step that hangs has not ended, so it is not among the rank's steps.
      if (!finding->step && wait.time == waited_)
        finding->step = wait.step ? wait.step : standing_of(run_, *wait.rank).step;
    }
    const bool is_live = !is_from_dumps_ && std::ranges::any_of(run_.traced_ranks(), is_running) &&
                         std::ranges::none_of(run_.traced_ranks(), has_died);
    // The others wait for a rank that has raised and is cleaning up, and `rank_failed` tells of that.
    const Rank* blamed = finding->rank ? run_.find_traced(*finding->rank) : nullptr;
    if (blamed != nullptr && !blamed->stop.ending.exception.empty() && !was_stopped_from_outside(*blamed) &&
        finding->cause == Cause::never_called && waited_ < hang_after())
      return {};
    const bool may_go_on = is_live && waited_ < hang_after();
    if (pause_ && may_go_on) return {};
    if (pause_ || may_go_on) {
      finding->id = FindingId::stalled;
      finding->severity = Severity::warning;
    }
    return {std::move(*finding)};
  }

 private:
  Nanoseconds hang_after() const {
    if (figures_.hang_after) return *figures_.hang_after;
    Nanoseconds longest = 0;
    for (const auto& [number, duration] : slowest_durations(run_.ranks, false))
      longest = std::max(longest, number > 0 ? duration : 0);
    return figures_.summary.steps < 2 ? thresholds::kHangBeforeSteps : default_hang_after(longest);
  }

  HangScene scene(const RankSet& blamed) const {
    constexpr std::size_t kMost = 8;
    HangScene scene{.waited = waited_, .standings = unfinished_standings(run_), .pause = pause_};
    scene.stacks = group_by_stack(scene.standings, blamed);
    std::ranges::stable_sort(scene.standings, {},
                             [&](const RankStanding& each) { return !blamed.contains(each.rank); });
    scene.standings.resize(std::min(scene.standings.size(), kMost));
    scene.stacks.resize(std::min(scene.stacks.size(), kMost));
    for (const Wait& wait : waits_) {
      if (!blamed.contains(wait.rank->number)) scene.waiting.push_back(wait.rank->number);
    }
    return scene;
  }

  const Wait* wait_of(RankNumber rank) const {
    const auto found = std::ranges::find(waits_, rank, [](const Wait& each) { return each.rank->number; });
    return found != waits_.end() ? &*found : nullptr;
  }

  Finding follow_waits() {
    RankSet stuck;
    for (const Wait& wait : waits_) {
      if (wait.finished && !wait.finished->empty()) stuck.insert(wait.rank->number);
    }
    if (!stuck.empty()) return gpus_never_finished(stuck);
    if (const RankSet absent = missing_without_excuse(waits_, &Wait::absent); !absent.empty()) {
      if (auto together = stopped_together(absent)) return std::move(*together);
      return ranks_never_came(absent, &Wait::absent);
    }
    const std::vector<RanksInCollective> sides = by_collective(waits_);

    // Where most ranks are silent, their files are more likely missing from the inputs.
    const RankSet silent = missing_without_excuse(waits_, &Wait::silent);
    if (!silent.empty() && (silent.size() == 1 || silent.size() < waits_.size()) &&
        !differ_at_one_place(sides))
      return ranks_never_came(silent, &Wait::silent);
    return nobody_is_absent(sides);
  }

  Finding gpus_never_finished(const RankSet& stuck) const {
    RankSet finished;
    for (const Wait& wait : waits_) {
      if (stuck.contains(wait.rank->number)) finished.insert(wait.finished->begin(), wait.finished->end());
    }
    const Wait& first = *wait_of(*stuck.begin());
    return {.id = FindingId::hang,
            .rank = *stuck.begin(),
            .ranks = listed(stuck),
            .cause = Cause::gpu_stuck,
            .details = GpusNeverFinished{{listed(stuck), first.collective}, listed(finished), scene(stuck)}};
  }

  /// When a group's GPUs stop, its hosts fill their equal launch queues, and so stop at nearly the same call.
  /// When one host stops, the others run far ahead of it, unless they synchronise. So the stacks must agree,
  /// and where there are none, each of these ranks must be missing from some collective.
  std::optional<Finding> stopped_together(const RankSet& absent) const {
    constexpr std::size_t kMostApart = 2;
    const Wait* last = wait_of(*absent.begin());
    if (last == nullptr || !knows_all_members(*last)) return std::nullopt;
    const RankSet members(last->members.begin(), last->members.end());
    if (!std::ranges::includes(members, absent)) return std::nullopt;
    const std::optional<std::int64_t> step = standing_of(run_, *last->rank).step;
    for (const RankNumber member : members) {
      const Wait* wait = wait_of(member);
      if (wait == nullptr || wait->launched_since.value_or(kMostApart) >= kMostApart) return std::nullopt;
      const RankStanding standing = standing_of(run_, *wait->rank);
      const auto misses_it = [member](const Wait& each) {
        return std::ranges::count(*each.absent, member) > 0;
      };
      if (standing.step != step || phase_of(*wait->rank) != phase_of(*last->rank) ||
          !is_in_an_operator(standing).value_or(std::ranges::any_of(waits_, misses_it)))
        return std::nullopt;
    }
    return hosts_stopped(*last, members.size() < waits_.size() ? Cause::gpu_stuck : Cause::unknown);
  }

  static bool knows_all_members(const Wait& wait) {
    return !is_point_to_point(wait.collective.op) && wait.group_size == std::ssize(wait.members);
  }

  Finding hosts_stopped(const Wait& last, Cause cause) const {
    const RankSet members(last.members.begin(), last.members.end());
    const RankSet blamed = cause == Cause::gpu_stuck ? members : RankSet();
    return {.id = FindingId::hang,
            .rank = blamed.empty() ? std::nullopt : std::optional(*blamed.begin()),
            .ranks = listed(blamed),
            .cause = cause,
            .details = HostsStopped{
                {listed(members), last.collective}, last.sign == WaitSign::busy_gpu, scene(blamed)}};
  }

  Finding ranks_never_came(const RankSet& absent, SharedRanks Wait::* missing) {
    const RankNumber first = *absent.begin();
    const bool may_await_its_gpu = wait_of(first) != nullptr;
    std::erase_if(waits_, [](const Wait& wait) { return wait.sign == WaitSign::still_host; });
    waited_ = std::ranges::max_element(waits_, {}, &Wait::time)->time;
    // A collective has a number to look for, which a send lacks.
    const Wait& blocked = *std::ranges::max_element(waits_, {}, [&](const Wait& wait) {
      const bool misses_it = wait.*missing && std::ranges::count(*(wait.*missing), first) > 0;
      return std::pair(misses_it, wait.collective.sequence.has_value());
    });
    RanksNeverCame hang{.absent = {listed(absent), blocked.collective},
                        .may_await_its_gpu = may_await_its_gpu};
    const auto behind = std::ranges::find(run_.ranks, first, &Rank::number);
    const bool is_traced = behind != run_.ranks.end() && behind->traced;
    if (is_traced || (behind != run_.ranks.end() && has_dump(*behind)))
      hang.first_absent = standing_of(run_, *behind);
    if (is_traced && blocked.rank->traced && blocked.time &&
        behind->traced->host == blocked.rank->traced->host) {
      hang.has_ended = behind->last_seen() + behind->traced->clock_offset + *blocked.time / 2 <
                       blocked.rank->last_seen() + blocked.rank->traced->clock_offset;
    }
    const auto is_paused = [this](RankNumber number) {
      const Rank* rank = run_.find_traced(number);
      return rank != nullptr && pause_of(*rank);
    };
    if (!hang.has_ended && std::ranges::all_of(absent, is_paused)) pause_ = pause_of(*behind);
    // An evaluation is marked batch by batch, so its rank is seen to move even between two of them.
    if (is_traced && !pause_ && !hang.has_ended && hang.first_absent->still_for < limit_ &&
        behind->pauses.after_steps[Pause::evaluation] > 0)
      pause_ = Pause::evaluation;
    hang.scene = scene(absent);
    return {.id = FindingId::hang,
            .rank = first,
            .ranks = listed(absent),
            .phase = is_traced ? phase_of(*behind) : std::nullopt,
            .cause = Cause::never_called,
            .details = std::move(hang)};
  }

  Finding nobody_is_absent(const std::vector<RanksInCollective>& sides) const {
    if (differ_at_one_place(sides) && wait_of(sides.front().ranks.front())->sign == WaitSign::certain)
      return in_other_collectives(sides, Cause::mismatch);
    // Where every member has entered a collective, the waits of others lead there.
    for (const Wait& wait : waits_) {
      if (wait.sign == WaitSign::certain || !knows_all_members(wait)) continue;
      if (wait.sign == WaitSign::still_host) return hosts_stopped(wait, Cause::unknown);
      if (differ_at_one_place(sides)) return in_other_collectives(sides, Cause::mismatch);
      if (wait.members.size() < waits_.size()) return hosts_stopped(wait, Cause::gpu_stuck);
      return never_ends({wait.members, wait.collective}, true);
    }
    for (const RanksInCollective& side : sides) {
      const Wait& wait = *wait_of(side.ranks.front());
      const auto all_arrived =
          wait.group_size ? std::optional(*wait.group_size <= std::ssize(side.ranks)) : std::nullopt;
      if (sides.size() > 1 && (all_arrived != true || is_point_to_point(side.collective.op))) continue;
      return never_ends(side, wait.sign == WaitSign::still_host ? std::optional(false) : all_arrived);
    }

    // Without the groups' members, waits in different groups may all follow from one that is not seen.
    if (is_from_dumps_ &&
        std::ranges::none_of(waits_, [](const Wait& each) { return each.group_size.has_value(); }))
      return never_ends(sides.back(), std::nullopt);
    const auto awaits_another = [&](const RanksInCollective& side) {
      const Wait& wait = *wait_of(side.ranks.front());
      return !wait.absent->empty() || (wait.sign == WaitSign::certain &&
                                       (wait.launched_since || is_point_to_point(wait.collective.op)));
    };
    if (const auto open = std::ranges::find_if_not(sides, awaits_another); open != sides.end())
      return never_ends(*open, false);
    // NCCL numbers each operation apart. Members that each lack the other's call are still at one place.
    const CollectiveName& one = sides.front().collective;
    const CollectiveName& other = sides.back().collective;
    const bool is_one_place = one.group == other.group && one.op != other.op && !is_point_to_point(one.op) &&
                              !is_point_to_point(other.op);
    return in_other_collectives(sides, is_one_place ? Cause::mismatch : Cause::deadlock);
  }

  Finding never_ends(const RanksInCollective& side, std::optional<bool> all_arrived) const {
    return {.id = FindingId::hang,
            .cause = all_arrived == true ? Cause::network : Cause::unknown,
            .details = CollectiveNeverEnds{side, all_arrived, scene({})}};
  }

  Finding in_other_collectives(const std::vector<RanksInCollective>& sides, Cause cause) const {
    RankSet odd;
    if (sides[0].ranks.size() < sides[1].ranks.size())
      odd.insert(sides[0].ranks.begin(), sides[0].ranks.end());
    return {.id = FindingId::hang,
            .rank = odd.empty() ? std::nullopt : std::optional(*odd.begin()),
            .ranks = listed(odd),
            .cause = cause,
            .details = RanksInOtherCollectives{sides.front(), sides.back(), scene(odd)}};
  }

  std::optional<Finding> standstill_outside_collectives() {
    // A recording that has stopped shows no progress, whatever the job does.
    if (run_.notes.has("recording_stopped") || run_.notes.has_damage()) return std::nullopt;
    // Before the first step, nothing tells loading a model from standing still.
    const Nanoseconds limit =
        figures_.summary.steps > 0 ? limit_ : figures_.hang_after.value_or(default_hang_after(0));
    RankSet still;
    for (const Rank& rank : run_.traced_ranks()) {
      // A process that ended by itself was not stuck, however long its last work took.
      if (!rank.traced->shows.liveness || !(is_running(rank) || was_stopped_from_outside(rank))) continue;
      const Nanoseconds time = rank.last_seen() - rank.last_progress;
      if (time <= limit) return std::nullopt;
      still.insert(rank.number);
      waited_ = std::min(waited_.value_or(time), time);
      pause_ = pause_ ? pause_ : pause_of(rank);
    }
    if (still.empty()) return std::nullopt;
    const Rank& first = *run_.find_traced(*still.begin());
    return Finding{.id = FindingId::hang,
                   .rank = still.size() == 1 ? std::optional(first.number) : std::nullopt,
                   .ranks = listed(still),
                   .phase = phase_of(first),
                   .step = standing_of(run_, first).step,
                   .cause = Cause::own_code,
                   .details = RanksStandStill{listed(still), scene(still)}};
  }

  const Figures& figures_;
  const Run& run_;
  Nanoseconds limit_;
  std::vector<Wait> waits_;
  bool is_from_dumps_ = false;
  std::optional<Nanoseconds> waited_;
  std::optional<Pause> pause_;  ///< That the ranks to blame are known to be in.
};

}  // namespace

Findings find_hang(const Figures& figures) { return HangSearch(figures).find(); }

}  // namespace ampscope
