#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "instrumented_trainer/workload/builder.hpp"
#include "instrumented_trainer/workload/vision_models.hpp"

namespace ampscope::trainer {
namespace {

using at::Tensor;

constexpr std::int64_t kByteValues = 256;

/// Predicts the byte that follows a sample, from the embeddings of all its bytes side by side.
void build_mlp(Model& model, Builder& parts, const ModelOptions& options) {
  constexpr std::int64_t embedding_width = 8;
  const Function embed = parts.embedding("embed", kByteValues, embedding_width);
  model.layers.push_back({"embed", [=](const Tensor& bytes) { return embed(bytes).flatten(1); }});
  std::int64_t width = embedding_width * options.context;
  for (int i = 0; i < options.layers; ++i, width = options.hidden) {
    const std::string name = "hidden" + std::to_string(i);
    const Function linear = parts.linear(name, width, options.hidden);
    const Function norm = options.batch_norm ? parts.batch_norm(name + ".norm", options.hidden)
                                             : [](const Tensor& x) { return x; };
    model.layers.push_back(
        {name, [=](const Tensor& x) { return at::dropout(norm(linear(x)).relu(), options.dropout, true); }});
  }
  model.layers.push_back({"head", parts.linear("head", width, kByteValues)});
  model.loss = [](const Tensor& logits, const Tensor& next) {
    return at::cross_entropy_loss(logits.to(at::kFloat), next.select(1, -1));
  };
}

Function transformer_block(Builder& parts, const std::string& name, const ModelOptions& options) {
  const std::int64_t width = options.hidden;
  const Function norm1 = parts.layer_norm(name + ".norm1", width);
  const Function qkv = parts.linear(name + ".qkv", width, 3 * width);
  const Function project = parts.linear(name + ".project", width, width);
  const Function norm2 = parts.layer_norm(name + ".norm2", width);
  const Function expand = parts.linear(name + ".expand", width, 4 * width);
  const Function contract = parts.linear(name + ".contract", 4 * width, width);
  return [=](const Tensor& input) {
    // Three of [sample, head, position, feature].
    const auto heads =
        qkv(norm1(input)).unflatten(2, {3, options.heads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const Tensor attended =
        at::scaled_dot_product_attention(heads[0], heads[1], heads[2], {}, 0, /*is_causal=*/true);
    const Tensor x =
        input.add(at::dropout(project(attended.transpose(1, 2).flatten(2)), options.dropout, true));
    return x.add(at::dropout(contract(at::gelu(expand(norm2(x)))), options.dropout, true));
  };
}

/// Predicts the next byte at every position.
void build_transformer(Model& model, Builder& parts, const ModelOptions& options) {
  const Function embed = parts.embedding("embed", kByteValues, options.hidden);
  const Tensor position =
      parts.parameter("embed.position", at::randn({options.context, options.hidden}).mul(0.1));
  model.layers.push_back({"embed", [=](const Tensor& bytes) { return embed(bytes).add(position); }});
  for (int i = 0; i < options.layers; ++i) {
    const std::string name = "block" + std::to_string(i);
    model.layers.push_back({name, transformer_block(parts, name, options)});
  }
  model.layers.push_back({"norm", parts.layer_norm("norm", options.hidden)});
  model.layers.push_back({"head", parts.linear("head", options.hidden, kByteValues)});
  model.loss = [](const Tensor& logits, const Tensor& next) {
    return at::cross_entropy_loss(logits.to(at::kFloat).flatten(0, 1), next.flatten());
  };
}

}  // namespace

Model make_model(const ModelOptions& options, at::Device device, WeightTypes types) {
  Model model;
  Builder parts(model, device, types);
  switch (options.kind) {
    case ModelKind::mlp:
      build_mlp(model, parts, options);
      break;
    case ModelKind::transformer:
      build_transformer(model, parts, options);
      break;
    case ModelKind::resnet18:
    case ModelKind::resnet50:
      build_resnet(model, parts, options);
      break;
    case ModelKind::densenet:
      build_densenet(model, parts, options);
      break;
    case ModelKind::mnist:
      build_mnist(model, parts, options);
      break;
  }
  return model;
}

}  // namespace ampscope::trainer
