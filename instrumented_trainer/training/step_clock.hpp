// Marks steps and phases, and on a GPU times them with CUDA events that are only ever polled.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <ampscope/annotations.hpp>
#include <cmath>
#include <deque>
#include <utility>
#include <vector>

namespace ampscope::trainer {

class StepClock {
  using PhaseTime = std::optional<std::int64_t> annotate::StepTiming::*;

 public:
  /// A phase may lie inside another, as when an optimizer runs the model again. Its time then counts once,
  /// for the inner one.
  class [[nodiscard]] PhaseScope {
   public:
    PhaseScope(StepClock& clock, annotate::Scope (*begin)(), PhaseTime phase)
        : range_(begin()), clock_(clock), outer_(clock.phase_) {
      clock_.turn_to(phase);
    }
    PhaseScope(const PhaseScope&) = delete;
    PhaseScope& operator=(const PhaseScope&) = delete;
    ~PhaseScope() {
      try {
        clock_.turn_to(outer_);
      } catch (const c10::Error&) {
        // CUDA has failed, and the job's own next call reports that.
        clock_.is_on_ = false;
      }
    }

   private:
    annotate::Scope range_;
    StepClock& clock_;
    PhaseTime outer_;
  };

  explicit StepClock(c10::Device device) : device_(device), is_on_(device.is_cuda()) {}

  PhaseScope data() { return {*this, annotate::data, &annotate::StepTiming::data_ns}; }
  PhaseScope forward() { return {*this, annotate::forward, &annotate::StepTiming::forward_ns}; }
  PhaseScope backward() { return {*this, annotate::backward, &annotate::StepTiming::backward_ns}; }
  PhaseScope optimizer() { return {*this, annotate::optimizer, &annotate::StepTiming::optimizer_ns}; }

  void step_begins() {
    if (edges_.empty()) turn_to(nullptr);
  }

  void step_ends(std::int64_t step) {
    if (!is_on_) return;
    turn_to(nullptr);
    ended_.push_back({step, std::exchange(new_edges_, 0)});
    publish();
  }

  /// Sends the steps that the device has finished.
  void publish() {
    // Events of one stream complete in order, so a step's last speaks for all.
    while (is_on_ && !ended_.empty() && edges_[ended_.front().edges].event.query()) {
      const auto [step, edges] = ended_.front();
      ended_.pop_front();
      annotate::StepTiming times{.step = step, .duration_ns = time_between(0, edges)};
      for (std::size_t edge = 0; edge < edges; ++edge) {
        if (const PhaseTime phase = edges_[0].phase)
          times.*phase = (times.*phase).value_or(0) + time_between(0, 1);
        spare_.push_back(std::move(edges_.front().event));
        edges_.pop_front();
      }
      annotate::timing(times);
    }
  }

 private:
  struct Edge {
    c10::Event event;
    PhaseTime phase;  ///< That begins here, or null.
  };
  struct EndedStep {
    std::int64_t number;
    std::size_t edges;  ///< After the one that it begins with.
  };

  void turn_to(PhaseTime phase) {
    phase_ = phase;
    if (!is_on_) return;
    if (spare_.empty()) spare_.emplace_back(device_.type(), c10::EventFlag::BACKEND_DEFAULT);
    if (!edges_.empty()) ++new_edges_;
    edges_.push_back({std::move(spare_.back()), phase});
    spare_.pop_back();
    edges_.back().event.record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
  }

  std::int64_t time_between(std::size_t from, std::size_t to) const {
    return std::llround(1e6 * edges_[from].event.elapsedTime(edges_[to].event));
  }

  c10::Device device_;
  bool is_on_;
  PhaseTime phase_ = nullptr;
  std::deque<Edge> edges_;
  std::size_t new_edges_ = 0;
  std::deque<EndedStep> ended_;
  std::vector<c10::Event> spare_;
};

}  // namespace ampscope::trainer
