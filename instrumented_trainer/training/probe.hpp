#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <ampscope/annotations.hpp>
#include <cmath>

#include "instrumented_trainer/workload/workload.hpp"

namespace ampscope::trainer {

/// Takes the largest magnitude of each layer's output and gradients, in the order in which they are made.
/// It sees this rank's own gradients, before any allreduce.
class Probe {
 public:
  explicit Probe(const Model& model) : model_(model) {
    for (const NamedTensor& parameter : model.parameters) {
      const std::size_t layer = model.owner_of(parameter);
      hooks_.push_back(parameter.tensor.register_hook(
          [this, layer](const at::Tensor& gradient) { read(layer, /*backward=*/true, gradient); }));
    }
  }
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe() { detach(); }

  /// Stops watching the parameters.
  void detach() {
    for (std::size_t index = 0; index < hooks_.size(); ++index)
      model_.parameters[index].tensor.remove_hook(hooks_[index]);
    hooks_.clear();
  }

  void begin_micro_batch(int index) { micro_batch_ = index; }

  /// What the previous stage of a pipeline sent, and the gradient that goes back to it.
  void watch_received(const at::Tensor& input) {
    read(kOtherStage, /*backward=*/false, input);
    input.register_hook([this](const at::Tensor& gradient) { read(0, /*backward=*/true, gradient); });
  }

  void watch_output(std::size_t layer, const at::Tensor& output) {
    read(layer, /*backward=*/false, output);
    if (!output.requires_grad()) return;
    output.register_hook([this, layer](const at::Tensor& gradient) {
      // The next layer, the loss or the next stage made this gradient.
      const bool received = layer + 1 == model_.layers.size() && !model_.loss;
      read(received ? kOtherStage : layer + 1, /*backward=*/true, gradient);
      const at::Tensor size = gradient.abs();
      counts_.push_back({layer, size.numel(), size.eq(0).sum(), size.lt(kFp16SmallestNormal).sum()});
    });
  }

  void watch_loss(const at::Tensor& loss) { read(model_.layers.size(), /*backward=*/false, loss); }

  bool all_finite() const { return first_non_finite() == readings_.end(); }

  void report_origin(std::int64_t step, int attempt, std::optional<bool> curable) const {
    const auto first = first_non_finite();
    if (first == readings_.end() || first->layer == kOtherStage) return;
    const annotate::Origin origin{.step = step,
                                  .attempt = attempt,
                                  .module = name_of(first->layer),
                                  .backward = first->backward,
                                  .nan = std::isnan(first->value()),
                                  .dtype = first->dtype(),
                                  .micro_batch = first->micro_batch,
                                  .position = first - readings_.begin(),
                                  .curable = curable};
    annotate::origin(origin);
    constexpr int kNeighbours = 3;
    auto each = std::make_reverse_iterator(first);
    const auto in_pass = [&] { return each != readings_.rend() && each->backward == first->backward; };
    for (int distance = 1; distance <= kNeighbours && in_pass(); ++distance) {
      const std::size_t layer = each->layer;
      double largest = 0;
      for (; in_pass() && each->layer == layer; ++each) largest = std::max(largest, each->value());
      annotate::magnitude(origin, distance, name_of(layer), largest);
    }
  }

  void report_layers(std::int64_t step) const {
    for (std::size_t layer = 0; layer < model_.layers.size(); ++layer) {
      annotate::LayerSample sample{.step = step, .module = name_of(layer)};
      for (const Reading& reading : readings_) {
        std::optional<double>& largest = reading.backward ? sample.gradient : sample.activation;
        if (reading.layer == layer) largest = std::max(largest.value_or(0), reading.value());
      }
      for (const Counts& counts : counts_) {
        if (counts.layer != layer) continue;
        sample.elements += counts.elements;
        sample.zeros += counts.zeros.item<std::int64_t>();
        sample.subnormal += counts.tiny.sub(counts.zeros).item<std::int64_t>();
      }
      annotate::layer(sample);
    }
  }

 private:
  static constexpr double kFp16SmallestNormal = 0x1p-14;
  static constexpr std::size_t kOtherStage = SIZE_MAX;

  struct Reading {
    std::size_t layer;  ///< One past the last is the loss.
    bool backward;
    int micro_batch;
    at::Tensor largest;  ///< NaN if any element is.

    double value() const { return largest.item<double>(); }
    std::string_view dtype() const {
      return largest.scalar_type() == at::kHalf       ? "fp16"
             : largest.scalar_type() == at::kBFloat16 ? "bf16"
                                                      : "fp32";
    }
  };

  struct Counts {
    std::size_t layer;
    std::int64_t elements;
    at::Tensor zeros;
    at::Tensor tiny;  ///< Zeros included.
  };

  void read(std::size_t layer, bool backward, const at::Tensor& tensor) {
    readings_.push_back({layer, backward, micro_batch_, tensor.detach().abs().max()});
  }

  std::vector<Reading>::const_iterator first_non_finite() const {
    return std::ranges::find_if(readings_, [](const Reading& each) { return !std::isfinite(each.value()); });
  }

  std::string_view name_of(std::size_t layer) const {
    if (layer == kOtherStage) return "(other stage)";
    return layer < model_.layers.size() ? std::string_view(model_.layers[layer].name) : "(loss)";
  }

  const Model& model_;
  std::vector<unsigned> hooks_;
  std::vector<Reading> readings_;
  std::vector<Counts> counts_;
  int micro_batch_ = 0;
};

}  // namespace ampscope::trainer
