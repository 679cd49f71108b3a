#pragma once

#include <ATen/ops/from_blob.h>

#include <ampscope/annotations.hpp>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "instrumented_trainer/reduction/bucket.hpp"
#include "instrumented_trainer/reduction/reduction.hpp"

namespace ampscope::trainer {

/// Horovod's tensor fusion. On each cycle a background thread agrees with the other ranks on which gradients
/// all of them have, and reduces those in messages up to the threshold. It rests between backward passes.
class HorovodReduction final : public GradientReduction {
 public:
  HorovodReduction(ReductionOptions options, const std::vector<NamedTensor>& parameters, Cluster& cluster)
      : GradientReduction(parameters),
        options_(std::move(options)),
        stream_(cluster.device()),
        negotiation_(cluster.make_host_group("negotiation")),
        fusion_(cluster.make_group("fusion")),
        ready_(parameters.size()),
        thread_([this](const std::stop_token& stop) { serve(stop); }) {}

 private:
  using Flags = std::vector<std::uint8_t>;

  void gradient_ready(std::size_t parameter) override {
    const std::lock_guard lock(mutex_);
    ready_[parameter] = 1;
    ++arrived_;
    if (!std::exchange(busy_, true)) changed_.notify_all();
  }

  void after_backward() override {
    std::unique_lock lock(mutex_);
    TORCH_CHECK(std::exchange(arrived_, 0) == parameters_.size(), "a parameter got no gradient");
    const annotate::Span blocked = annotate::blocked();
    changed_.wait(lock, [this] { return !busy_; });
    stream_.join();
  }

  void serve(const std::stop_token& stop) {
    // A new thread starts on GPU 0, and would open a context there.
    const at::Device device = parameters_.front().device();
    if (device.is_cuda()) c10::impl::VirtualGuardImpl(at::kCUDA).setDevice(device);
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return busy_; })) {
      lock.unlock();
      reduce_one_pass();
      lock.lock();
      busy_ = false;
      changed_.notify_all();
    }
  }

  /// Only what was agreed ends the loop, so every rank runs the same number of cycles.
  void reduce_one_pass() {
    const std::chrono::duration<double, std::milli> cycle(options_.cycle_ms);
    int messages = 0;
    auto began = std::chrono::steady_clock::now();
    for (std::size_t reduced = 0; reduced < parameters_.size();) {
      std::this_thread::sleep_until(began + cycle);
      began = std::chrono::steady_clock::now();
      const Indices agreed = negotiate();
      if (agreed.empty()) continue;
      reduced += agreed.size();
      // Backward runs on the default stream, which is this thread's too.
      stream_.follow_current();
      const auto on_stream = stream_.enter();
      for (const Indices& members : fuse(agreed)) {
        Bucket(parameters_, members, options_, *fusion_, messages++).finish(Waiter::background);
      }
    }
  }

  /// Takes the gradients that are ready on every rank, last parameter first.
  Indices negotiate() {
    std::unique_lock lock(mutex_);
    Flags everywhere = ready_;
    lock.unlock();
    const at::Tensor flags = at::from_blob(everywhere.data(), {std::ssize(everywhere)}, at::kByte);
    negotiation_->allreduce(flags, Combine::min, std::nullopt)(Waiter::background);
    lock.lock();
    Indices agreed;
    for (std::size_t index = everywhere.size(); index-- > 0;) {
      if (everywhere[index] == 0) continue;
      agreed.push_back(index);
      ready_[index] = 0;
    }
    return agreed;
  }

  /// A gradient larger than the threshold travels alone.
  std::vector<Indices> fuse(const Indices& agreed) const {
    std::vector<Indices> messages;
    for (const Indices& same_type : split_by_dtype(parameters_, agreed)) {
      std::int64_t room = 0;
      for (const std::size_t index : same_type) {
        const std::int64_t bytes = wire_bytes(parameters_[index], options_);
        if (bytes > room) {
          messages.emplace_back();
          room = options_.fusion_bytes;
        }
        messages.back().push_back(index);
        room -= bytes;
      }
    }
    return messages;
  }

  ReductionOptions options_;
  SideStream stream_;
  std::unique_ptr<Group> negotiation_;
  std::unique_ptr<Group> fusion_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Flags ready_;
  std::size_t arrived_ = 0;
  bool busy_ = false;
  std::jthread thread_;  ///< Last, so that it starts after the rest and stops before it.
};

}  // namespace ampscope::trainer
