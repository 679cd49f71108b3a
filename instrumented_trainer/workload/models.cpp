#include <ATen/ops/batch_norm.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "instrumented_trainer/workload/corpus.hpp"
#include "instrumented_trainer/workload/workload.hpp"

namespace ampscope::trainer {
namespace {

using at::Tensor;
using Function = std::function<Tensor(const Tensor&)>;

constexpr std::int64_t kByteValues = 256;

/// Makes the parts of a model, and lists their parameters and buffers in it.
class Builder {
 public:
  Builder(Model& model, at::Device device, at::ScalarType type)
      : model_(model), device_(device), type_(type) {}

  Tensor parameter(const std::string& name, const Tensor& initial, std::optional<at::ScalarType> type = {}) {
    model_.parameters.push_back({name, initial.to(device_, type.value_or(type_)).requires_grad_()});
    return model_.parameters.back().tensor;
  }

  Function embedding(const std::string& name, std::int64_t width) {
    const Tensor weight = parameter(name + ".weight", at::randn({kByteValues, width}));
    return [=](const Tensor& bytes) { return at::embedding(weight, bytes); };
  }

  Function linear(const std::string& name, std::int64_t in, std::int64_t out) {
    const double bound = 1 / std::sqrt(static_cast<double>(in));
    const Tensor weight = parameter(name + ".weight", at::empty({out, in}).uniform_(-bound, bound));
    const Tensor bias = parameter(name + ".bias", at::zeros({out}));
    return [=](const Tensor& x) { return at::linear(x, weight, bias); };
  }

  Function layer_norm(const std::string& name, std::int64_t width) {
    const Tensor weight = parameter(name + ".weight", at::ones({width}));
    const Tensor bias = parameter(name + ".bias", at::zeros({width}));
    return [=](const Tensor& x) { return at::layer_norm(x, {width}, weight, bias); };
  }

  Function batch_norm(const std::string& name, std::int64_t width, at::ScalarType type) {
    const Tensor weight = parameter(name + ".weight", at::ones({width}), type);
    const Tensor bias = parameter(name + ".bias", at::zeros({width}), type);
    const Tensor mean = at::zeros({width}, weight.options());
    const Tensor variance = at::ones({width}, weight.options());
    model_.buffers.push_back({name + ".running_mean", mean});
    model_.buffers.push_back({name + ".running_var", variance});
    return [=](const Tensor& x) {
      return at::batch_norm(x, weight, bias, mean, variance, /*training=*/true, 0.1, 1e-5,
                            /*cudnn_enabled=*/true);
    };
  }

 private:
  Model& model_;
  at::Device device_;
  at::ScalarType type_;
};

/// Predicts the byte that follows a sample, from the embeddings of all its bytes side by side.
void build_mlp(Model& model, Builder& parts, const ModelOptions& options, at::ScalarType batch_norm_type) {
  constexpr std::int64_t embedding_width = 8;
  const Function embed = parts.embedding("embed", embedding_width);
  model.layers.push_back({"embed", [=](const Tensor& bytes) { return embed(bytes).flatten(1); }});
  std::int64_t width = embedding_width * options.context;
  for (int i = 0; i < options.layers; ++i, width = options.hidden) {
    const std::string name = "hidden" + std::to_string(i);
    const Function linear = parts.linear(name, width, options.hidden);
    const Function norm = options.batch_norm
                              ? parts.batch_norm(name + ".norm", options.hidden, batch_norm_type)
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
  const Function embed = parts.embedding("embed", options.hidden);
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

/// The target is the input, one byte later.
class TextDataset final : public Dataset {
 public:
  explicit TextDataset(const Options& options)
      : corpus_(options.data, options.model.context, options.seed), context_(options.model.context) {}

  Batch load(std::int64_t step, std::int64_t first, std::int64_t count) override {
    const Tensor windows = at::empty({count, context_ + 1}, at::kLong);
    auto* next = windows.mutable_data_ptr<std::int64_t>();
    for (std::int64_t sample = first; sample < first + count; ++sample) {
      for (const char byte : corpus_.window(step, sample)) *next++ = static_cast<unsigned char>(byte);
    }
    return {windows.narrow(1, 0, context_).contiguous(), windows.narrow(1, 1, context_).contiguous()};
  }

 private:
  Corpus corpus_;
  std::int64_t context_;
};

}  // namespace

Model make_model(const ModelOptions& options, at::Device device, WeightTypes types) {
  Model model;
  Builder parts(model, device, types.most);
  switch (options.kind) {
    case ModelKind::mlp:
      build_mlp(model, parts, options, types.batch_norm);
      break;
    case ModelKind::transformer:
      build_transformer(model, parts, options);
      break;
  }
  return model;
}

std::unique_ptr<Dataset> make_dataset(const Options& options) {
  return std::make_unique<TextDataset>(options);
}

}  // namespace ampscope::trainer
