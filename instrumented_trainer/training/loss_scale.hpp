#pragma once

#include <algorithm>

#include "instrumented_trainer/setup/options.hpp"

namespace ampscope::trainer {

/// The loss scale's policy. Every rank sees the same reduced gradients, so every rank decides the same.
class LossScale {
 public:
  explicit LossScale(const ScaleOptions& options) : options_(options), value_(options.initial) {}

  double value() const { return value_; }

  /// Whether an overflow in this attempt is worth a replay. At the floor it would only happen again.
  bool may_replay(int attempt) const {
    return options_.on_overflow == OnOverflow::replay && attempt < options_.max_replays &&
           value_ > options_.min;
  }

  /// The limits stop the scale from moving; a first scale beyond them stays as it was given.
  void update(bool overflowed) {
    if (!options_.dynamic) return;
    if (overflowed) {
      value_ = std::min(value_, std::max(value_ / 2, options_.min));
      good_steps_ = 0;
    } else if (options_.growth_interval > 0 && ++good_steps_ == options_.growth_interval) {
      value_ = std::max(value_, std::min(value_ * 2, options_.max));
      good_steps_ = 0;
    }
  }

 private:
  ScaleOptions options_;
  double value_;
  int good_steps_ = 0;
};

}  // namespace ampscope::trainer
