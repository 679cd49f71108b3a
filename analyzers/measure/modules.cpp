#include "analyzers/measure/modules.hpp"

#include <algorithm>
#include <map>

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

constexpr std::size_t kRoot = 0;
/// A module that has this much of its parent's excess is where the excess lies.
constexpr double kMostOfIt = 0.6;

struct Node {
  std::string_view path;
  std::string_view name;
  std::size_t parent = kRoot;
  std::vector<std::size_t> children;
  std::optional<std::int64_t> likeness;
  Nanoseconds forward = 0;
  Nanoseconds backward = 0;
  Nanoseconds typical = 0;
  bool stands_out = false;  ///< Itself, or by a module inside it.
};

/// A parent comes before its children.
std::vector<Node> tree_of(const Run& run, ModuleSource source) {
  struct OverRanks {
    double forward = 0;
    double backward = 0;
    std::vector<Nanoseconds> typical;
  };
  std::vector<Node> nodes(1);
  std::vector<OverRanks> sums(1);
  std::map<StringId, std::size_t> by_path{{kNoString, kRoot}};
  for (const Rank& rank : run.ranks) {
    if (rank.module_source != source) continue;
    for (const ModuleTime& each : rank.modules) {
      const std::size_t parent = by_path[each.parent];
      const auto [entry, is_new] = by_path.try_emplace(each.path, nodes.size());
      if (is_new) {
        nodes[parent].children.push_back(nodes.size());
        nodes.push_back({.path = (*run.strings)[each.path],
                         .name = (*run.strings)[each.name],
                         .parent = parent,
                         .likeness = each.likeness});
        sums.emplace_back();
      }
      OverRanks& sum = sums[entry->second];
      sum.forward += static_cast<double>(each.forward);
      sum.backward += static_cast<double>(each.backward);
      sum.typical.push_back(each.typical);
    }
  }
  for (std::size_t index = 1; index < nodes.size(); ++index) {
    OverRanks& sum = sums[index];
    nodes[index].forward = std::llround(share(sum.forward, sum.typical.size()));
    nodes[index].backward = std::llround(share(sum.backward, sum.typical.size()));
    // What one rank alone suffers is the straggler finding's to tell.
    nodes[index].typical = *lower_median(std::move(sum.typical));
  }
  return nodes;
}

/// The stem and the number of "3" in a list of modules, or of a profiler's "Linear_3".
std::optional<std::pair<std::string_view, int>> numbered(std::string_view name) {
  const std::size_t digits = name.find_last_not_of("0123456789") + 1;
  const auto number = parse_number<int>(name.substr(digits));
  if (!number || (digits > 0 && name[digits - 1] != '_')) return std::nullopt;
  return std::pair(name.substr(0, digits), *number);
}

/// The modules at each place, such as layers.*.mlp.
std::vector<std::vector<std::size_t>> places_of(const std::vector<Node>& nodes) {
  std::map<std::tuple<std::size_t, std::string_view, bool>, std::size_t> known;
  std::vector<std::size_t> place_of(nodes.size());
  std::vector<std::vector<std::size_t>> places(1);
  for (std::size_t index = 1; index < nodes.size(); ++index) {
    const auto parts = numbered(nodes[index].name);
    const auto key = std::tuple(place_of[nodes[index].parent], parts ? parts->first : nodes[index].name,
                                parts.has_value());
    place_of[index] = known.try_emplace(key, places.size()).first->second;
    if (place_of[index] == places.size()) places.emplace_back();
    places[place_of[index]].push_back(index);
  }
  return places;
}

void compare_peers(const std::vector<Node>& nodes, const std::vector<std::size_t>& peers, bool same_shapes,
                   std::map<std::size_t, SlowModule>& slow) {
  std::vector<Nanoseconds> times(peers.size());
  std::ranges::transform(peers, times.begin(), [&nodes](std::size_t peer) { return nodes[peer].typical; });
  const Nanoseconds usual = *lower_median(times);
  for (const std::size_t peer : peers) {
    const Node& node = nodes[peer];
    // The members of a Sequential have nothing in common but their shapes.
    const bool comparable = same_shapes || !numbered(node.name);
    if (comparable && node.typical > scaled_by(usual, same_shapes ? thresholds::kSlowModule
                                                                  : thresholds::kSlowModuleOfOtherShapes))
      slow.try_emplace(peer, SlowModule{std::string(node.path), node.typical, usual,
                                        static_cast<int>(peers.size()) - 1, same_shapes});
  }
}

std::vector<SlowModule> mark_slow_modules(std::vector<Node>& nodes, Nanoseconds total) {
  std::map<std::size_t, SlowModule> slow;
  for (const std::vector<std::size_t>& place : places_of(nodes)) {
    std::map<std::int64_t, std::vector<std::size_t>> alike;
    for (const std::size_t node : place) {
      if (nodes[node].likeness) alike[*nodes[node].likeness].push_back(node);
    }
    for (const auto& [likeness, peers] : alike) compare_peers(nodes, peers, true, slow);
    if (alike.size() > 1 && place.size() > 2) compare_peers(nodes, place, false, slow);
  }
  const auto excess = [](const SlowModule& each) { return each.time - each.usual; };
  std::erase_if(slow, [&](const auto& each) { return excess(each.second) < total / 20; });

  // Each excess is told once: by the innermost module that has most of it.
  std::vector<std::pair<std::size_t, SlowModule>> chosen;
  const auto is_inside = [&nodes](std::size_t node, std::size_t outer) {
    while (node > outer) node = nodes[node].parent;
    return node == outer;
  };
  std::vector<std::pair<std::size_t, SlowModule>> inner_first(slow.rbegin(), slow.rend());
  for (const auto& each : inner_first) {
    const auto is_inner = [&](const auto& other) { return is_inside(other.first, each.first); };
    if (std::ranges::any_of(chosen, [&](const auto& other) {
          return is_inner(other) && excess(other.second) >= scaled_by(excess(each.second), kMostOfIt);
        })) {
      continue;
    }
    std::erase_if(chosen, is_inner);
    chosen.emplace_back(each);
  }
  std::vector<SlowModule> result;
  for (const auto& [index, module] : chosen) {
    for (std::size_t node = index; node != kRoot; node = nodes[node].parent) nodes[node].stands_out = true;
    result.push_back(module);
  }
  std::ranges::stable_sort(result, std::greater(), excess);
  return result;
}

/// "[0..3,7]"
std::string numbers_text(std::vector<int> numbers) {
  constexpr int kMostRuns = 4;
  std::ranges::sort(numbers);
  std::string text;
  for (std::size_t first = 0, last = 0, runs = 0; first < numbers.size(); first = ++last) {
    if (++runs > kMostRuns) return "[" + text + ",...," + std::to_string(numbers.back()) + "]";
    while (last + 1 < numbers.size() && numbers[last + 1] - 1 <= numbers[last]) ++last;
    text += (text.empty() ? "" : ",") + std::to_string(numbers[first]);
    if (numbers[last] > numbers[first]) text += ".." + std::to_string(numbers[last]);
  }
  return "[" + text + "]";
}

using Alike = std::vector<const Node*>;

std::string name_of_all(const Alike& members) {
  const std::string_view first = members.front()->name;
  if (std::ranges::all_of(members, [first](const Node* each) { return each->name == first; }))
    return std::string(first);
  std::vector<int> numbers;
  for (const Node* each : members) numbers.push_back(numbered(each->name)->second);
  return std::string(numbered(first)->first) + numbers_text(std::move(numbers));
}

std::vector<Alike> children_of(const std::vector<Node>& nodes, const Alike& parents, bool fold) {
  std::vector<Alike> groups;
  std::map<std::tuple<std::string_view, bool, std::optional<std::int64_t>>, std::size_t> known;
  for (const Node* parent : parents) {
    for (const std::size_t index : parent->children) {
      const Node& child = nodes[index];
      const auto parts = fold && !child.stands_out ? numbered(child.name) : std::nullopt;
      const auto key = std::tuple(parts ? parts->first : child.name, parts.has_value(),
                                  parts ? child.likeness : std::nullopt);
      const std::size_t group = known.try_emplace(key, groups.size()).first->second;
      if (group == groups.size()) groups.emplace_back();
      groups[group].push_back(&child);
    }
  }
  return groups;
}

std::vector<ModuleResult> rows_of(const std::vector<Node>& nodes, bool fold, std::string_view separator) {
  struct Waiting {
    Alike members;
    std::string prefix;
    int depth = 0;
  };
  std::vector<ModuleResult> rows;
  std::vector<Waiting> waiting{{{nodes.data()}, "", -1}};
  while (!waiting.empty()) {
    const Waiting next = std::move(waiting.back());
    waiting.pop_back();
    std::string prefix;
    if (next.depth >= 0) {
      ModuleResult& row = rows.emplace_back(ModuleResult{next.prefix + name_of_all(next.members), next.depth,
                                                         static_cast<int>(next.members.size())});
      Nanoseconds inside = 0;
      for (const Node* member : next.members) {
        row.forward += member->forward;
        row.backward += member->backward;
        for (const std::size_t child : member->children)
          inside += nodes[child].forward + nodes[child].backward;
      }
      row.own = std::max<Nanoseconds>(0, row.total() - inside);
      prefix = row.path + std::string(separator);
    }
    std::vector<Alike> groups = children_of(nodes, next.members, fold);
    std::ranges::reverse(groups);
    for (Alike& group : groups) waiting.push_back({std::move(group), prefix, next.depth + 1});
  }
  return rows;
}

std::vector<ModuleResult> regions_of(const Run& run) {
  std::map<std::string_view, std::vector<const ModuleTime*>> by_name;
  for (const Rank& rank : run.ranks) {
    for (const ModuleTime& each : rank.regions) by_name[(*run.strings)[each.path]].push_back(&each);
  }
  std::vector<ModuleResult> regions;
  for (const auto& [name, times] : by_name) {
    ModuleResult& region = regions.emplace_back(name == kNoModule ? "(not compiled)" : std::string(name));
    for (const ModuleTime* each : times) {
      region.forward += each->forward / std::ssize(times);
      region.backward += each->backward / std::ssize(times);
    }
  }
  std::ranges::stable_sort(regions, std::greater(), &ModuleResult::total);
  return regions;
}

}  // namespace

Modules measure_modules(const Run& run) {
  Modules result{.regions = regions_of(run)};
  for (const Rank& rank : run.ranks) {
    if (!rank.modules.empty()) result.source = std::max(result.source, rank.module_source);
  }
  std::vector<Node> nodes = tree_of(run, result.source);
  for (const std::size_t top : nodes[kRoot].children)
    result.total += nodes[top].forward + nodes[top].backward;
  result.slow = mark_slow_modules(nodes, result.total);
  result.all = rows_of(nodes, false, separator_of(result.source));
  result.folded = rows_of(nodes, true, separator_of(result.source));
  return result;
}

std::string module_of_delay(const Run& run, const Rank& late, const Rank& usual, Nanoseconds delay) {
  std::map<StringId, Nanoseconds> usual_times;
  for (const ModuleTime& each : usual.modules) usual_times[each.path] = each.typical;
  // A rank that is slow throughout has most of its delay in the largest module too.
  const auto whole = [](const Rank& rank) {
    Nanoseconds sum = 0;
    for (const ModuleTime& each : rank.modules) sum += each.parent == kNoString ? each.typical : 0;
    return sum;
  };
  StringId found = kNoString;
  for (const ModuleTime& each : late.modules) {
    const auto same = usual_times.find(each.path);
    if (same == usual_times.end() || each.typical - same->second < scaled_by(delay, kMostOfIt)) continue;
    if (share(same->second, whole(usual)) < kMostOfIt && run.text(each.path) != kNoModule) found = each.path;
  }
  return run.text(found);
}

}  // namespace ampscope
