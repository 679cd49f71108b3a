#include "analyzers/measure/layout.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <unordered_map>

#include "analyzers/base/disjoint_sets.hpp"

namespace ampscope {
namespace {

/// Ranks in sets, which are joined two at a time.
class RankSets {
 public:
  explicit RankSets(std::size_t ranks) : sets_(ranks) {}

  /// Joins the rank with the others that are seen in this match.
  void join_in(MatchIndex match, std::size_t rank) {
    const std::size_t first = first_seen_.try_emplace(match.get(), rank).first->second;
    sets_.join(rank, first);
  }

  /// In the order of their first ranks.
  std::vector<std::vector<RankIndex>> all() {
    std::vector<std::vector<RankIndex>> sets;
    std::map<std::size_t, std::size_t> places;
    for (std::size_t rank = 0; rank < sets_.size(); ++rank) {
      const auto [place, is_new] = places.try_emplace(sets_.first_of(rank), sets.size());
      if (is_new) sets.emplace_back();
      sets[place->second].emplace_back(rank);
    }
    return sets;
  }

 private:
  DisjointSets sets_;
  std::unordered_map<std::size_t, std::size_t> first_seen_;
};

GroupRole role_served(const Collective& each, std::optional<GroupRole> described) {
  switch (each.purpose) {
    case Purpose::gradients:
      return each.op == CollectiveOp::reducescatter ? GroupRole::sharded : GroupRole::data;
    case Purpose::parameters:
      return GroupRole::sharded;
    case Purpose::activations:
      return described == GroupRole::context ? GroupRole::context : GroupRole::tensor;
    case Purpose::pipeline:
      return GroupRole::pipeline;
    case Purpose::experts:
      return GroupRole::expert;
    case Purpose::other:
      break;
  }
  return GroupRole::other;
}

/// What one group does for one role.
struct Use {
  double bytes = 0;
  std::optional<int> size;
};
using Uses = std::map<GroupRole, Use>;

/// Experts share the ranks of the other dimensions, and so may the sequence.
double ranks_needed(const Uses& dimensions) {
  double ranks = 1;
  for (const auto& [role, use] : dimensions) {
    if (role != GroupRole::expert && role != GroupRole::context) ranks *= *use.size;
  }
  return ranks;
}

/// The messages of one rank in a step.
struct Messages {
  std::int64_t count = 0;
  CollectiveOp first = CollectiveOp::unknown;
  std::set<RankNumber> partners;
};

class LayoutFinder {
 public:
  explicit LayoutFinder(const Run& run)
      : run_(run), same_work_(run.traced_ranks().size()), same_pipeline_(run.traced_ranks().size()) {
    for (const auto& [name, group] : run.groups) described_[name] = described_role(group.description);
    for (std::size_t rank = 0; rank < run.traced_ranks().size(); ++rank) look_at(rank);
    for (auto& [name, uses] : uses_) {
      // With sequence parallelism, the norms' gradients are reduced in the group that splits the layers.
      if (name != kNoString && uses.contains(GroupRole::tensor) && uses.contains(GroupRole::data) &&
          uses[GroupRole::data].bytes < uses[GroupRole::tensor].bytes)
        uses.erase(GroupRole::data);
      // ZeRO 1 reduces whole gradients in the group that it shards over.
      if (uses.contains(GroupRole::sharded) && uses.contains(GroupRole::data) &&
          uses[GroupRole::sharded].size == uses[GroupRole::data].size &&
          (name != kNoString || !is_hybrid(uses)))
        uses.erase(GroupRole::data);
    }
  }

  Layout find() {
    Layout layout = run_.job.layout.empty() ? shown_by_traffic() : stated();
    const std::optional<int> stages = layout.size_of(GroupRole::pipeline);
    layout.groups = groups(stages > 1);
    if (stages > 1) {
      layout.peers = same_work_.all();
    } else {
      std::vector<RankIndex>& everyone = layout.peers.emplace_back();
      while (everyone.size() < run_.traced_ranks().size()) everyone.emplace_back(everyone.size());
    }
    return layout;
  }

 private:
  Layout stated() const {
    Layout layout;
    for (const auto& [role, size] : run_.job.layout) {
      if (size > 1) layout.dimensions.push_back({role, size});
    }
    return layout;
  }

  Layout shown_by_traffic() {
    Layout layout;
    std::map<GroupRole, Use> largest;
    for (const auto& [name, uses] : uses_) {
      for (const auto& [role, use] : uses) {
        if (use.size > 1 && use.bytes >= largest[role].bytes) largest[role] = use;
      }
    }
    largest.erase(GroupRole::pipeline);
    largest.erase(GroupRole::other);
    if (ranks_needed(largest) > run_.world_size.value_or(std::numeric_limits<int>::max()))
      largest.erase(GroupRole::data);
    for (const auto& [role, use] : largest) layout.dimensions.push_back({role, *use.size});
    const std::optional<int> stages = stage_count(layout);
    if (stages > 1) layout.dimensions.insert(layout.dimensions.begin(), {GroupRole::pipeline, *stages});
    return layout;
  }

  /// Without names, two groups show only in that one is too small to hold the job.
  bool is_hybrid(const Uses& uses) const {
    const int size = uses.at(GroupRole::sharded).size.value_or(0);
    return !uses.contains(GroupRole::tensor) && !uses.contains(GroupRole::pipeline) &&
           run_.world_size == size * size;
  }

  void look_at(std::size_t place) {
    const Rank& rank = run_.ranks[place];
    const StepSample sample = sample_steps(rank);
    const bool lacks_ranks = run_.notes.has("ranks_missing");
    Messages messages;
    for (const Collective& each : sample.collectives) {
      const auto group = run_.groups.find(each.group);
      const StringId name =
          group != run_.groups.end() ? group->second.parent.value_or(each.group) : each.group;
      Use& use = uses_[name][role_served(each, described_[name])];
      use.bytes += static_cast<double>(each.bytes.value_or(1));
      const std::optional<Match> match = run_.match_of(each);
      const bool members_tell = match && !match->ranks && match->members > 1 && !lacks_ranks;
      use.size = std::max(use.size, members_tell ? match->members : match ? match->ranks : each.ranks);

      if (each.purpose == Purpose::pipeline) {
        if (messages.count++ == 0) messages.first = each.op;
        if (const auto peer = run_.peer_of(rank, each)) messages.partners.insert(*peer);
      }
      if (!each.match || each.purpose == Purpose::other) continue;
      (each.purpose == Purpose::pipeline ? same_pipeline_ : same_work_).join_in(*each.match, place);
    }
    messages.count /= std::max(1, sample.steps);
    messages_.push_back(std::move(messages));
  }

  /// A ring of messages, as in context parallelism, has no ends. In a pipeline the ends have fewer messages
  /// than the middle, and of two stages one begins by sending and the other by receiving.
  bool messages_form_a_chain() const {
    if (messages_.size() < 2 ||
        std::ranges::any_of(messages_, [](const Messages& each) { return each.count == 0; }))
      return false;
    const auto differ = [this](auto member) {
      return std::ranges::any_of(messages_,
                                 [&](const Messages& each) { return each.*member != messages_[0].*member; });
    };
    const bool in_pairs =
        std::ranges::all_of(messages_, [](const Messages& each) { return each.partners.size() <= 1; });
    return differ(&Messages::count) ||
           (in_pairs && (differ(&Messages::first) || messages_[0].first == CollectiveOp::sendrecv));
  }

  std::optional<int> stage_count(const Layout& others) {
    if (run_.job.stages) return run_.job.stages;
    for (const auto& [name, uses] : uses_) {
      if (uses.contains(GroupRole::pipeline) && described_[name] == GroupRole::pipeline)
        return run_.groups.at(name).size;
    }
    if (!messages_form_a_chain()) return std::nullopt;
    int ranks_in_a_stage = 1;
    for (const Dimension& each : others.dimensions)
      ranks_in_a_stage *= each.role == GroupRole::expert ? 1 : each.size;
    if (run_.world_size && (ranks_in_a_stage > 1 || run_.notes.has("ranks_missing")))
      return *run_.world_size / ranks_in_a_stage;
    const auto pipelines = same_pipeline_.all();
    return static_cast<int>(std::ranges::max_element(pipelines, {}, &std::vector<RankIndex>::size)->size());
  }

  std::vector<GroupResult> groups(bool is_pipeline) const {
    std::vector<GroupResult> found;
    for (const auto& [name, uses] : uses_) {
      const auto group = run_.groups.find(name);
      if (group == run_.groups.end()) continue;
      const auto busiest = std::ranges::max_element(uses, {}, [=](const auto& each) {
        return std::pair(each.first != GroupRole::other && (each.first != GroupRole::pipeline || is_pipeline),
                         each.second.bytes);
      });
      const GroupRole role =
          busiest->first == GroupRole::pipeline && !is_pipeline ? GroupRole::other : busiest->first;
      found.push_back(
          {run_.text(name), group->second.description, group->second.size, group->second.members, role});
    }
    std::ranges::sort(found, [](const GroupResult& left, const GroupResult& right) {
      return left.role != right.role ? left.role < right.role
                                     : strverscmp(left.name.c_str(), right.name.c_str()) < 0;
    });
    return found;
  }

  const Run& run_;
  std::map<StringId, std::optional<GroupRole>> described_;
  std::map<StringId, Uses> uses_;   ///< By group.
  std::vector<Messages> messages_;  ///< By rank.
  RankSets same_work_;
  RankSets same_pipeline_;
};

}  // namespace

std::optional<int> Layout::size_of(GroupRole role) const {
  const auto found = std::ranges::find(dimensions, role, &Dimension::role);
  return found != dimensions.end() ? std::optional(found->size) : std::nullopt;
}

StepSample sample_steps(const Rank& rank) {
  constexpr int kMostSteps = 4;
  constexpr std::size_t kMostWithoutSteps = 10'000;
  StepSample sample;
  for (const Step& step : rank.steps) {
    if (!step.is_steady_detail()) continue;
    std::ranges::move(rank.collectives.launched_in(step.host), std::back_inserter(sample.collectives));
    if (++sample.steps == kMostSteps) break;
  }
  for (std::size_t index = 0;
       sample.steps == 0 && index < std::min(kMostWithoutSteps, rank.collectives.size()); ++index)
    sample.collectives.push_back(rank.collectives[index]);
  return sample;
}

Layout find_layout(const Run& run) { return LayoutFinder(run).find(); }

}  // namespace ampscope
