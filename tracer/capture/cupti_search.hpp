// Where to look for libcupti. CUPTI allows one client, and two copies of it in a process do not know of
// each other, so the job's own copy comes first.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace ampscope::capture {

/// Whether a library is of CUDA 12 or 13, by its cuptiGetVersion(). Any other's records may have another
/// layout. CUDA 12.1 answers 18, as 11.8 does, so only the file's name tells them apart.
inline bool is_supported_cupti(std::string_view path, std::uint32_t version) {
  constexpr std::uint32_t kOldest = 18;
  constexpr std::uint32_t kFirstOfCuda14 = 140000;
  return version >= kOldest && version < kFirstOfCuda14 && path.find(".so.11") == std::string_view::npos;
}

/// Names for dlopen, best first, from the paths of the libraries that the job has loaded.
inline std::vector<std::string> cupti_candidates(const std::vector<std::string>& loaded) {
  const auto name_of = [](std::string_view path) { return path.substr(path.rfind('/') + 1); };
  std::vector<std::string> candidates;
  std::vector<std::string> names{"libcupti.so.13", "libcupti.so.12"};
  for (const std::string& path : loaded) {
    if (name_of(path).starts_with("libcupti")) candidates.push_back(path);
    if (name_of(path).starts_with("libcudart.so.12")) names = {"libcupti.so.12", "libcupti.so.13"};
  }
  const auto add_folder = [&](const std::string& folder) {
    for (const std::string& name : names) candidates.push_back(folder + name);
  };
  for (const std::string& path : loaded) {
    const std::string folder = path.substr(0, path.rfind('/') + 1);
    if (name_of(path).starts_with("libtorch_cuda.so")) {
      for (const char* place : {"", "../../nvidia/cu13/lib/", "../../nvidia/cuda_cupti/lib/"})
        add_folder(folder + place);
    }
  }
  for (const std::string& path : loaded) {
    const std::string folder = path.substr(0, path.rfind('/') + 1);
    if (name_of(path).starts_with("libcudart")) {
      for (const char* place : {"", "../../cuda_cupti/lib/", "../extras/CUPTI/lib64/"})
        add_folder(folder + place);
    }
  }
  add_folder("");
  for (const char* toolkit : {static_cast<const char*>(std::getenv("CUDA_HOME")), "/usr/local/cuda"}) {
    if (toolkit == nullptr) continue;
    for (const char* place : {"/lib64/", "/extras/CUPTI/lib64/"}) add_folder(std::string(toolkit) + place);
  }
  return candidates;
}

}  // namespace ampscope::capture
