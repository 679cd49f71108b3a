#include "analyzers/diff/tensor_pairs.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "analyzers/base/statistics.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

struct Key {
  std::string_view module;
  TensorRole role = TensorRole::output;
  std::string_view name;
  int slot = 0;

  auto operator<=>(const Key&) const = default;
};

/// One key's tensors in a step, by rank, and each rank's in the order of execution.
using Occurrences = std::map<RankNumber, std::vector<const TensorDigest*>>;
using StepTensors = std::map<Key, Occurrences>;

std::map<std::int64_t, StepTensors> tensors_of(const Run& run) {
  std::map<std::int64_t, StepTensors> steps;
  for (const Rank& rank : run.traced_ranks()) {
    std::vector<const TensorDigest*> tensors;
    tensors.reserve(rank.numerics.tensors.size());
    for (const TensorDigest& each : rank.numerics.tensors) tensors.push_back(&each);
    std::ranges::stable_sort(tensors, {}, &TensorDigest::position);
    for (const TensorDigest* each : tensors)
      steps[each->step][{each->module, each->role, each->name, each->slot}][rank.number].push_back(each);
  }
  return steps;
}

bool is_edge(TensorRole role) {
  return role == TensorRole::output_gradient || role == TensorRole::input_gradient;
}

/// FSDP, checkpointing and torch.compile change a module's backward graph. Its slots then mean other things.
std::set<std::string_view> modules_with_other_graphs(const Both<const StepTensors*>& tensors) {
  std::set<std::string_view> modules;
  for (std::size_t run = 0; run < 2; ++run) {
    for (const auto& [key, own] : *tensors[run]) {
      if (is_edge(key.role) && !tensors[1 - run]->contains(key)) modules.insert(key.module);
    }
  }
  return modules;
}

std::vector<double> numbers_in(std::string_view list) {
  std::vector<double> numbers;
  while (!list.empty()) numbers.push_back(parse_number<double>(take_until(list, ',')).value_or(0));
  return numbers;
}

bool line_up(const Occurrences& first, const Occurrences& second) {
  return std::ranges::equal(first, second, [](const auto& own, const auto& other) {
    if (own.first != other.first || own.second.size() != other.second.size()) return false;
    return !is_parameter(own.second.front()->role) ||
           own.second.front()->elements == other.second.front()->elements;
  });
}

/// By rank and position.
using LoneGradients = std::map<std::pair<RankNumber, int>, const TensorDigest*>;

/// What modules with other graphs pass on has no partner, but the next module gets the same tensor.
LoneGradients lone_gradients(const StepTensors& tensors, const std::set<std::string_view>& other_graphs) {
  LoneGradients lone;
  for (const auto& [key, own] : tensors) {
    if (key.role != TensorRole::input_gradient || !other_graphs.contains(key.module)) continue;
    for (const auto& [rank, calls] : own) {
      for (const TensorDigest* each : calls) lone[{rank, each->position}] = each;
    }
  }
  return lone;
}

const TensorDigest* same_just_before(const TensorDigest& tensor, RankNumber rank, const LoneGradients& lone) {
  const auto found = lone.find({rank, tensor.position - 1});
  return found != lone.end() && found->second->digest == tensor.digest ? found->second : nullptr;
}

void add_one_by_one(const Occurrences& first, const Occurrences& second, const Both<LoneGradients>& lone,
                    std::vector<TensorPair>& pairs) {
  for (const auto& [rank, tensors] : first) {
    for (std::size_t call = 0; call < tensors.size(); ++call) {
      const TensorDigest& own = *tensors[call];
      const TensorDigest& other = *second.at(rank)[call];
      TensorPair pair{.tensor = &own,
                      .rank = rank,
                      .bits_differ = own.dtype == other.dtype && own.digest != other.digest,
                      .elements = static_cast<double>(own.elements)};
      if (own.norm && other.norm && own.shape == other.shape && own.elements == other.elements)
        pair.sketches = {
            {{*own.norm, numbers_in(own.projections)}, {*other.norm, numbers_in(other.projections)}}};
      if (own.role == TensorRole::output_gradient) {
        pair.passed_on_as = same_just_before(own, rank, lone[0]);
        if (pair.passed_on_as == nullptr) pair.passed_on_as = same_just_before(other, rank, lone[1]);
      }
      pairs.push_back(std::move(pair));
    }
  }
}

struct Sum {
  Sketch sketch;
  double elements = 0;
  std::string_view shape;  ///< That all its parts have, but for the dimension of a batch.
};

std::optional<Sum> sum_of(const Occurrences& occurrences) {
  std::optional<Sum> sum;
  for (const auto& [rank, tensors] : occurrences) {
    for (const TensorDigest* tensor : tensors) {
      std::string_view shape = tensor->shape;
      if (!is_parameter(tensor->role)) take_until(shape, ',');
      if (!tensor->norm || (sum && sum->shape != shape)) return std::nullopt;
      const std::vector<double> more =
          numbers_in(is_parameter(tensor->role) ? tensor->projections : tensor->pooled);
      if (!sum) sum = {{0, std::vector<double>(more.size())}, 0, shape};
      std::vector<double>& projections = sum->sketch.projections;
      projections.resize(std::min(projections.size(), more.size()));
      for (std::size_t index = 0; index < projections.size(); ++index) projections[index] += more[index];
      sum->sketch.norm = std::hypot(sum->sketch.norm, *tensor->norm);
      sum->elements += static_cast<double>(tensor->elements);
    }
  }
  return sum;
}

std::optional<TensorPair> pair_of_sums(const Occurrences& first, const Occurrences& second) {
  const TensorDigest* tensor = first.begin()->second.front();
  // A rank's own gradient of a weight depends on its samples, and norms of such parts do not add up.
  if (tensor->role == TensorRole::weight_gradient) return std::nullopt;
  Both<std::optional<Sum>> sums{sum_of(first), sum_of(second)};
  if (!sums[0] || !sums[1] || sums[0]->shape != sums[1]->shape) return std::nullopt;
  const double elements = std::min(sums[0]->elements, sums[1]->elements);
  for (std::optional<Sum>& sum : sums) {
    // Replicas hold the same values several times.
    const double copies = share(sum->elements, elements);
    if (copies < 1 || copies != std::floor(copies)) return std::nullopt;
    sum->sketch.scale_by(1 / copies);
    sum->sketch.norm *= std::sqrt(copies);
  }
  return TensorPair{.tensor = tensor, .sketches = {{sums[0]->sketch, sums[1]->sketch}}, .elements = elements};
}

/// The positions of the updates that more passes follow in the same step, as in a GAN.
std::vector<int> early_updates(const StepTensors& tensors) {
  int last_output = 0;
  std::set<int> updated;
  const RankNumber rank = tensors.begin()->second.begin()->first;
  for (const auto& [key, occurrences] : tensors) {
    if (!occurrences.contains(rank)) continue;
    for (const TensorDigest* each : occurrences.at(rank)) {
      if (key.role == TensorRole::output) last_output = std::max(last_output, each->position);
      if (key.role == TensorRole::updated) updated.insert(each->position);
    }
  }
  std::vector<int> ends;
  for (const int position : updated) {
    if (position < last_output && !updated.contains(position + 1)) ends.push_back(position);
  }
  return ends;
}

/// Ranks have no common clock, but run the same program. What one got from another cannot be a cause before
/// that rank's own work is.
auto order_of(const TensorPair& pair, const std::vector<int>& updates) {
  const TensorRole role = pair.tensor->role;
  const int stage = role == TensorRole::weights    ? 0
                    : role == TensorRole::received ? 2
                    : role == TensorRole::gradient ? 3
                    : role == TensorRole::updated  ? 4
                                                   : 1;
  const auto round = std::ranges::lower_bound(updates, pair.tensor->position) - updates.begin();
  return std::tuple(stage == 0 ? 0 : round, stage, pair.tensor->position, pair.rank);
}

StepPairs pair_step(const Both<const StepTensors*>& tensors, const Likeness& likeness) {
  StepPairs step;
  const std::set<std::string_view> other_graphs = modules_with_other_graphs(tensors);
  const Both<LoneGradients> lone{lone_gradients(*tensors[0], other_graphs),
                                 lone_gradients(*tensors[1], other_graphs)};
  for (const auto& [key, own] : *tensors[0]) {
    const auto other = tensors[1]->find(key);
    const bool has_partner =
        other != tensors[1]->end() && !(is_edge(key.role) && other_graphs.contains(key.module));
    if (has_partner && likeness.same_split && line_up(own, other->second)) {
      add_one_by_one(own, other->second, lone, step.pairs);
      continue;
    }
    const bool is_summed = has_partner && (!likeness.same_split || is_parameter(key.role));
    if (auto pair = is_summed ? pair_of_sums(own, other->second) : std::nullopt) {
      step.pairs.push_back(std::move(*pair));
    } else if (!is_summed || (key.role != TensorRole::weight_gradient && own.begin()->second.front()->norm)) {
      ++step.unpaired;
    }
  }
  step.unpaired +=
      std::ranges::count_if(*tensors[1], [&](auto& each) { return !tensors[0]->contains(each.first); });
  const std::vector<int> updates = early_updates(*tensors[0]);
  std::ranges::stable_sort(step.pairs, {},
                           [&updates](const TensorPair& pair) { return order_of(pair, updates); });
  return step;
}

}  // namespace

void Sketch::scale_by(double factor) {
  norm *= factor;
  for (double& projection : projections) projection *= factor;
}

std::map<std::int64_t, StepPairs> pair_tensors(Both<const Run*> runs, const Likeness& likeness) {
  std::map<std::int64_t, StepPairs> steps;
  // A sum that lacks a rank is of other samples.
  const auto is_whole = [](const Run* run) { return !(std::ssize(run->traced_ranks()) < run->world_size); };
  if (!likeness.same_split && !std::ranges::all_of(runs, is_whole)) return steps;
  const auto others = tensors_of(*runs[1]);
  for (const auto& [step, own] : tensors_of(*runs[0])) {
    if (const auto other = others.find(step); other != others.end())
      steps[step] = pair_step({&own, &other->second}, likeness);
  }
  return steps;
}

StepPart part_of(TensorRole role) {
  switch (role) {
    case TensorRole::weights:
      return StepPart::weights;
    case TensorRole::batch:
      return StepPart::data;
    case TensorRole::received:
    case TensorRole::input:
    case TensorRole::output:
    case TensorRole::loss:
      return StepPart::forward;
    case TensorRole::output_gradient:
    case TensorRole::input_gradient:
    case TensorRole::weight_gradient:
      return StepPart::backward;
    case TensorRole::gradient:
      return StepPart::reduction;
    case TensorRole::updated:
      break;
  }
  return StepPart::optimizer;
}

bool is_parameter(TensorRole role) {
  return role == TensorRole::weights || role == TensorRole::gradient || role == TensorRole::updated;
}

}  // namespace ampscope
