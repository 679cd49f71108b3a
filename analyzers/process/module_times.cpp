#include "analyzers/process/module_times.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "analyzers/base/sorting.hpp"
#include "analyzers/base/statistics.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using Kind = ModuleRange::Kind;

class Tree {
 public:
  static constexpr std::size_t kRoot = 0;

  struct Node {
    std::size_t parent = kRoot;
    std::string_view name;
    int depth = 0;
    std::optional<std::int64_t> likeness;
    TimeBy<Pass> own;                ///< Over all steps.
    std::vector<Nanoseconds> steps;  ///< Both passes, in each step.
  };

  explicit Tree(std::size_t steps) : nodes_(1, Node{.steps = std::vector<Nanoseconds>(steps)}) {}

  /// Past the limits, time counts for the parent.
  std::size_t child(std::size_t parent, std::string_view name) {
    constexpr int kDeepest = 64;
    constexpr std::size_t kMostNodes = 100'000;
    // The length tells most names apart, without a look at their long common prefixes.
    const std::tuple key{parent, name.size(), name};
    if (const auto known = children_.find(key); known != children_.end()) return known->second;
    if (name.empty() || nodes_[parent].depth == kDeepest || nodes_.size() == kMostNodes) return parent;
    nodes_.push_back({.parent = parent,
                      .name = name,
                      .depth = nodes_[parent].depth + 1,
                      .steps = std::vector<Nanoseconds>(nodes_[kRoot].steps.size())});
    return children_[key] = nodes_.size() - 1;
  }

  std::size_t at_path(std::string_view path) {
    std::size_t node = kRoot;
    for (std::size_t dot = 0; (dot = path.find('.')) != std::string_view::npos; path.remove_prefix(dot + 1))
      node = child(node, path.substr(0, dot));
    return child(node, path);
  }

  void add(std::size_t node, std::size_t step, Pass pass, Nanoseconds time) {
    nodes_[node].own[pass] += time;
    nodes_[node].steps[step] += time;
  }

  Node& operator[](std::size_t node) { return nodes_[node]; }

  /// By node. The root's is empty.
  std::vector<std::string> paths(std::string_view separator) const {
    std::vector<std::string> all(nodes_.size());
    for (std::size_t index = 1; index < nodes_.size(); ++index) {
      const Node& node = nodes_[index];
      if (node.parent != kRoot) all[index] = all[node.parent] + std::string(separator);
      all[index] += node.name;
    }
    return all;
  }

  std::vector<ModuleTime> times(std::string_view separator,
                                const std::function<StringId(std::string_view)>& id_of) && {
    if (nodes_.size() == 1) return {};
    for (std::size_t index = nodes_.size(); index-- > 1;) {
      const Node& node = nodes_[index];
      if (node.parent == kRoot) continue;
      Node& parent = nodes_[node.parent];
      for (const Pass pass : {Pass::forward, Pass::backward}) parent.own[pass] += node.own[pass];
      std::ranges::transform(parent.steps, node.steps, parent.steps.begin(), std::plus());
    }
    const std::vector<std::string> paths = this->paths(separator);
    std::vector<ModuleTime> result;
    const auto add_time = [&](const Node& node, std::string_view path) {
      const auto steps = std::ssize(node.steps);
      result.push_back({id_of(path), node.parent == kRoot ? kNoString : id_of(paths[node.parent]),
                        id_of(node.name), node.own[Pass::forward] / steps, node.own[Pass::backward] / steps,
                        *lower_median(node.steps), node.likeness});
    };
    for (std::size_t index = 1; index < nodes_.size(); ++index) {
      if (nodes_[index].own.total() > 0) add_time(nodes_[index], paths[index]);
    }
    nodes_[kRoot].name = kNoModule;
    if (!result.empty() && nodes_[kRoot].own.total() > 0) add_time(nodes_[kRoot], kNoModule);
    return result;
  }

 private:
  std::vector<Node> nodes_;
  std::map<std::tuple<std::size_t, std::size_t, std::string_view>, std::size_t> children_;
};

/// From this moment until the next, the host works for this node.
struct Turn {
  Nanoseconds start = 0;
  std::size_t node = Tree::kRoot;
  bool backward = false;
};

/// A compiled graph's node has the number of whichever operator ran before it. The node of one of PyTorch's
/// own operators ends in a digit, or in older releases repeats the operator's name.
bool can_make(std::string_view operator_name, std::string_view node) {
  if (!operator_name.starts_with("aten::") || node.find_last_of("0123456789") + 1 == node.size()) return true;
  std::string plain = lower_case(operator_name);
  std::erase(plain, '_');
  return contains(plain, lower_case(node.substr(0, node.find("Backward"))));
}

/// Follows one step's ranges, which come by start. The one that began last, and has not ended, has the turn.
class TurnFinder {
 public:
  TurnFinder(const StringPool& strings, ModuleSource source, Tree& tree, Nanoseconds step_start)
      : strings_(strings), source_(source), tree_(tree), turns_{{step_start}}, now_(step_start) {}

  void add(const ModuleRange& range) {
    close_until(range.time.start);
    const auto outer = std::find_if(open_.rbegin(), open_.rend(),
                                    [&](const Open& each) { return each.thread == range.thread; });
    const Open around = outer != open_.rend() ? *outer : Open{};
    const std::string_view name = strings_[range.name];
    Open own{range.time.end, range.thread, around.node, around.backward, around.takes_no_child};
    if (range.kind == Kind::marked) {
      own.node = tree_.at_path(name);
      if (!tree_[own.node].likeness) tree_[own.node].likeness = range.tag;
    } else if (range.kind == Kind::backward_node && !around.backward) {
      own = {range.time.end, range.thread, node_of_backward(range.tag, name), true, true};
    } else if (range.kind == Kind::traced_module) {
      own.node = traced_module(around, name.substr(kTracedModule.size()));
    } else if (source_ == ModuleSource::ranges && !around.takes_no_child) {
      // An annotation says more than the operators in it.
      if (range.kind == Kind::annotation || around.node == Tree::kRoot)
        own.node = tree_.child(around.node, name);
      own.takes_no_child = range.kind == Kind::operation;
    }
    // Of the operators with one number, the last made the node.
    if (range.tag && range.kind != Kind::marked && !own.backward) makers_[*range.tag] = {own.node, name};
    open_.push_back(own);
    hand_over({range.time.start, own.node, own.backward});
  }

  std::vector<Turn> finish() && {
    close_until(kPossibleTimes.end);
    return std::move(turns_);
  }

 private:
  struct Open {
    Nanoseconds end = 0;
    ThreadId thread = 0;
    std::size_t node = Tree::kRoot;
    bool backward = false;
    bool takes_no_child = false;
  };

  struct Maker {
    std::size_t node = Tree::kRoot;
    std::string_view name;
  };

  void hand_over(Turn turn) {
    now_ = turn.start;
    if (turn.node != turns_.back().node || turn.backward != turns_.back().backward) turns_.push_back(turn);
  }

  void close_until(Nanoseconds time) {
    while (!open_.empty() && open_.back().end <= time) {
      const Nanoseconds end = std::max(open_.back().end, now_);
      open_.pop_back();
      hand_over(open_.empty() ? Turn{end} : Turn{end, open_.back().node, open_.back().backward});
    }
  }

  /// A checkpoint runs a module again in the backward pass, away from its parents.
  std::size_t traced_module(const Open& around, std::string_view name) {
    if (!around.backward) return instances_[name] = tree_.child(around.node, name);
    const auto known = instances_.find(name);
    return known != instances_.end() ? known->second : around.node;
  }

  std::size_t node_of_backward(std::optional<std::int64_t> sequence, std::string_view name) {
    const auto maker = sequence ? makers_.find(*sequence) : makers_.end();
    const bool has_maker = maker != makers_.end();
    if (source_ != ModuleSource::ranges) return has_maker ? maker->second.node : Tree::kRoot;
    if (const std::size_t colon = name.find(": "); colon != std::string_view::npos)
      name.remove_prefix(colon + 2);
    return has_maker && can_make(maker->second.name, name) ? maker->second.node
                                                           : tree_.child(Tree::kRoot, name);
  }

  const StringPool& strings_;
  ModuleSource source_;
  Tree& tree_;
  std::vector<Turn> turns_;
  Nanoseconds now_;
  std::vector<Open> open_;
  std::unordered_map<std::int64_t, Maker> makers_;
  std::map<std::string_view, std::size_t> instances_;
};

/// Up to 16 steps that have such ranges, without those that were unusually long.
std::vector<Step> choose_steps(const ModuleRanges& modules, const std::vector<Step>& steps,
                               const Lane& lane) {
  constexpr std::size_t kMostSteps = 16;
  std::vector<bool> has_ranges(steps.size());
  for (const ModuleRange& range : modules.all()) {
    const auto step = step_launching(steps, range.time.start);
    if (step && modules.is_of_the_model(range)) has_ranges[step->get()] = true;
  }
  std::vector<Step> usable;
  std::vector<Nanoseconds> lengths;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    if (!has_ranges[index] || !lane.steps[index] || step.cut_short || (step.number == 0 && steps.size() > 1))
      continue;
    usable.push_back(step);
    lengths.push_back(step.time.length());
  }
  if (usable.empty()) return usable;
  // It takes two steps to tell a slow module from a hiccup.
  std::ranges::sort(lengths);
  const Nanoseconds longest =
      std::max(*lower_median(lengths) * 3 / 2, lengths[std::min<std::size_t>(1, lengths.size() - 1)]);
  std::erase_if(usable, [=](const Step& step) { return step.time.length() > longest; });
  std::vector<Step> chosen;
  for (std::size_t index = 0; index < usable.size(); index += (usable.size() + kMostSteps - 1) / kMostSteps)
    chosen.push_back(usable[index]);
  return chosen;
}

std::vector<std::vector<Turn>> turns_of(const ModuleRanges& modules, const StringPool& strings,
                                        const std::vector<Step>& steps, Tree& tree) {
  std::vector<std::vector<ModuleRange>> ranges(steps.size());
  for (const ModuleRange& range : modules.all()) {
    const auto step = step_launching(steps, range.time.start);
    if (step && modules.is_of_the_model(range)) ranges[step->get()].push_back(range);
  }
  std::vector<std::vector<Turn>> turns;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    sort_by_merging_runs(ranges[step],
                         [](const ModuleRange& each) { return std::pair(each.time.start, -each.time.end); });
    TurnFinder finder(strings, modules.source(), tree, steps[step].host.start);
    for (const ModuleRange& range : std::exchange(ranges[step], {})) finder.add(range);
    turns.push_back(std::move(finder).finish());
  }
  return turns;
}

}  // namespace

std::vector<std::vector<ModuleTurn>> find_module_turns(
    const ProcessTrace& trace, const std::vector<Step>& steps,
    const std::function<StringId(std::string_view)>& id_of) {
  std::vector<std::vector<ModuleTurn>> result(steps.size());
  if (trace.modules.source() == ModuleSource::none) return result;
  Tree tree(0);
  const std::vector<std::vector<Turn>> turns = turns_of(trace.modules, trace.strings, steps, tree);
  std::vector<StringId> ids;
  for (const std::string& path : tree.paths(separator_of(trace.modules.source())))
    ids.push_back(path.empty() ? kNoString : id_of(path));
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (const Turn& turn : turns[step]) result[step].push_back({turn.start, ids[turn.node], turn.backward});
  }
  return result;
}

std::vector<ModuleTime> measure_module_times(const ProcessTrace& trace, const ModuleRanges& modules,
                                             const std::vector<Step>& steps, const LaneMeasures& measures,
                                             const std::function<StringId(std::string_view)>& id_of) {
  const Lane* lane = main_lane_of(measures.lanes);
  if (lane == nullptr || modules.source() == ModuleSource::none) return {};
  const std::vector<Step> chosen = choose_steps(modules, steps, *lane);
  Tree tree(chosen.size());
  const std::vector<std::vector<Turn>> turns = turns_of(modules, trace.strings, chosen, tree);
  const IntervalSet& backward = trace.phase(Phase::backward);
  const IntervalSet not_passes =
      trace.phase(Phase::data).joined(trace.phase(Phase::optimizer)).joined(trace.paused);

  for (const GpuWork& work : trace.gpu.work) {
    const auto step = step_launching(chosen, work.launch);
    if (!step || work.device != lane->device || work.activity != Activity::compute ||
        not_passes.holds(work.launch))
      continue;
    const Turn& turn =
        *std::prev(std::ranges::upper_bound(turns[step->get()], work.launch, {}, &Turn::start));
    tree.add(turn.node, step->get(),
             turn.backward || backward.holds(work.launch) ? Pass::backward : Pass::forward,
             work.time.length());
  }
  for (std::size_t step = 0; step < chosen.size() && !lane->device; ++step) {
    const IntervalSet compute = measures.compute_in({}, chosen[step].time).without(not_passes);
    const IntervalSet forward = compute.without(backward);
    for (auto turn = turns[step].begin(); turn != turns[step].end(); ++turn) {
      const Interval time{turn->start, turn + 1 != turns[step].end() ? turn[1].start : kPossibleTimes.end};
      const Nanoseconds in_forward = turn->backward ? 0 : forward.length_within(time);
      tree.add(turn->node, step, Pass::forward, in_forward);
      tree.add(turn->node, step, Pass::backward, compute.length_within(time) - in_forward);
    }
  }
  return std::move(tree).times(separator_of(modules.source()), id_of);
}

}  // namespace ampscope
