#include "analyzers/numerics/ranges.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

struct Limits {
  NarrowType type;
  double largest;
  double flushed;  ///< Half the smallest subnormal number: this and less rounds to 0.
  bool is_scaled_by_tensor;
};

constexpr Limits kFp16{NarrowType::fp16, 65504, 0x1p-25, false};
constexpr std::array kLimits{kFp16, Limits{NarrowType::bf16, 0x1.fep127, 0x1p-134, false},
                             Limits{NarrowType::e4m3, 448, 0x1p-10, true},
                             Limits{NarrowType::e5m2, 57344, 0x1p-17, true}};
/// The loss scales that are tried are the powers of two up to this.
constexpr int kHighestPower = 40;
constexpr int kBins = 1024;

/// A bin is an fp32 number's exponent and the first two bits of its mantissa. It holds its upper edge.
double lower_edge(int bin) {
  return bin < 4 ? std::ldexp(bin / 4.0, -126) : std::ldexp(1 + (bin % 4) / 4.0, bin / 4 - 127);
}

class Histogram {
 public:
  explicit Histogram(const ExponentCounts& record) : first_bin_(record.first_bin) {
    std::string_view rest = record.counts;
    while (!rest.empty() && first_bin_ >= 0 && std::ssize(below_) < kBins - first_bin_) {
      const std::string_view word = rest.substr(0, rest.find(','));
      below_.push_back(below_.back() + parse_number<std::uint32_t>(word).value_or(0));
      rest.remove_prefix(std::min(rest.size(), word.size() + 1));
    }
    elements_ = below_.back() + static_cast<double>(std::max<std::int64_t>(record.zeros, 0));
  }

  double elements() const { return elements_; }

  /// The elements that are not zero, and no larger than this.
  double up_to(double limit) const {
    for (int index = 0; index + 1 < std::ssize(below_); ++index) {
      const double high = lower_edge(first_bin_ + index + 1);
      if (high <= limit) continue;
      const double low = lower_edge(first_bin_ + index);
      const auto place = static_cast<std::size_t>(index);
      return std::lerp(below_[place], below_[place + 1], std::max(0.0, (limit - low) / (high - low)));
    }
    return below_.back();
  }

 private:
  int first_bin_;
  std::vector<double> below_{0};  ///< The count below each bin, and last of all.
  double elements_ = 0;
};

/// A layer's outputs, or their gradients, over all samples.
struct TensorTotals {
  double elements = 0;
  double largest = 0;
  std::array<double, kLimits.size()> flushed{};
  std::array<double, kHighestPower + 1> flushed_at_scale{};  ///< In fp16, by the loss scale's power.

  void add(const ExponentCounts& record, double loss_scale) {
    const Histogram histogram(record);
    elements += histogram.elements();
    largest = std::max(largest, record.largest);
    for (std::size_t index = 0; index < kLimits.size(); ++index) {
      const Limits& type = kLimits[index];
      flushed[index] +=
          histogram.up_to(type.flushed * (type.is_scaled_by_tensor ? record.largest / type.largest : 1));
    }
    for (std::size_t power = 0; power < flushed_at_scale.size() && record.pass == Pass::backward; ++power)
      flushed_at_scale[power] +=
          histogram.up_to(std::ldexp(kFp16.flushed * loss_scale, -static_cast<int>(power)));
  }

  CastResult cast_to(std::size_t type) const {
    if (elements == 0) return {};
    return {largest > 0 ? std::optional(kLimits[type].largest / largest) : std::nullopt,
            flushed[type] / elements};
  }

  int lowest_power() const {
    const auto suits = [this](double count) { return count <= thresholds::kTolerableUnderflow * elements; };
    return static_cast<int>(std::ranges::find_if(flushed_at_scale, suits) - flushed_at_scale.begin());
  }
};

struct LayerTotals {
  LayerResult result;
  double elements = 0;
  double zeros = 0;
  double subnormal = 0;
  bool counts_fit_type = true;
  double unscaled_gradient = 0;
  TensorTotals output;
  TensorTotals gradient;

  void add(const LayerSample& sample, double loss_scale, const JobSettings& job) {
    ++result.samples;
    // A source that gives no type counts by fp16's limits, whatever the job computes in.
    result.dtype = sample.dtype.empty() ? name_of(job.dtype.value_or(FloatType::fp16)) : sample.dtype;
    counts_fit_type = counts_fit_type && !(sample.dtype.empty() && job.has_wide_range());
    result.activation = std::max(result.activation, sample.activation);
    result.gradient = std::max(result.gradient, sample.gradient);
    unscaled_gradient = std::max(unscaled_gradient, sample.gradient.value_or(0) / loss_scale);
    elements += static_cast<double>(sample.elements);
    zeros += static_cast<double>(sample.zeros);
    subnormal += static_cast<double>(sample.subnormal);
  }
};

double loss_scale_in(const Rank& rank, std::int64_t number) {
  const Step* step = rank.find_step(number);
  if (step == nullptr || !(step->loss_scale > 0.0)) return 1;
  // A step's own scale is that of its last attempt, which is the one that is sampled.
  return *step->loss_scale;
}

std::vector<LayerTotals> total_by_layer(const Run& run) {
  std::vector<LayerTotals> layers;
  std::map<std::string_view, std::size_t> places;
  for (const Rank& rank : run.ranks) {
    for (const LayerSample& sample : rank.numerics.layers) {
      const auto [place, is_new] = places.try_emplace(sample.module, layers.size());
      if (is_new) layers.push_back({{.module = sample.module}});
      layers[place->second].add(sample, loss_scale_in(rank, sample.step), run.job);
    }
    for (const ExponentCounts& counts : rank.numerics.exponents) {
      const auto place = places.find(counts.module);
      if (place == places.end() || !std::isfinite(counts.largest)) continue;
      LayerTotals& layer = layers[place->second];
      (counts.pass == Pass::forward ? layer.output : layer.gradient)
          .add(counts, loss_scale_in(rank, counts.step));
    }
  }
  return layers;
}

std::optional<double> headroom(std::optional<double> largest, const std::string& dtype) {
  const double limit = dtype == "fp16" ? kFp16.largest : std::numeric_limits<float>::max();
  return largest > 0.0 ? std::optional(limit / *largest) : std::nullopt;
}

LayerResult result_of(const LayerTotals& totals, int highest_power) {
  LayerResult layer = totals.result;
  layer.activation_headroom = headroom(layer.activation, layer.dtype);
  layer.gradient_headroom = headroom(layer.gradient, layer.dtype);
  if (totals.elements > 0) layer.zero_share = totals.zeros / totals.elements;
  if (totals.elements > totals.zeros && totals.counts_fit_type)
    layer.underflow_share = totals.subnormal / (totals.elements - totals.zeros);
  for (std::size_t index = 0; index < kLimits.size() && totals.output.elements > 0; ++index) {
    LayerInType fit{kLimits[index].type, totals.output.cast_to(index), totals.gradient.cast_to(index)};
    const bool gradient_fits = fit.type == NarrowType::fp16 ? totals.gradient.lowest_power() <= highest_power
                                                            : fit.gradient.underflow_share.value_or(0) <=
                                                                  thresholds::kTolerableUnderflow;
    fit.survives = gradient_fits && fit.activation.underflow_share <= thresholds::kTolerableUnderflow &&
                   (kLimits[index].is_scaled_by_tensor || fit.activation.headroom.value_or(1) >= 1);
    layer.by_type.push_back(fit);
  }
  return layer;
}

}  // namespace

Ranges measure_ranges(const Run& run) {
  const std::vector<LayerTotals> layers = total_by_layer(run);
  double largest = 0;
  std::optional<int> lowest_power;
  for (const LayerTotals& layer : layers) {
    largest = std::max(largest, layer.unscaled_gradient);
    if (layer.gradient.elements > 0)
      lowest_power = std::max(lowest_power.value_or(0), layer.gradient.lowest_power());
  }
  const int highest_power = std::min(kHighestPower, std::ilogb(kFp16.largest / std::max(largest, 0x1p-100)));
  Ranges ranges;
  if (lowest_power && largest > 0) {
    ranges.lowest_scale = std::ldexp(1, *lowest_power);
    ranges.highest_scale = std::ldexp(1, highest_power);
  }
  for (const LayerTotals& layer : layers) ranges.layers.push_back(result_of(layer, highest_power));
  return ranges;
}

}  // namespace ampscope
