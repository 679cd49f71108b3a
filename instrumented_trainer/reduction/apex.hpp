#pragma once

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <deque>
#include <map>

#include "instrumented_trainer/reduction/bucket.hpp"
#include "instrumented_trainer/reduction/reduction.hpp"
#include "instrumented_trainer/setup/text.hpp"
#include "instrumented_trainer/setup/usage_error.hpp"

namespace ampscope::trainer {

/// The strategy of Apex's DistributedDataParallel. The first step learns the order of the gradients and does
/// not overlap. From then on buckets launch in order, bucket i on stream and group i mod n.
class ApexReduction final : public GradientReduction {
 public:
  ApexReduction(ReductionOptions options, const std::vector<NamedTensor>& parameters, Cluster& cluster)
      : GradientReduction(parameters), options_(std::move(options)), world_(cluster.world()) {
    std::vector<std::string> names;
    names.reserve(parameters.size());
    for (const NamedTensor& parameter : parameters) names.push_back(parameter.name);
    for (const std::string& name : options_.trigger_params) {
      const auto found = std::ranges::find(names, name);
      refuse_if(found == names.end(),
                "--trigger-params: there is no parameter '" + name + "'; the model has " + join(names, ' '));
      triggers_.push_back(found - names.begin());
    }
    for (int i = 0; i < options_.streams; ++i) {
      lanes_.push_back({SideStream(cluster.device()), cluster.make_group("stream" + std::to_string(i))});
    }
  }

  void begin_step() override { settled_ = !layout_.empty(); }

 private:
  struct Lane {
    SideStream stream;
    std::unique_ptr<Group> group;
  };

  void before_backward() override {
    arrivals_.clear();
    ready_.assign(parameters_.size(), false);
  }

  void gradient_ready(std::size_t parameter) override {
    arrivals_.push_back(static_cast<std::int64_t>(parameter));
    ready_[parameter] = true;
    if (settled_) launch_full_buckets();
  }

  void after_backward() override {
    TORCH_CHECK(arrivals_.size() == parameters_.size(), "a parameter got no gradient");
    if (layout_.empty()) lay_out_buckets();
    launch_full_buckets();
    for (std::size_t i = 0; i < launched_.size(); ++i) {
      const auto on_stream = lanes_[i % lanes_.size()].stream.enter();
      launched_[i].finish(Waiter::training);
    }
    for (const Lane& lane : lanes_) lane.stream.join();
    launched_.clear();
  }

  void launch_full_buckets() {
    for (std::size_t i = launched_.size(); i < layout_.size(); ++i) {
      if (!std::ranges::all_of(layout_[i], [this](std::size_t member) { return bool(ready_[member]); }))
        return;
      const Lane& lane = lanes_[i % lanes_.size()];
      lane.stream.follow_current();
      const auto on_stream = lane.stream.enter();
      Bucket& bucket =
          launched_.emplace_back(parameters_, layout_[i], options_, *lane.group, static_cast<int>(i));
      // Queued now, the copy back overlaps the rest of backward too.
      if (lane.group->stream_ordered()) bucket.finish(Waiter::training);
    }
  }

  /// Rank 0's order of arrival decides for all.
  void lay_out_buckets() {
    const at::Tensor order = at::from_blob(arrivals_.data(), {std::ssize(arrivals_)}, at::kLong);
    const at::Tensor on_device = order.to(parameters_.front().device());
    world_.broadcast({on_device});
    order.copy_(on_device);

    struct OpenBucket {
      Indices members;
      std::int64_t elements = 0;
    };
    std::map<at::ScalarType, OpenBucket> open;
    for (const std::size_t index : arrivals_) {
      OpenBucket& bucket = open[parameters_[index].scalar_type()];
      bucket.members.push_back(index);
      bucket.elements += parameters_[index].numel();
      const bool closes = triggers_.empty() ? bucket.elements >= options_.message_elements
                                            : std::ranges::count(triggers_, index) > 0;
      if (closes) layout_.push_back(std::exchange(bucket, {}).members);
    }
    for (const auto& [type, bucket] : open) {
      if (!bucket.members.empty()) layout_.push_back(bucket.members);
    }
  }

  ReductionOptions options_;
  Group& world_;
  Indices triggers_;
  std::vector<Lane> lanes_;
  std::vector<Indices> layout_;
  bool settled_ = false;
  std::vector<std::int64_t> arrivals_;
  std::vector<bool> ready_;
  std::deque<Bucket> launched_;
};

}  // namespace ampscope::trainer
