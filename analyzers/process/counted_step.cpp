#include "analyzers/process/counted_step.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>

#include "analyzers/process/flops.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// Functions that multiply in kernels of their own, where the profiler sees no operator.
bool hides_products(std::string_view name) {
  static constexpr std::string_view kParts[] = {
      "flashattn",  "flash_attn",  "fusedattn",       "flex_attention",  "xformers",
      "_rnn",       "fusedlinear", "_linearbackward", "layernormlinear", "layernormmlp",
      "matmul4bit", "matmul8bit",  "compiledfunction"};
  return std::ranges::any_of(
      kParts, [lower = lower_case(name)](std::string_view part) { return contains(lower, part); });
}

/// Attention that is written by hand is a batched product in which a sequence's length stands twice.
bool is_attention(const Operator& call, const StringPool& strings, const std::set<std::int64_t>& lengths) {
  const std::optional<OperatorKind> kind = operator_kind(strings[call.name]);
  if (kind == OperatorKind::attention || kind == OperatorKind::attention_backward) return true;
  if (kind != OperatorKind::product && kind != OperatorKind::product_after_bias) return false;
  const std::vector<Shape> shapes = parse_shapes(strings[call.shapes]);
  const std::size_t left = kind == OperatorKind::product ? 0 : 1;
  if (shapes.size() < left + 2 || shapes[left].size() != 3 || shapes[left + 1].size() != 3) return false;
  const Shape sizes{shapes[left][1], shapes[left][2], shapes[left + 1][2]};
  return std::ranges::any_of(lengths,
                             [&](std::int64_t length) { return std::ranges::count(sizes, length) > 1; });
}

void add_batch(const Operator& batch, const StringPool& strings, Batches& batches,
               std::set<std::int64_t>& lengths) {
  for (const Shape& shape : parse_shapes(strings[batch.shapes])) {
    if (shape.empty()) continue;
    const auto count = static_cast<double>(batch.count);
    const auto length = strings[batch.name] == "tokens" ? std::optional(shape.back()) : std::nullopt;
    batches.add(count * static_cast<double>(shape.front()),
                std::accumulate(shape.begin(), shape.end(), count, std::multiplies()), length);
    if (length) lengths.insert(*length);
  }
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

std::optional<CountedStep> count_step(const std::map<std::int64_t, Operator>& operators,
                                      const StringPool& strings, bool with_inference) {
  CountedStep step;
  std::set<std::int64_t> lengths;
  for (const Operator& each : std::views::values(operators)) {
    if (each.pass == OperatorPass::input) add_batch(each, strings, step.batches, lengths);
  }

  // DTensor's operator has the whole tensors' shapes, and calls the one that works on this rank's part. So
  // only the innermost count. An operator comes after the one that it is within.
  std::set<std::int64_t> counted_inside;
  double backward = 0;
  for (const auto& [index, each] : std::views::reverse(operators)) {
    if (each.pass == OperatorPass::input || (each.pass == OperatorPass::inference && !with_inference))
      continue;
    if (hides_products(strings[each.name])) return std::nullopt;
    const bool is_counted = counted_inside.contains(index);
    const double flops = is_counted ? 0 : static_cast<double>(each.count) * flops_of(each, strings);
    if (each.within && (is_counted || flops != 0)) counted_inside.insert(*each.within);
    step.flops += flops;
    if (each.pass == OperatorPass::backward) backward += flops;
    if (is_attention(each, strings, lengths)) step.attention += flops;
  }
  // A product has two gradients at most. More mean that some of the forward pass ran outside any module.
  const double forward = step.flops - backward;
  const bool is_whole = std::isfinite(step.flops) && forward > 0 && backward <= 2.02 * forward;
  return is_whole ? std::optional(step) : std::nullopt;
}

}  // namespace ampscope
