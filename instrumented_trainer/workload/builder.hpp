#pragma once

#include <ATen/ops/batch_norm.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "instrumented_trainer/workload/recomputation.hpp"
#include "instrumented_trainer/workload/workload.hpp"

namespace ampscope::trainer {

using Function = std::function<at::Tensor(const at::Tensor&)>;

/// A square convolution, from `in` channels to `out`.
struct Filter {
  int in = 0;
  int out = 0;
  int kernel = 1;
  int stride = 1;
};

/// Makes the parts of a model, and lists their parameters and buffers in it.
class Builder {
 public:
  Builder(Model& model, at::Device device, WeightTypes types)
      : model_(model), device_(device), types_(types) {}

  at::ScalarType type() const { return types_.most; }

  at::Tensor parameter(const std::string& name, const at::Tensor& initial,
                       std::optional<at::ScalarType> own_type = {}) {
    model_.parameters.push_back({name, initial.to(device_, own_type.value_or(type())).requires_grad_()});
    return model_.parameters.back().tensor;
  }

  Function embedding(const std::string& name, std::int64_t rows, std::int64_t width) {
    const at::Tensor weight = parameter(name + ".weight", at::randn({rows, width}));
    return [=](const at::Tensor& indices) { return at::embedding(weight, indices); };
  }

  Function linear(const std::string& name, std::int64_t in, std::int64_t out) {
    const double bound = 1 / std::sqrt(static_cast<double>(in));
    const at::Tensor weight = parameter(name + ".weight", at::empty({out, in}).uniform_(-bound, bound));
    const at::Tensor bias = parameter(name + ".bias", at::zeros({out}));
    return [=](const at::Tensor& x) { return at::linear(x, weight, bias); };
  }

  /// Padded, and with no bias, since a BatchNorm follows.
  Function convolution(const std::string& name, Filter filter) {
    const at::Tensor weight = filter_weight(name, filter, /*fan=*/filter.out);
    return [=](const at::Tensor& x) { return at::conv2d(x, weight, {}, filter.stride, filter.kernel / 2); };
  }

  /// With a bias, and not padded.
  Function plain_convolution(const std::string& name, Filter filter) {
    const at::Tensor weight = filter_weight(name, filter, /*fan=*/filter.in);
    const at::Tensor bias = parameter(name + ".bias", at::zeros({filter.out}));
    return [=](const at::Tensor& x) { return at::conv2d(x, weight, bias, filter.stride); };
  }

  Function layer_norm(const std::string& name, std::int64_t width) {
    const at::Tensor weight = parameter(name + ".weight", at::ones({width}));
    const at::Tensor bias = parameter(name + ".bias", at::zeros({width}));
    return [=](const at::Tensor& x) { return at::layer_norm(x, {width}, weight, bias); };
  }

  Function batch_norm(const std::string& name, std::int64_t width) {
    const at::Tensor weight = parameter(name + ".weight", at::ones({width}), types_.batch_norm);
    const at::Tensor bias = parameter(name + ".bias", at::zeros({width}), types_.batch_norm);
    const at::Tensor mean = at::zeros({width}, weight.options());
    const at::Tensor variance = at::ones({width}, weight.options());
    model_.buffers.push_back({name + ".running_mean", mean});
    model_.buffers.push_back({name + ".running_var", variance});
    return [=](const at::Tensor& x) {
      const bool counts = !Recomputation::active();
      return at::batch_norm(x, weight, bias, counts ? mean : at::Tensor(), counts ? variance : at::Tensor(),
                            /*training=*/true, 0.1, 1e-5, /*cudnn_enabled=*/true);
    };
  }

 private:
  /// He's initialisation, which keeps the variance over `fan` channels.
  at::Tensor filter_weight(const std::string& name, Filter filter, int fan) {
    const double deviation = std::sqrt(2.0 / fan) / filter.kernel;
    return parameter(name + ".weight",
                     at::randn({filter.out, filter.in, filter.kernel, filter.kernel}).mul_(deviation));
  }

  Model& model_;
  at::Device device_;
  WeightTypes types_;
};

}  // namespace ampscope::trainer
