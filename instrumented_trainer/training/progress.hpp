#pragma once

#include <ampscope/annotations.hpp>
#include <cmath>
#include <cstdio>
#include <deque>

#include "instrumented_trainer/setup/options.hpp"
#include "instrumented_trainer/training/readback.hpp"

namespace ampscope::trainer {

/// An attempt's loss, its overflow flag and the square of its gradient norm.
struct AttemptValues : Readback {
  using Readback::Readback;
  double loss() const { return (*this)[0]; }
  bool overflowed() const { return (*this)[1] != 0; }
  double gradient_norm() const { return std::sqrt((*this)[2]); }
};

/// Tells the profiler and the terminal how each attempt ended, once its values have arrived.
class Progress {
 public:
  Progress(const Options& options, bool prints, std::function<void(const annotate::Update&)> then)
      : then_(std::move(then)), steps_(options.steps), log_every_(options.log_every), prints_(prints) {}

  void add(const annotate::Update& update, AttemptValues values) {
    waiting_.emplace_back(update, std::move(values));
    while (!waiting_.empty() && waiting_.front().second.arrived()) publish_oldest();
  }

  void flush() {
    while (!waiting_.empty()) publish_oldest();
  }

  void print_summary(double seconds) const {
    if (!prints_) return;
    std::printf("done: %ld steps in %.2f s, %ld skipped, %ld replays\n", steps_, seconds, skipped_, replays_);
  }

 private:
  void publish_oldest() {
    auto [update, values] = std::move(waiting_.front());
    waiting_.pop_front();
    update.loss = values.loss();
    update.gradient_norm = values.gradient_norm();
    if (values.overflowed()) annotate::overflow(update.step, update.attempt);
    annotate::update(update);
    then_(update);
    skipped_ += update.outcome == annotate::Outcome::skipped;
    replays_ += update.outcome == annotate::Outcome::replayed;
    if (prints_ && log_every_ > 0) print(update, values.overflowed());
  }

  void print(const annotate::Update& update, bool overflowed) const {
    if (overflowed) {
      const char* action = update.outcome == annotate::Outcome::replayed ? "replaying"
                           : update.outcome == annotate::Outcome::skipped
                               ? "skipped"
                               : "applied, since the scale is static";
      std::printf("step %ld: overflow at scale %.10g, %s\n", update.step, *update.scale, action);
    } else if (update.step % log_every_ == 0 || update.step == steps_ - 1) {
      std::printf("step %ld: loss %.4f, scale %.10g\n", update.step, *update.loss, *update.scale);
    }
  }

  std::function<void(const annotate::Update&)> then_;
  std::int64_t steps_;
  int log_every_;
  bool prints_;
  std::int64_t skipped_ = 0;
  std::int64_t replays_ = 0;
  std::deque<std::pair<annotate::Update, AttemptValues>> waiting_;
};

}  // namespace ampscope::trainer
