// Two runs' losses and gradient norms against each other.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analyzers/diff/difference.hpp"
#include "analyzers/model/thresholds.hpp"
#include "analyzers/numerics/learning.hpp"

namespace ampscope {

struct PairedReading {
  std::int64_t step = 0;
  Both<double> values{};
  /// What their difference is a share of: the larger one, or more where they are near 0.
  double scale = 0;

  /// 0 if neither is finite, and infinite if only one is.
  double error() const;
};
using PairedCurve = std::vector<PairedReading>;

/// The steps that both have.
PairedCurve pair_readings(const std::vector<Reading>& first, const std::vector<Reading>& second);

/// The first loss whose error is beyond the bounds, and far beyond all the errors before it.
std::optional<Difference> first_jump(const PairedCurve& losses, const thresholds::RoundingBounds& bounds,
                                     bool is_printed);

struct LossGap {
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  Both<double> means{};
};

/// Nothing if the means of these readings differ by little, or by no more than their noise.
std::optional<LossGap> gap_in(std::span<const PairedReading> losses);
std::optional<LossGap> first_gap(const PairedCurve& losses);
std::optional<LossGap> final_gap(const PairedCurve& losses);

/// How alike the first losses' ups and downs are, which come from the batches. Nothing if there are too few
/// losses, or they are too smooth.
std::optional<double> batch_correlation(const PairedCurve& losses);

/// The second run's gradient norm is a constant multiple of the first's.
struct GradientScale {
  double ratio = 1;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  bool also_in_loss = false;
};

std::optional<GradientScale> find_gradient_scale(const PairedCurve& norms, const PairedCurve& losses);

}  // namespace ampscope
