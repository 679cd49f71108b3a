#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include "instrumented_trainer/reduction/apex.hpp"
#include "instrumented_trainer/reduction/horovod.hpp"

namespace ampscope::trainer {
namespace {

class ReadyHook final : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit ReadyHook(std::function<void()> call) : call_(std::move(call)) {}
  void operator()(const at::Tensor& /*parameter*/) override { call_(); }

 private:
  std::function<void()> call_;
};

/// One reduction for each dtype, after backward.
class DelayedReduction final : public GradientReduction {
 public:
  DelayedReduction(ReductionOptions options, const std::vector<NamedTensor>& parameters, Group& group)
      : GradientReduction(parameters), options_(std::move(options)), group_(group) {}

 private:
  void after_backward() override {
    std::deque<Bucket> buckets;
    for (const Indices& members : split_by_dtype(parameters_)) {
      buckets.emplace_back(parameters_, members, options_, group_, static_cast<int>(buckets.size()));
    }
    for (Bucket& bucket : buckets) bucket.finish(Waiter::training);
  }

  ReductionOptions options_;
  Group& group_;
};

/// Parameters are views of one buffer for each dtype, and their gradients of another. Autograd adds into
/// those views, so nothing is copied, and the optimizer sees a single tensor.
class FlatReduction final : public GradientReduction {
 public:
  FlatReduction(ReductionOptions options, const std::vector<NamedTensor>& parameters, Group& group)
      : GradientReduction(parameters), options_(std::move(options)), group_(group) {
    const c10::NoGradGuard no_grad;
    for (auto& same_type : group_by_dtype(parameters_, std::identity())) {
      std::int64_t length = 0;
      for (const at::Tensor& parameter : same_type) length += padded(parameter.numel());
      at::Tensor& buffer = buffers_.emplace_back(at::zeros({length}, same_type.front().options()));
      buffer.mutable_grad() = at::zeros({length}, buffer.options());

      std::int64_t offset = 0;
      for (at::Tensor& parameter : same_type) {
        const auto part_of = [&](const at::Tensor& whole) {
          return whole.narrow(0, offset, parameter.numel()).view(parameter.sizes());
        };
        parameter.set_data(part_of(buffer).copy_(parameter));
        parameter.mutable_grad() = part_of(buffer.grad());
        offset += padded(parameter.numel());
      }
    }
  }

  std::vector<at::Tensor> weights() const override { return buffers_; }

  void clear_gradients() override {
    for (const at::Tensor& buffer : buffers_) buffer.grad().zero_();
  }

 private:
  /// The fastest matrix kernels need aligned operands.
  static std::int64_t padded(std::int64_t elements) { return (elements + 31) / 32 * 32; }

  void after_backward() override {
    std::deque<Transfer> transfers;
    for (const at::Tensor& buffer : buffers_) {
      transfers.emplace_back(buffer.grad(), options_, group_, static_cast<int>(transfers.size()));
    }
    for (Transfer& transfer : transfers) transfer.finish(Waiter::training);
  }

  ReductionOptions options_;
  Group& group_;
  std::vector<at::Tensor> buffers_;
};

}  // namespace

GradientReduction::GradientReduction(const std::vector<NamedTensor>& parameters)
    : parameters_(tensors_of(parameters)) {
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    auto hook = std::make_unique<ReadyHook>([this, index] {
      if (!reducing_) return;
      if (observer_) observer_(index);
      gradient_ready(index);
    });
    torch::autograd::impl::set_post_acc_grad_hooks(parameters_[index], std::move(hook));
  }
}

GradientReduction::~GradientReduction() {
  for (const at::Tensor& parameter : parameters_) {
    torch::autograd::impl::set_post_acc_grad_hooks(parameter, nullptr);
  }
}

void GradientReduction::clear_gradients() {
  for (const at::Tensor& parameter : parameters_) parameter.mutable_grad().reset();
}

void GradientReduction::reduce_during(const std::function<void()>& backward, Observer observer) {
  observer_ = std::move(observer);
  before_backward();
  reducing_ = true;
  backward();
  reducing_ = false;
  after_backward();
}

std::unique_ptr<GradientReduction> make_reduction(const ReductionOptions& options,
                                                  const std::vector<NamedTensor>& parameters,
                                                  Cluster& cluster) {
  switch (options.strategy) {
    case Strategy::apex:
      return std::make_unique<ApexReduction>(options, parameters, cluster);
    case Strategy::delay:
      return std::make_unique<DelayedReduction>(options, parameters, cluster.world());
    case Strategy::flat:
      return std::make_unique<FlatReduction>(options, parameters, cluster.world());
    case Strategy::horovod:
      return std::make_unique<HorovodReduction>(options, parameters, cluster);
    case Strategy::ddp:
      break;
  }
  return make_ddp_reduction(options, parameters, cluster.world());
}

}  // namespace ampscope::trainer
