#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <vector>

#include "instrumented_trainer/setup/usage_error.hpp"
#include "instrumented_trainer/workload/draw.hpp"
#include "instrumented_trainer/workload/images.hpp"
#include "instrumented_trainer/workload/jpeg.hpp"

namespace ampscope::trainer {
namespace {

namespace fs = std::filesystem;

// ImageNet's, for red, green and blue.
constexpr std::array kMean = {0.485F, 0.456F, 0.406F};
constexpr std::array kDeviation = {0.229F, 0.224F, 0.225F};

/// Such as the "._cat.jpg" that macOS leaves in archives, or a notebook's ".ipynb_checkpoints".
bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

/// Sorted, since each machine lists a folder in an order of its own.
std::vector<std::string> jpeg_files_under(const fs::path& folder) {
  std::vector<std::string> paths;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink);
  for (; entry != fs::recursive_directory_iterator(); ++entry) {
    std::string ending = entry->path().extension();
    for (char& c : ending) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (is_hidden(entry->path())) {
      entry.disable_recursion_pending();
    } else if ((ending == ".jpg" || ending == ".jpeg") && !entry->is_directory()) {
      paths.push_back(entry->path());
    }
  }
  std::ranges::sort(paths);
  return paths;
}

/// The two source pixels on either side of an output pixel's centre, along one axis.
struct Tap {
  std::size_t before = 0;
  std::size_t after = 0;
  float weight = 0;  ///< Of `after`.
};

/// Stretches `length` pixels, at a random place among `whole`, over `size`.
std::vector<Tap> crop_axis(int whole, int length, int size, std::uint64_t draw) {
  const std::size_t start = draw % (whole - length + 1);
  std::vector<Tap> taps;
  taps.reserve(size);
  for (int index = 0; index < size; ++index) {
    const double centre = std::clamp((index + 0.5) * length / size - 0.5, 0.0, length - 1.0);
    const auto before = static_cast<int>(centre);
    taps.push_back(
        {start + before, start + std::min(before + 1, length - 1), static_cast<float>(centre - before)});
  }
  return taps;
}

class ImageFolder final : public Images {
 public:
  ImageFolder(const std::string& folder, const ModelOptions& model) : size_(model.image_size) {
    std::vector<fs::path> classes;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (entry.is_directory() && !is_hidden(entry.path())) classes.push_back(entry.path());
    }
    std::ranges::sort(classes);
    refuse_if(classes.empty(), "--data " + folder + " has no subfolders; put each class's JPEG files in one");
    refuse_if(std::ssize(classes) > model.classes,
              "--data " + folder + " has " + std::to_string(classes.size()) + " classes; raise --classes");
    for (int label = 0; label < std::ssize(classes); ++label) {
      std::vector<std::string> paths = jpeg_files_under(classes[label]);
      refuse_if(paths.empty(), "--data: the class " + classes[label].string() +
                                   " has no .jpg or .jpeg file; add some, or remove the folder");
      for (std::string& path : paths) files_.push_back({std::move(path), label});
    }
  }

  int label(std::uint64_t draw) const override { return files_[draw % files_.size()].label; }

  /// A random square of 7/8 of the shorter side, as 224 is of 256, and mirrored half of the time.
  void read(std::uint64_t draw, std::span<float> pixels) const override {
    const Picture picture = read_jpeg(files_[draw % files_.size()].path);
    const int side = std::max(1, std::min(picture.width, picture.height) * 7 / 8);
    const std::vector<Tap> rows = crop_axis(picture.height, side, size_, scramble(draw + 1));
    std::vector<Tap> columns = crop_axis(picture.width, side, size_, scramble(draw + 2));
    if (scramble(draw + 3) % 2 == 0) std::ranges::reverse(columns);

    const auto mix = [](float before, float after, float weight) {
      return before + (after - before) * weight;
    };
    auto next = pixels.begin();
    for (std::size_t colour = 0; colour < 3; ++colour) {
      const auto along = [&](std::size_t row, const Tap& column) {
        const std::uint8_t* line = &picture.rgb[3 * row * picture.width + colour];
        return mix(line[3 * column.before], line[3 * column.after], column.weight);
      };
      for (const Tap& row : rows) {
        for (const Tap& column : columns) {
          const float value = mix(along(row.before, column), along(row.after, column), row.weight);
          *next++ = (value / 255 - kMean[colour]) / kDeviation[colour];
        }
      }
    }
  }

 private:
  struct File {
    std::string path;
    int label = 0;
  };

  int size_;
  std::vector<File> files_;
};

}  // namespace

std::unique_ptr<Images> open_image_folder(const std::string& folder, const ModelOptions& model) {
  try {
    return std::make_unique<ImageFolder>(folder, model);
  } catch (const fs::filesystem_error& error) {
    throw UsageError("--data: cannot list " + (error.path1().empty() ? folder : error.path1().string()) +
                     ": " + error.code().message() + "; check its permissions and links");
  }
}

}  // namespace ampscope::trainer
