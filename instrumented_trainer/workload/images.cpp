#include "instrumented_trainer/workload/images.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <vector>

#include "instrumented_trainer/setup/usage_error.hpp"
#include "instrumented_trainer/workload/draw.hpp"

namespace ampscope::trainer {
namespace {

/// Noisy stripes, whose direction and width tell the class. They are made once, so loading is a copy.
class SyntheticImages final : public Images {
 public:
  SyntheticImages(const ModelOptions& model, std::uint64_t seed)
      : classes_(std::min(model.classes, kMostClasses)), pool_(kPoolSize) {
    const int side = model.image_size;
    for (int index = 0; index < kPoolSize; ++index) {
      const int kind = index % classes_;
      const int width = 1 + kind / 2;
      std::vector<float>& image = pool_[index];
      image.resize(static_cast<std::size_t>(model.channels()) * side * side);
      for (int at = 0; at < std::ssize(image); ++at) {
        const int across = kind % 2 == 0 ? at % side : at / side % side;
        const float noise = static_cast<float>(draw_for(seed, index, at) >> 40) * 0x1p-23F - 1;
        image[at] = (across / width % 2 == 0 ? 1.0F : -1.0F) + noise;
      }
    }
  }

  int label(std::uint64_t draw) const override { return static_cast<int>(draw % kPoolSize) % classes_; }

  void read(std::uint64_t draw, std::span<float> pixels) const override {
    std::ranges::copy(pool_[draw % kPoolSize], pixels.begin());
  }

 private:
  static constexpr int kMostClasses = 10;
  static constexpr int kPoolSize = 60;

  int classes_;
  std::vector<std::vector<float>> pool_;
};

}  // namespace

std::unique_ptr<Images> open_images(const Options& options) {
  if (options.data.empty()) return std::make_unique<SyntheticImages>(options.model, options.seed);
  const bool mnist = options.model.kind == ModelKind::mnist;
  std::error_code error;
  if (!std::filesystem::is_directory(options.data, error)) {
    throw UsageError("--data " + options.data + ": " + (error ? error.message() : "Not a folder") +
                     "; name the folder that holds " +
                     (mnist ? "MNIST's IDX files" : "a subfolder of JPEG files for each class"));
  }
  return (mnist ? open_mnist : open_image_folder)(options.data, options.model);
}

}  // namespace ampscope::trainer
