#include "analyzers/process/flops.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using Sizes = std::span<const std::int64_t>;

double product(Sizes sizes) { return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies()); }

class Inputs {
 public:
  Inputs(std::string_view shapes, std::string_view values) : shapes_(parse_shapes(shapes)) {
    while (!values.empty()) values_.push_back(take_until(values, '|'));
  }

  Sizes shape(std::size_t input) const { return input < shapes_.size() ? Sizes(shapes_[input]) : Sizes(); }
  std::string_view value(std::size_t input) const { return input < values_.size() ? values_[input] : ""; }
  /// Of "[2, 2]". A list of one stands for every dimension.
  double item(std::size_t input, std::size_t place) const {
    std::string_view list = value(input);
    if (!list.starts_with('[')) return NAN;
    list.remove_prefix(1);
    for (; place > 0 && contains(list, ", "); --place) list.remove_prefix(list.find(", ") + 2);
    return parse_number<double>(list.substr(0, list.find_first_of(",]"))).value_or(NAN);
  }

 private:
  std::vector<Shape> shapes_;
  std::vector<std::string_view> values_;
};

/// FP4 packs two numbers into an element. Only its blocks have a scale for every 16 elements or fewer.
bool is_packed(Sizes left, Sizes scales) {
  // Scales are padded to 128 rows, which would mislead for a smaller matrix.
  constexpr std::int64_t kTile = 128;
  return std::ranges::min(left.last(2)) >= kTile && 16 * product(scales) >= product(left);
}

template <std::size_t kLeft>
double matrix_product(const Inputs& inputs, bool scaled = false) {
  const Sizes left = inputs.shape(kLeft);
  const Sizes right = inputs.shape(kLeft + 1);
  if (left.size() < 2 || right.size() < 2) return NAN;
  // In a grouped product, groups that only the left side has divide the right side's columns between them.
  const double flops =
      2 * product(left.last(std::min(left.size(), right.size()))) * static_cast<double>(right.back());
  return scaled && is_packed(left, inputs.shape(kLeft + 2)) ? 2 * flops : flops;
}

double convolution(const Inputs& inputs) {
  const Sizes input = inputs.shape(0);
  const Sizes weight = inputs.shape(1);
  if (input.size() < 3 || input.size() != weight.size()) return NAN;
  constexpr std::size_t kStride = 3;
  constexpr std::size_t kPadding = 4;
  constexpr std::size_t kDilation = 5;
  constexpr std::size_t kTransposed = 6;
  double places = 1;
  for (std::size_t axis = 0; axis + 2 < input.size(); ++axis) {
    const auto length = static_cast<double>(input[axis + 2]);
    const double reach = inputs.item(kDilation, axis) * static_cast<double>(weight[axis + 2] - 1) + 1;
    places *=
        inputs.value(kTransposed) == "True"
            ? length
            : std::floor((length + 2 * inputs.item(kPadding, axis) - reach) / inputs.item(kStride, axis)) + 1;
  }
  return 2 * static_cast<double>(input[0]) * places * product(weight);
}

double convolution_backward(const Inputs& inputs) {
  constexpr std::size_t kTransposed = 7;
  constexpr std::size_t kWanted = 10;
  const Sizes places = inputs.shape(inputs.value(kTransposed) == "True" ? 1 : 0);
  const std::string_view wanted = inputs.value(kWanted);
  if (places.size() < 3 || wanted.empty()) return NAN;
  // Of the input, the weight and the bias. The last takes no multiplication.
  const auto gradients = std::ranges::count(wanted.substr(0, wanted.rfind(',')), 'T');
  return 2 * static_cast<double>(gradients) * static_cast<double>(places[0]) * product(places.subspan(2)) *
         product(inputs.shape(2));
}

/// The query, the key and the value follow each other. Sequences that are packed into one have no axis of
/// their own, and the hook gives as the first value how many pairs of a query and a key they hold.
double attention(const Inputs& inputs, std::size_t query_at, std::size_t sequence_axis) {
  const Sizes query = inputs.shape(query_at);
  const Sizes value = inputs.shape(query_at + 2);
  if (query.size() != value.size() || query.size() < 3 || query.size() > 4) return NAN;
  const double channels = static_cast<double>(query.back()) + static_cast<double>(value.back());
  if (query.size() == 4)
    return 2 * product(query.first(3)) * static_cast<double>(value[sequence_axis]) * channels;
  return 2 * parse_number<double>(inputs.value(0)).value_or(NAN) * static_cast<double>(query[1]) * channels;
}

/// The efficient kernels take packed sequences as a batch of one, with their offsets.
bool hides_lengths(std::string_view name, const Inputs& inputs) {
  constexpr std::size_t kOffsets = 4;
  return name == "aten::_efficient_attention_forward" && !inputs.shape(kOffsets).empty();
}

}  // namespace

std::vector<Shape> parse_shapes(std::string_view text) {
  std::vector<Shape> shapes;
  while (!text.empty()) {
    Shape& shape = shapes.emplace_back();
    for (std::string_view sizes = take_until(text, '|'); !sizes.empty();)
      shape.push_back(parse_number<std::int64_t>(take_until(sizes, 'x')).value_or(0));
  }
  return shapes;
}

bool is_known_to_hide_products(std::string_view name) {
  static constexpr std::string_view kParts[] = {
      "flashattn",       "flash_attn",   "fusedattn",  "xformers",   "fusedlinear", "_linearbackward",
      "layernormlinear", "layernormmlp", "matmul4bit", "matmul8bit", "triton_tem_"};
  return std::ranges::any_of(
      kParts, [lower = lower_case(name)](std::string_view part) { return contains(lower, part); });
}

double flops_of(const Operator& call, const StringPool& strings) {
  const std::string_view name = strings[call.name];
  const std::optional<OperatorKind> kind = operator_kind(name);
  if (!kind || call.pass == OperatorPass::recomputed) return 0;
  const Inputs inputs(strings[call.shapes], strings[call.values]);
  switch (*kind) {
    case OperatorKind::product:
      return matrix_product<0>(inputs, contains(name, "_scaled_"));
    case OperatorKind::product_after_bias:
      return matrix_product<1>(inputs);
    case OperatorKind::convolution:
      return convolution(inputs);
    case OperatorKind::convolution_backward:
      return convolution_backward(inputs);
    case OperatorKind::attention:
      return attention(inputs, 0, 2);
    case OperatorKind::attention_backward:
      return 2 * attention(inputs, 1, 2);
    case OperatorKind::flash_attention:
      return hides_lengths(name, inputs) ? NAN : attention(inputs, 0, 1);
    case OperatorKind::flash_attention_backward:
      return 2 * attention(inputs, 1, 1);
    case OperatorKind::flex_attention_backward:
      return 2 * attention(inputs, 0, 2);
    case OperatorKind::opaque:
      break;
  }
  return NAN;
}

}  // namespace ampscope
