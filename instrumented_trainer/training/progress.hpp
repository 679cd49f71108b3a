#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <ampscope/annotations.hpp>
#include <cstdio>
#include <deque>

#include "instrumented_trainer/setup/options.hpp"

namespace ampscope::trainer {

/// An attempt's loss and overflow flag, on their way from the device.
class Readback {
 public:
  explicit Readback(const at::Tensor& loss_and_flag)
      : values_(loss_and_flag.to(at::kCPU, at::kFloat, /*non_blocking=*/true)) {
    if (!loss_and_flag.is_cuda()) return;
    copied_.emplace(at::kCUDA).record(
        c10::impl::VirtualGuardImpl(at::kCUDA).getStream(loss_and_flag.device()));
  }

  bool arrived() const { return !copied_ || copied_->query(); }
  /// These wait if need be.
  double loss() const { return value(0); }
  bool overflowed() const { return value(1) != 0; }

 private:
  double value(int index) const {
    if (!arrived()) copied_->synchronize();
    return values_.const_data_ptr<float>()[index];
  }

  at::Tensor values_;
  std::optional<c10::Event> copied_;
};

/// Tells the profiler and the terminal how each attempt ended, once its values have arrived.
class Progress {
 public:
  Progress(const Options& options, bool prints)
      : steps_(options.steps), log_every_(options.log_every), prints_(prints) {}

  void add(const annotate::Update& update, Readback values) {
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
    if (values.overflowed()) annotate::overflow(update.step, update.attempt);
    annotate::update(update);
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

  std::int64_t steps_;
  int log_every_;
  bool prints_;
  std::int64_t skipped_ = 0;
  std::int64_t replays_ = 0;
  std::deque<std::pair<annotate::Update, Readback>> waiting_;
};

}  // namespace ampscope::trainer
