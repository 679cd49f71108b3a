// The labelled images that the vision models learn.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "instrumented_trainer/setup/options.hpp"

namespace ampscope::trainer {

/// `draw` is a random number, which picks an image and how it is cropped. Any thread may call these.
class Images {
 public:
  virtual ~Images() = default;
  virtual int label(std::uint64_t draw) const = 0;
  /// Fills `pixels` with normalised values, by channel, row and column.
  virtual void read(std::uint64_t draw, std::span<float> pixels) const = 0;
};

// These throw a UsageError that names the file.

/// JPEG files in one subfolder for each class. Classes are numbered in the order of their names.
std::unique_ptr<Images> open_image_folder(const std::string& folder, const ModelOptions& model);
/// MNIST's training set, as its two IDX files.
std::unique_ptr<Images> open_mnist(const std::string& folder, const ModelOptions& model);
/// What --data names, or else synthetic images.
std::unique_ptr<Images> open_images(const Options& options);

}  // namespace ampscope::trainer
