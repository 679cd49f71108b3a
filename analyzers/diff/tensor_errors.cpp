#include "analyzers/diff/tensor_errors.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

/// The mean square of a projection under random signs is the tensor's squared norm.
double length_of(const std::vector<double>& projections) {
  double squares = 0;
  for (const double each : projections) squares += each * each;
  return std::sqrt(share(squares, projections.size()));
}

std::vector<double> minus(std::vector<double> from, const std::vector<double>& other) {
  from.resize(std::min(from.size(), other.size()));
  for (std::size_t index = 0; index < from.size(); ++index) from[index] -= other[index];
  return from;
}

/// |a - b| over the largest of |a|, |b| and `least_size`. Nothing if neither is finite.
std::optional<double> error_of(const TensorPair& pair, double least_size = 0) {
  if (!pair.sketches) return std::nullopt;
  const auto& [first, second] = *pair.sketches;
  if (std::isfinite(first.norm) != std::isfinite(second.norm)) return std::numeric_limits<double>::infinity();
  if (!std::isfinite(first.norm)) return std::nullopt;
  const double size = std::max({first.norm, second.norm, least_size});
  // What the samples have in common grows in a sum over them, and so does its error.
  const double summed_size =
      pair.rank ? size : std::max({size, length_of(first.projections), length_of(second.projections)});
  return std::max(share(std::abs(first.norm - second.norm), size),
                  share(length_of(minus(first.projections, second.projections)), summed_size));
}

/// A loss scale, or a mean over fewer samples, multiplies the whole backward pass. It is gone by the update.
void remove_backward_scale(std::vector<TensorPair>& pairs) {
  std::optional<double> factor;
  for (TensorPair& pair : pairs) {
    if (part_of(pair.tensor->role) != StepPart::backward || !pair.sketches) continue;
    // The gradient of the loss itself comes before the mean.
    if (!factor && pair.tensor->elements <= 1) {
      pair.sketches.reset();
      continue;
    }
    auto& [first, second] = *pair.sketches;
    if (!factor && std::isnormal(first.norm / second.norm)) factor = first.norm / second.norm;
    second.scale_by(factor.value_or(1));
  }
}

/// The root mean square of an element, in the median tensor of this role.
double usual_element(const std::vector<TensorPair>& pairs, TensorRole role) {
  std::vector<double> sizes;
  for (const TensorPair& pair : pairs) {
    if (pair.tensor->role == role && pair.sketches && std::isnormal((*pair.sketches)[0].norm))
      sizes.push_back((*pair.sketches)[0].norm / std::sqrt(pair.elements));
  }
  return median(sizes).value_or(0);
}

struct Measured {
  const TensorPair* pair = nullptr;
  double error = 0;

  TensorRole role() const { return pair->tensor->role; }
};

/// Some gradients are 0 but for rounding, such as that of a bias before a norm. They have no error of their
/// own.
std::vector<Measured> measure(const std::vector<TensorPair>& pairs) {
  std::map<TensorRole, double> usual;
  for (const TensorRole role : {TensorRole::weights, TensorRole::weight_gradient, TensorRole::gradient})
    usual[role] = usual_element(pairs, role);
  std::vector<Measured> errors;
  for (const TensorPair& pair : pairs) {
    const double least_size = kSmallestScale * usual[pair.tensor->role] * std::sqrt(pair.elements);
    if (const auto error = error_of(pair, least_size)) errors.push_back({&pair, *error});
  }
  return errors;
}

Difference difference_at(const TensorPair& pair, std::optional<double> error, std::optional<double> allowed) {
  const TensorDigest& tensor = pair.passed_on_as != nullptr ? *pair.passed_on_as : *pair.tensor;
  const bool names_parameter = is_parameter(tensor.role) || tensor.role == TensorRole::weight_gradient;
  return {.step = tensor.step,
          .what = part_of(tensor.role),
          .evidence = DiffEvidence::tensor,
          .ranks = pair.rank ? std::vector{*pair.rank} : std::vector<RankNumber>(),
          .module = tensor.module,
          .parameter = names_parameter ? tensor.name : "",
          .role = tensor.role,
          .error = error,
          .allowed_error = allowed};
}

bool is_same_place(const TensorPair& first, const TensorPair& second) {
  const auto place = [](const TensorDigest* each) {
    return std::tie(each->position, each->role, each->name);
  };
  return place(first.tensor) == place(second.tensor);
}

/// In a pipeline, a rank whose first difference came from another stage only passes it on.
std::optional<Difference> first_bits_in(const std::vector<TensorPair>& pairs) {
  std::map<std::optional<RankNumber>, int> received_at;
  for (const TensorPair& pair : pairs) {
    if (pair.bits_differ && pair.tensor->role == TensorRole::received)
      received_at.try_emplace(pair.rank, pair.tensor->position);
  }
  const TensorPair* first = nullptr;
  std::optional<Difference> found;
  for (const TensorPair& pair : pairs) {
    const auto received = received_at.find(pair.rank);
    const bool follows = received != received_at.end() && received->second < pair.tensor->position &&
                         pair.tensor->role != TensorRole::weights;
    if (!pair.bits_differ || follows) continue;
    if (first == nullptr) first = &pair;
    if (is_same_place(*first, pair)) keep_earlier(found, difference_at(pair, error_of(pair), std::nullopt));
  }
  return found;
}

/// Goes through the steps in order. An error is allowed if the type explains it, or the errors before it do.
class Judge {
 public:
  explicit Judge(const RoundingBounds& bounds) : bounds_(bounds) {}

  std::optional<Difference> first_excess(std::int64_t step, const std::vector<Measured>& errors) {
    begin_step(step, errors);
    for (const Measured& each : errors) {
      const double allowed = allowed_for(each);
      if (each.error > allowed) return with_its_ranks(each, allowed, errors);
      if (each.role() == TensorRole::weights) continue;
      // A GAN runs its second pass through weights that were just updated.
      if (part_of(each.role()) == StepPart::forward || each.role() == TensorRole::updated)
        forward_ = std::max(forward_, each.error);
      if (part_of(each.role()) <= StepPart::backward) passes_ = std::max(passes_, each.error);
    }
    updated_ = std::max(weights_, largest(errors, TensorRole::updated));
    return wrong_update(errors);
  }

  bool weights_agree() const { return weights_ <= bounds_.forward; }

 private:
  static double largest(const std::vector<Measured>& errors, TensorRole role) {
    double error = 0;
    for (const Measured& each : errors) error = std::max(error, each.role() == role ? each.error : 0);
    return error;
  }

  void begin_step(std::int64_t step, const std::vector<Measured>& errors) {
    if (step != step_ + 1) updated_.reset();
    step_ = step;
    // A step that was skipped shows no weights. Nor does one whose optimizer runs in the backward pass.
    const bool shows_weights = std::ranges::count(errors, TensorRole::weights, &Measured::role) > 0;
    const double unseen = updated_ ? std::max(*updated_, passes_) : 1;
    weights_ = forward_ = passes_ = shows_weights ? largest(errors, TensorRole::weights) : unseen;
    gradients_ = largest(errors, TensorRole::gradient);
    own_weights_.clear();
    for (const Measured& each : errors) {
      if (each.role() != TensorRole::weights) continue;
      // A module that starts at 0, such as LoRA's second matrix, has all the error of its updates.
      double& own = own_weights_[each.pair->tensor->module];
      own = std::max(own, error_of(*each.pair).value_or(0));
    }
  }

  double allowed_for(const Measured& each) {
    constexpr double kAnything = std::numeric_limits<double>::max();
    const double own_weights = own_weights_[each.pair->tensor->module];
    const double in_backward = std::max(bounds_.backward, kErrorJump * std::max(passes_, own_weights));
    switch (part_of(each.role())) {
      case StepPart::weights:
        return updated_ ? std::max(bounds_.forward, kErrorJump * *updated_) : kAnything;
      case StepPart::forward:
        return std::min(std::max(bounds_.forward, kErrorJump * std::max(forward_, own_weights)),
                        step_ == 0 ? kLargestForwardError : kAnything);
      case StepPart::backward:
        // A difference that reaches no parameter is one of graphs that do not line up.
        return kErrorJump * gradients_ > bounds_.backward ? in_backward : kAnything;
      case StepPart::reduction:
        return in_backward;
      default:
        return kAnything;
    }
  }

  static Difference with_its_ranks(const Measured& first, double allowed,
                                   const std::vector<Measured>& errors) {
    std::optional<Difference> found = difference_at(*first.pair, first.error, allowed);
    for (const Measured& each : errors) {
      if (each.error > allowed && is_same_place(*first.pair, *each.pair))
        keep_earlier(found, difference_at(*each.pair, each.error, allowed));
    }
    return *found;
  }

  /// Adam turns a gradient's noise into whole steps, so only most parameters' updates together can be judged.
  std::optional<Difference> wrong_update(const std::vector<Measured>& errors) const {
    std::map<std::pair<std::optional<RankNumber>, std::string_view>, const Both<Sketch>*> before;
    std::vector<double> update_errors;
    const TensorPair* first = nullptr;
    for (const Measured& each : errors) {
      const auto key = std::pair(each.pair->rank, std::string_view(each.pair->tensor->name));
      if (each.role() == TensorRole::weights) before[key] = &*each.pair->sketches;
      if (each.role() != TensorRole::updated || !before.contains(key)) continue;
      const auto update = [&](std::size_t run) {
        return minus((*each.pair->sketches)[run].projections, (*before[key])[run].projections);
      };
      const double size = std::max(length_of(update(0)), length_of(update(1)));
      if (size > 0) update_errors.push_back(length_of(minus(update(0), update(1))) / size);
      if (first == nullptr) first = each.pair;
    }
    const double allowed = std::max(bounds_.backward, 4 * std::sqrt(std::max(passes_, gradients_)));
    const std::optional<double> error = median(update_errors);
    if (!error || !(*error > allowed)) return std::nullopt;
    return Difference{.step = step_,
                      .what = StepPart::optimizer,
                      .evidence = DiffEvidence::tensor,
                      .role = TensorRole::updated,
                      .error = error,
                      .allowed_error = allowed};
  }

  RoundingBounds bounds_;
  std::int64_t step_ = -1;
  /// These are the largest errors: of the weights after the last step, and of this step so far.
  std::optional<double> updated_ = 0;
  double weights_ = 0;
  double forward_ = 0;
  double passes_ = 0;
  double gradients_ = 0;
  std::map<std::string_view, double> own_weights_;
};

std::vector<ModuleErrors> errors_by_module(const std::vector<Measured>& errors) {
  std::vector<ModuleErrors> modules;
  std::map<std::string_view, std::size_t> places;
  const auto add = [&](TensorRole role, std::optional<double> ModuleErrors::* column) {
    for (const Measured& each : errors) {
      if (each.role() != role) continue;
      const auto [place, is_new] = places.try_emplace(each.pair->tensor->module, modules.size());
      if (is_new) modules.push_back({each.pair->tensor->module});
      std::optional<double>& error = modules[place->second].*column;
      error = std::max(error.value_or(0), each.error);
    }
  };
  add(TensorRole::output, &ModuleErrors::forward);
  add(TensorRole::input_gradient, &ModuleErrors::backward);
  add(TensorRole::weights, &ModuleErrors::weights);
  add(TensorRole::gradient, &ModuleErrors::gradient);
  return modules;
}

}  // namespace

TensorComparison compare_tensors(Both<const Run*> runs, const Likeness& likeness,
                                 const RoundingBounds& bounds) {
  TensorComparison result;
  Judge judge(bounds);
  for (auto& [step, paired] : pair_tensors(runs, likeness)) {
    result.unpaired += paired.unpaired;
    if (paired.pairs.empty()) continue;
    const bool is_first = result.steps.empty();
    result.steps.insert(step);
    result.compared += std::ssize(paired.pairs);
    const bool had_equal_bits = !result.first_bits;
    if (had_equal_bits) result.first_bits = first_bits_in(paired.pairs);
    if (result.beyond_rounding) continue;

    remove_backward_scale(paired.pairs);
    const std::vector<Measured> errors = measure(paired.pairs);
    result.beyond_rounding = judge.first_excess(step, errors);
    if (is_first) {
      result.initial_weights_agree = step == 0 && judge.weights_agree() && !errors.empty() &&
                                     errors.front().role() == TensorRole::weights;
      result.begins_apart = step > 0 && !judge.weights_agree();
    }
    if (is_first || result.beyond_rounding || (had_equal_bits && result.first_bits)) {
      result.modules_step = step;
      result.modules = errors_by_module(errors);
    }
  }
  return result;
}

}  // namespace ampscope
