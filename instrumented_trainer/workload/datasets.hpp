#pragma once

#include <ATen/ops/empty.h>

#include "instrumented_trainer/workload/corpus.hpp"
#include "instrumented_trainer/workload/draw.hpp"
#include "instrumented_trainer/workload/images.hpp"
#include "instrumented_trainer/workload/workload.hpp"

namespace ampscope::trainer {

class Dataset {
 public:
  virtual ~Dataset() = default;

  /// Samples `first` to `first + count` of a step's global batch, on the CPU. A sample depends only on the
  /// seed, the step and its index, so any number of ranks and micro-batches share out the same batch.
  /// Several threads may call it at once.
  virtual Batch load(std::int64_t step, std::int64_t first, std::int64_t count) const = 0;
};

/// The target is the input, one byte later.
class TextDataset final : public Dataset {
 public:
  explicit TextDataset(const Options& options)
      : corpus_(options.data, options.model.context, options.seed), context_(options.model.context) {}

  Batch load(std::int64_t step, std::int64_t first, std::int64_t count) const override {
    const at::Tensor windows = at::empty({count, context_ + 1}, at::kLong);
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

class ImageDataset final : public Dataset {
 public:
  ImageDataset(const Options& options, bool with_inputs)
      : images_(open_images(options)),
        seed_(options.seed),
        channels_(with_inputs ? options.model.channels() : 0),
        side_(options.model.image_size) {}

  Batch load(std::int64_t step, std::int64_t first, std::int64_t count) const override {
    Batch batch{at::empty({count, channels_, side_, side_}, at::kFloat), at::empty({count}, at::kLong)};
    const auto values = static_cast<std::size_t>(channels_ * side_ * side_);
    for (std::int64_t i = 0; i < count; ++i) {
      const std::uint64_t draw = draw_for(seed_, step, first + i);
      batch.target.mutable_data_ptr<std::int64_t>()[i] = images_->label(draw);
      if (values > 0) images_->read(draw, {batch.input.mutable_data_ptr<float>() + i * values, values});
    }
    return batch;
  }

 private:
  std::unique_ptr<Images> images_;
  std::uint64_t seed_;
  std::int64_t channels_;
  std::int64_t side_;
};

/// A pipeline's later stages go without inputs, and so decode no images.
inline std::unique_ptr<Dataset> make_dataset(const Options& options, bool with_inputs) {
  if (options.model.reads_text()) return std::make_unique<TextDataset>(options);
  return std::make_unique<ImageDataset>(options, with_inputs);
}

}  // namespace ampscope::trainer
