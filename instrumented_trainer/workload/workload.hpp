// Models, and the batches that they take.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "instrumented_trainer/setup/options.hpp"

namespace ampscope::trainer {

using Tensors = std::vector<at::Tensor>;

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
  /// The mean over samples, in fp32. Of a pipeline's stages, only the last has it.
  std::function<at::Tensor(const at::Tensor& output, const at::Tensor& target)> loss;

  /// The index of the layer that a parameter or buffer belongs to, or one past the last.
  std::size_t owner_of(const NamedTensor& tensor) const {
    const auto owns = [&tensor](const Layer& layer) { return tensor.name.starts_with(layer.name + '.'); };
    return std::ranges::find_if(layers, owns) - layers.begin();
  }

  bool has_layer(const std::string& name) const { return std::ranges::count(layers, name, &Layer::name) > 0; }

  std::string layer_names() const {
    std::string names;
    for (const Layer& layer : layers) names += (names.empty() ? "" : " ") + layer.name;
    return names;
  }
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

  /// From pinned memory, the host does not wait.
  Batch to(at::Device device) const {
    return {input.to(device, input.scalar_type(), /*non_blocking=*/true),
            target.to(device, target.scalar_type(), /*non_blocking=*/true)};
  }
};

}  // namespace ampscope::trainer
