#include "analyzers/measure/device_peaks.hpp"

#include <algorithm>
#include <string>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

struct Model {
  std::string_view name;
  std::string_view variant;
  DevicePeaks peaks;
};

constexpr DevicePeaks kHopper{989, 494.5, 67};
constexpr DevicePeaks kHopperPcie{756, 378, 51};
constexpr DevicePeaks kHopperNvl{835, 417.5, 60};
constexpr DevicePeaks kBlackwell{2250, 1125, 75};
constexpr DevicePeaks kGraceBlackwell{2500, 1250, 80};
constexpr DevicePeaks kAmpere{312, 156, 19.5};

// The first that fits counts. An MI250X shows as two devices, and these are the figures of one.
// clang-format off
constexpr Model kModels[] = {
    {"h100", "pcie", kHopperPcie}, {"h100", "nvl", kHopperNvl}, {"h100", "", kHopper},
    {"h800", "pcie", kHopperPcie}, {"h800", "", kHopper},
    {"h200", "nvl", kHopperNvl}, {"h200", "", kHopper}, {"gh200", "", kHopper},
    {"h20", "", {148, 74, 44}},
    {"a100", "", kAmpere}, {"a800", "sxm4", kAmpere},
    {"b200", "", kBlackwell}, {"b300", "", kBlackwell}, {"gb200", "", kGraceBlackwell}, {"gb300", "", kGraceBlackwell},
    {"l40s", "", {362, 183, 91.6}},
    {"v100", "pcie", {112, {}, 14}}, {"v100", "", {125, {}, 15.7}},
    {"mi300x", "", {1300, 653.7, 163.4}}, {"mi325x", "", {1300, 653.7, 163.4}},
    {"mi355x", "", {2500, {}, 157.3}},
    {"mi250x", "", {191.5, {}, 47.9}},
};
// clang-format on

bool has_word(std::string_view name, std::string_view word) {
  std::string words = " " + lower_case(name) + " ";
  std::ranges::replace_if(words, [](char each) { return each == '-' || each == '/' || each == '_'; }, ' ');
  return contains(words, " " + std::string(word) + " ");
}

const Model* model_of(std::string_view name) {
  const Model* model = std::ranges::find_if(kModels, [name](const Model& each) {
    return has_word(name, each.name) && (each.variant.empty() || has_word(name, each.variant));
  });
  return model == std::end(kModels) ? nullptr : model;
}

}  // namespace

std::optional<DevicePeaks> peaks_of(std::string_view device_name) {
  const Model* model = model_of(device_name);
  // A MIG instance has only a part of the device.
  return model == nullptr || has_word(device_name, "mig") ? std::nullopt : std::optional(model->peaks);
}

bool has_tensor_cores(std::string_view device_name) {
  constexpr std::string_view kOthers[] = {"rtx", "t4", "a10", "a10g", "a30", "a40", "l4", "l20", "l40"};
  return model_of(device_name) != nullptr ||
         std::ranges::any_of(kOthers,
                             [device_name](std::string_view word) { return has_word(device_name, word); });
}

}  // namespace ampscope
