// Image classifiers. The ResNets and the DenseNet have torchvision's shapes and parameter names.
#pragma once

#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/max_pool2d.h>

#include <array>

#include "instrumented_trainer/workload/builder.hpp"
#include "instrumented_trainer/workload/checkpoint.hpp"

namespace ampscope::trainer {

inline at::Tensor classification_loss(const at::Tensor& logits, const at::Tensor& labels) {
  return at::cross_entropy_loss(logits.to(at::kFloat), labels);
}

/// Quarters the image's side, and leaves 64 channels.
inline void add_stem(Model& model, Builder& parts, const std::string& conv_name,
                     const std::string& norm_name) {
  const Function conv = parts.convolution(conv_name, {.in = 3, .out = 64, .kernel = 7, .stride = 2});
  const Function norm = parts.batch_norm(norm_name, 64);
  const at::ScalarType type = parts.type();
  model.layers.push_back({conv_name, [=](const at::Tensor& image) { return conv(image.to(type)); }});
  model.layers.push_back(
      {norm_name, [=](const at::Tensor& x) { return at::max_pool2d(norm(x).relu_(), 3, 2, 1); }});
}

inline void add_classifier(Model& model, Builder& parts, const std::string& name, int in, int classes) {
  const Function linear = parts.linear(name, in, classes);
  model.layers.push_back({name, [=](const at::Tensor& x) { return linear(x.mean({2, 3})); }});
  model.loss = classification_loss;
}

/// Each convolution of `path` has a BatchNorm. The shortcut has both too, if the shape changes.
inline Function residual_block(Builder& parts, const std::string& name, const std::vector<Filter>& path) {
  const auto normalised = [&](const std::string& conv_name, const std::string& norm_name, Filter filter) {
    const Function conv = parts.convolution(name + conv_name, filter);
    const Function norm = parts.batch_norm(name + norm_name, filter.out);
    return [=](const at::Tensor& x) { return norm(conv(x)); };
  };
  std::vector<Function> steps;
  Filter across{.in = path.front().in, .out = path.back().out};
  for (const Filter& filter : path) {
    const std::string number = std::to_string(steps.size() + 1);
    steps.emplace_back(normalised(".conv" + number, ".bn" + number, filter));
    across.stride *= filter.stride;
  }
  Function shortcut = std::identity();
  if (across.stride != 1 || across.in != across.out)
    shortcut = normalised(".downsample.0", ".downsample.1", across);
  return [=](const at::Tensor& input) {
    at::Tensor x = steps.front()(input);
    for (std::size_t i = 1; i < steps.size(); ++i) x = steps[i](x.relu_());
    return x.add_(shortcut(input)).relu_();
  };
}

inline void build_resnet(Model& model, Builder& parts, const ModelOptions& options) {
  const bool bottleneck = options.kind == ModelKind::resnet50;
  const std::array blocks = bottleneck ? std::array{3, 4, 6, 3} : std::array{2, 2, 2, 2};
  add_stem(model, parts, "conv1", "bn1");
  int in = 64;
  for (int group = 0; group < std::ssize(blocks); ++group) {
    const int width = 64 << group;
    for (int block = 0; block < blocks[group]; ++block) {
      const int stride = group > 0 && block == 0 ? 2 : 1;
      const auto path = bottleneck
                            ? std::vector<Filter>{{in, width}, {width, width, 3, stride}, {width, 4 * width}}
                            : std::vector<Filter>{{in, width, 3, stride}, {width, width, 3}};
      const std::string name = "layer" + std::to_string(group + 1) + '.' + std::to_string(block);
      model.layers.push_back({name, residual_block(parts, name, path)});
      in = path.back().out;
    }
  }
  add_classifier(model, parts, "fc", in, options.classes);
}

inline constexpr int kDenseGrowth = 32;

/// Makes new features from all those before it in its block. Their concatenation and its normalised copy
/// grow with the square of a block's depth, so those are what a checkpoint drops.
inline Checkpoint::Body dense_layer(Model& model, Builder& parts, const std::string& name, int in,
                                    const ModelOptions& options) {
  constexpr int kNarrow = 4 * kDenseGrowth;
  const std::ptrdiff_t earlier = std::ssize(model.parameters);
  const Function norm1 = parts.batch_norm(name + ".norm1", in);
  const Function conv1 = parts.convolution(name + ".conv1", {in, kNarrow});
  const Tensors narrowing = tensors_of({model.parameters.begin() + earlier, model.parameters.end()});
  const Function norm2 = parts.batch_norm(name + ".norm2", kNarrow);
  const Function conv2 = parts.convolution(name + ".conv2", {kNarrow, kDenseGrowth, 3});
  const Checkpoint::Body narrow = [=](const Tensors& all) { return conv1(norm1(at::cat(all, 1)).relu_()); };
  return [=](const Tensors& all) {
    const at::Tensor x = options.checkpoints ? Checkpoint::run(narrow, all, narrowing) : narrow(all);
    return at::dropout(conv2(norm2(x).relu_()), options.dropout, true);
  };
}

/// DenseNet-121.
inline void build_densenet(Model& model, Builder& parts, const ModelOptions& options) {
  constexpr std::array kDepths = {6, 12, 24, 16};
  add_stem(model, parts, "features.conv0", "features.norm0");
  int width = 64;
  for (std::size_t block = 1; block <= kDepths.size(); ++block) {
    const std::string name = "features.denseblock" + std::to_string(block);
    std::vector<Checkpoint::Body> layers;
    for (int layer = 1; layer <= kDepths[block - 1]; ++layer, width += kDenseGrowth) {
      layers.push_back(
          dense_layer(model, parts, name + ".denselayer" + std::to_string(layer), width, options));
    }
    model.layers.push_back({name, [=](const at::Tensor& x) {
                              Tensors all{x};
                              for (const auto& layer : layers) all.push_back(layer(all));
                              return at::cat(all, 1);
                            }});
    if (block == kDepths.size()) break;

    const std::string transition = "features.transition" + std::to_string(block);
    const Function norm = parts.batch_norm(transition + ".norm", width);
    const Function conv = parts.convolution(transition + ".conv", {width, width / 2});
    model.layers.push_back(
        {transition, [=](const at::Tensor& x) { return at::avg_pool2d(conv(norm(x).relu_()), 2); }});
    width /= 2;
  }
  const Function norm = parts.batch_norm("features.norm5", width);
  model.layers.push_back({"features.norm5", [=](const at::Tensor& x) { return norm(x).relu_(); }});
  add_classifier(model, parts, "classifier", width, options.classes);
}

/// Two convolutions and two linear layers, for grey images of 28 x 28.
inline void build_mnist(Model& model, Builder& parts, const ModelOptions& options) {
  const Function conv1 = parts.plain_convolution("conv1", {1, 10, 5});
  const Function conv2 = parts.plain_convolution("conv2", {10, 20, 5});
  const Function fc1 = parts.linear("fc1", 20 * 4 * 4, 50);
  const at::ScalarType type = parts.type();
  const auto pool = [](const at::Tensor& x) { return at::max_pool2d(x, 2).relu(); };
  const auto drop = [share = options.dropout](const at::Tensor& x) { return at::dropout(x, share, true); };
  model.layers = {{"conv1", [=](const at::Tensor& image) { return pool(conv1(image.to(type))); }},
                  {"conv2", [=](const at::Tensor& x) { return drop(pool(conv2(x))); }},
                  {"fc1", [=](const at::Tensor& x) { return drop(fc1(x.flatten(1)).relu()); }},
                  {"fc2", parts.linear("fc2", 50, options.classes)}};
  model.loss = classification_loss;
}

}  // namespace ampscope::trainer
