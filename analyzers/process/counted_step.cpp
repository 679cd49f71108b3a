#include "analyzers/process/counted_step.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <span>

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"
#include "analyzers/process/flops.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// What the `input` rows say.
struct Inputs {
  Batches batches;
  std::set<std::int64_t> lengths;
  std::set<Shape> weights;  ///< With their sizes in order, since a weight may be passed transposed.
};

Shape sorted(Shape shape) {
  std::ranges::sort(shape);
  return shape;
}

bool has_any(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(
      parts, [lower = lower_case(name)](std::string_view part) { return contains(lower, part); });
}

bool are_weight_and_input(const Shape& weight, const Shape& input, const Inputs& inputs) {
  return weight != input && inputs.weights.contains(sorted(weight)) &&
         std::ranges::count(weight, input.back()) > 0;
}

/// A rotary embedding also takes four axes, but its tables have one entry for all heads.
bool are_query_key_and_value(std::span<const Shape> three) {
  return three[1] == three[2] && std::ranges::all_of(three, [&](const Shape& each) {
           return each.size() == 4 && each[1] > 1 && each[2] > 1 && each.front() == three[0].front() &&
                  each.back() == three[0].back();
         });
}

/// For an operator or an autograd function that is not PyTorch's, and in which no product was seen.
bool may_hide_products(const Operator& call, const StringPool& strings, const Inputs& inputs) {
  const std::string_view name = strings[call.name];
  if (name.starts_with("aten::") || name.starts_with("prims::")) return false;
  // The hook replaces the compiled graphs that it knows by their operators.
  if (is_known_to_hide_products(name) || name.starts_with("CompiledFunction")) return true;
  std::vector<Shape> matrices = parse_shapes(strings[call.shapes]);
  std::erase_if(matrices, [](const Shape& shape) { return shape.size() < 2; });
  if (matrices.size() < 2 || has_any(name, {"c10d", "nccl", "gloo", "comms", "fsdp::", "_dtensor"}))
    return false;
  if (has_any(name, {"attn", "attention", "linear", "matmul", "gemm", "gmm", "_mm", "scan", "deltarule"}))
    return true;
  if (matrices.size() > 2 && are_query_key_and_value(std::span(matrices).first(3))) return true;
  return std::ranges::any_of(matrices, [&](const Shape& weight) {
    return std::ranges::any_of(
        matrices, [&](const Shape& input) { return are_weight_and_input(weight, input, inputs); });
  });
}

/// Attention that is written by hand is a batched product in which a sequence's length stands twice.
bool is_attention(const Operator& call, const StringPool& strings, const std::set<std::int64_t>& lengths) {
  const std::optional<OperatorKind> kind = operator_kind(strings[call.name]);
  if (!kind) return false;
  const std::vector<Shape> shapes = parse_shapes(strings[call.shapes]);
  // Packed sequences, which have three axes, do not get longer with their batch.
  if (kind >= OperatorKind::attention) return !shapes.empty() && shapes.front().size() == 4;
  if (kind > OperatorKind::product_after_bias) return false;
  const std::size_t left = kind == OperatorKind::product ? 0 : 1;
  if (shapes.size() < left + 2 || shapes[left].size() != 3 || shapes[left + 1].size() != 3) return false;
  const Shape sizes{shapes[left][1], shapes[left][2], shapes[left + 1][2]};
  return std::ranges::any_of(lengths,
                             [&](std::int64_t length) { return std::ranges::count(sizes, length) > 1; });
}

void add_input(const Operator& input, const StringPool& strings, Inputs& inputs) {
  for (const Shape& shape : parse_shapes(strings[input.shapes])) {
    if (shape.empty()) continue;
    if (strings[input.name] == "weights") {
      inputs.weights.insert(sorted(shape));
      continue;
    }
    const auto count = static_cast<double>(input.count);
    const auto length = strings[input.name] == "tokens" ? std::optional(shape.back()) : std::nullopt;
    inputs.batches.add(count * static_cast<double>(shape.front()),
                       std::accumulate(shape.begin(), shape.end(), count, std::multiplies()), length);
    if (length) inputs.lengths.insert(*length);
  }
}

/// Of all calls of an operator, or of the operators inside it.
struct Work {
  double products = 0;
  double flops = 0;
  double backward = 0;
  double attention = 0;
  bool holds_function = false;  ///< The backward pass of an autograd function, with products in it.

  void add(const Work& more, double factor = 1) {
    holds_function = holds_function || more.holds_function;
    products += more.products;
    flops += factor * more.flops;
    backward += factor * more.backward;
    attention += factor * more.attention;
  }
};

Work own_work(const Operator& call, const StringPool& strings, const Inputs& inputs) {
  const auto count = static_cast<double>(call.count);
  const double flops = count * flops_of(call, strings);
  return {count, flops, call.pass == OperatorPass::backward ? flops : 0,
          is_attention(call, strings, inputs.lengths) ? flops : 0};
}

/// Megatron may leave a weight's gradient, which costs as much as the input's, to a kernel of Apex's.
double correction_for(const Operator& function, std::string_view name, const Work& inside) {
  const bool has_two_products = name == "LinearWithGradAccumulationAndAsyncCommunicationBackward";
  return has_two_products ? 2 * static_cast<double>(function.count) / inside.products : 1;
}

/// A product has two gradients at most. What an autograd function does beyond that, it computes again, as
/// uncompiled flex attention does its scores and a chunked loss its logits.
Work without_recomputation(Work all, const std::map<std::string_view, Work>& functions) {
  for (const auto& [name, forward] : functions) {
    const auto backward = functions.find(std::string(name) + "Backward");
    if (backward == functions.end() || forward.flops == 0 || backward->second.holds_function) continue;
    const Work& own = backward->second;
    if (own.flops > 2 * forward.flops) all.add(own, 2 * forward.flops / own.flops - 1);
  }
  return all;
}

std::string obstacle_in(const Operator& call, const StringPool& strings) {
  const std::string name(strings[call.name]);
  const std::optional<OperatorKind> kind = operator_kind(name);
  if (!kind || kind == OperatorKind::opaque) return "there is no formula for " + name;
  if (strings[call.shapes].empty()) return "a compiled graph decides by its data how much " + name + " does";
  if (kind == OperatorKind::convolution || kind == OperatorKind::convolution_backward)
    return "the stride of a convolution without gradients is not known";
  return kind >= OperatorKind::attention ? "the lengths of the sequences in " + name + " are not known"
                                         : "the sizes in " + name + " are not known";
}

}  // namespace

void Batches::add(double own_samples, double own_elements, std::optional<std::int64_t> length) {
  samples += own_samples;
  elements += own_elements;
  if (!length) return;
  tokens += own_elements;
  pairs += own_elements * static_cast<double>(*length);
}

double CountedStep::flops_for(const Batches& other) const {
  const double growth = batches.elements > 0 ? other.elements / batches.elements : 1;
  return (flops - attention) * growth +
         attention * (batches.pairs > 0 ? other.pairs / batches.pairs : growth);
}

StepCount count_step(const std::map<std::int64_t, Operator>& operators, const StringPool& strings,
                     bool with_inference) {
  Inputs inputs;
  for (const Operator& each : std::views::values(operators)) {
    if (each.pass == OperatorPass::input) add_input(each, strings, inputs);
  }

  // DTensor's operator has the whole tensors' shapes, and calls the one that works on this rank's part. So
  // only the innermost count. An operator comes after the one that it is within.
  std::map<std::optional<std::int64_t>, Work> inside;
  std::map<std::string_view, Work> functions;
  for (const auto& [index, each] : std::views::reverse(operators)) {
    if (each.pass == OperatorPass::input || (each.pass == OperatorPass::inference && !with_inference))
      continue;
    const std::string_view name = strings[each.name];
    Work& outer =
        inside[each.within < index && operators.contains(each.within.value_or(index)) ? each.within
                                                                                      : std::nullopt];
    if (const Work& inner = inside[index]; inner.products > 0) {
      const double factor = correction_for(each, name, inner);
      outer.add(inner, factor);
      functions[name].add(inner, factor);
      outer.holds_function = outer.holds_function || name.ends_with("Backward");
    } else if (operator_kind(name)) {
      const Work own = own_work(each, strings, inputs);
      if (!std::isfinite(own.flops)) return {.obstacle = obstacle_in(each, strings)};
      outer.add(own);
    } else if (may_hide_products(each, strings, inputs)) {
      return {.obstacle = obstacle_in(each, strings)};
    }
  }
  const Work all = without_recomputation(inside[std::nullopt], functions);
  if (all.flops == 0) return {};
  const double forward = all.flops - all.backward;
  if (!(forward > 0 && all.backward <= 2.02 * forward))
    return {.obstacle = "a part of the forward pass runs outside any module"};
  return {CountedStep{inputs.batches, all.flops, all.attention}};
}

bool StepKind::is_like(const StepKind& other) const {
  const auto grows_with_batches = [&](std::int64_t StepKind::* count) {
    return this->*count * other.batches == other.*count * batches;
  };
  return models == other.models &&
         (backward_passes == other.backward_passes ||
          (grows_with_batches(&StepKind::backward_passes) && grows_with_batches(&StepKind::calls)));
}

std::optional<StepKind> usual_kind(const std::vector<StepKind>& steps) {
  std::map<StepKind, std::int64_t> counts;
  for (const StepKind& step : steps) ++counts[step];
  if (counts.empty()) return std::nullopt;
  const StepKind& usual = std::ranges::max_element(counts, {}, [](auto& each) {
                            return std::pair(each.second, each.first.models.size());
                          })->first;
  // The first step may hold a warm-up, and the last may be cut short.
  const auto others =
      std::ranges::count_if(steps, [&usual](const StepKind& step) { return !step.is_like(usual); }) - 2;
  return share(others, steps.size()) <= thresholds::kUncountedSteps ? std::optional(usual) : std::nullopt;
}

}  // namespace ampscope
