#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "instrumented_trainer/setup/usage_error.hpp"
#include "instrumented_trainer/workload/images.hpp"

namespace ampscope::trainer {
namespace {

namespace fs = std::filesystem;

constexpr float kMean = 0.1307F;
constexpr float kDeviation = 0.3081F;

/// Some archivers unpack "train-images-idx3-ubyte.gz" as "train-images.idx3-ubyte".
std::string find_file(const fs::path& folder, const std::string& stem, const std::string& ending) {
  const fs::path usual = folder / (stem + '-' + ending);
  const fs::path dotted = folder / (stem + '.' + ending);
  std::error_code unknown;
  for (const fs::path& path : {usual, dotted}) {
    if (fs::is_regular_file(path, unknown)) return path;
  }
  const std::string packed = usual.string() + ".gz";
  refuse_if(fs::exists(packed, unknown), "--data: " + packed + " is compressed; run gunzip on it");
  throw UsageError("--data: there is no file " + usual.string() +
                   "; name the folder of MNIST's IDX files, such as torchvision's MNIST/raw");
}

/// The unsigned bytes of an IDX file, whose items must have this shape.
std::vector<std::uint8_t> read_idx(const std::string& path, const std::vector<std::uint32_t>& item_shape) {
  const std::string subject = "--data: " + path;
  std::ifstream file(path, std::ios::binary);
  refuse_if(!file, subject + " cannot be read; check its permissions");
  const auto next_number = [&] {
    std::uint32_t number = 0;
    for (int i = 0; i < 4; ++i) number = number << 8 | static_cast<std::uint8_t>(file.get());
    refuse_if(!file, subject + " is cut off in its header; download it again");
    return number;
  };

  constexpr std::uint32_t kUnsignedBytes = 0x800;
  const std::uint32_t magic = next_number();
  refuse_if(magic >> 16 == 0x1f8b, subject + " is compressed; add .gz to its name and run gunzip on it");
  refuse_if(magic != kUnsignedBytes + 1 + item_shape.size(), subject + " is not an IDX file of " +
                                                                 (item_shape.empty() ? "labels" : "images") +
                                                                 "; download it again");
  std::uintmax_t length = next_number();
  refuse_if(length == 0, subject + " holds no samples; download it again");
  for (const std::uint32_t side : item_shape) {
    refuse_if(next_number() != side,
              subject + " has images of another size than MNIST's 28 x 28; resize them");
    length *= side;
  }
  const std::uintmax_t present = fs::file_size(path) - file.tellg();
  refuse_if(present != length, subject + (present < length ? " is cut off" : " is too long") +
                                   ": its header promises " + std::to_string(length) + " bytes, and " +
                                   std::to_string(present) + " follow; download it again");
  std::vector<std::uint8_t> bytes(length);
  refuse_if(!file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes)),
            subject + " ended early; is something writing to it?");
  return bytes;
}

class Mnist final : public Images {
 public:
  Mnist(const std::string& folder, const ModelOptions& model) {
    const std::string image_path = find_file(folder, "train-images", "idx3-ubyte");
    const std::string label_path = find_file(folder, "train-labels", "idx1-ubyte");
    const auto side = static_cast<std::uint32_t>(model.image_size);
    pixels_ = read_idx(image_path, {side, side});
    labels_ = read_idx(label_path, {});
    const std::size_t images = pixels_.size() / side / side;
    refuse_if(images != labels_.size(), "--data: " + image_path + " has " + std::to_string(images) +
                                            " images, and " + label_path + " " +
                                            std::to_string(labels_.size()) + " labels; use files of one set");
    const int largest = std::ranges::max(labels_);
    refuse_if(largest >= model.classes,
              "--data: " + label_path + " has the label " + std::to_string(largest) + "; raise --classes");
  }

  int label(std::uint64_t draw) const override { return labels_[draw % labels_.size()]; }

  void read(std::uint64_t draw, std::span<float> pixels) const override {
    const auto image = std::span(pixels_).subspan(draw % labels_.size() * pixels.size(), pixels.size());
    std::ranges::transform(image, pixels.begin(),
                           [](float byte) { return (byte / 255 - kMean) / kDeviation; });
  }

 private:
  std::vector<std::uint8_t> pixels_;
  std::vector<std::uint8_t> labels_;
};

}  // namespace

std::unique_ptr<Images> open_mnist(const std::string& folder, const ModelOptions& model) {
  return std::make_unique<Mnist>(folder, model);
}

}  // namespace ampscope::trainer
