// Models and their data.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "instrumented_trainer/setup/options.hpp"

namespace ampscope::trainer {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

inline std::vector<at::Tensor> tensors_of(const std::vector<NamedTensor>& named) {
  std::vector<at::Tensor> tensors;
  tensors.reserve(named.size());
  for (const NamedTensor& each : named) tensors.push_back(each.tensor);
  return tensors;
}

struct Layer {
  std::string name;  ///< The names of its parameters and buffers begin with this and a dot.
  std::function<at::Tensor(const at::Tensor&)> forward;
};

/// A chain of layers, so that it can be inspected or cut between any two.
struct Model {
  std::vector<Layer> layers;
  std::vector<NamedTensor> parameters;  ///< Each gets a gradient in every backward pass.
  std::vector<NamedTensor> buffers;     ///< What a forward pass changes, and a replay restores.
  /// The mean over samples, in fp32.
  std::function<at::Tensor(const at::Tensor& output, const at::Tensor& target)> loss;
};

struct WeightTypes {
  at::ScalarType most;
  at::ScalarType batch_norm;
};

/// Initial weights come from the CPU's generator, and are the same on any device.
Model make_model(const ModelOptions& options, at::Device device, WeightTypes types);

struct Batch {
  at::Tensor input;
  at::Tensor target;
};

class Dataset {
 public:
  virtual ~Dataset() = default;

  /// Samples `first` to `first + count` of a step's global batch, on the CPU. A sample depends only on the
  /// seed, the step and its index, so any number of ranks and micro-batches share out the same batch.
  virtual Batch load(std::int64_t step, std::int64_t first, std::int64_t count) = 0;
};

std::unique_ptr<Dataset> make_dataset(const Options& options);

}  // namespace ampscope::trainer
