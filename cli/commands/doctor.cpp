#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <sstream>

#include "cli/commands/commands.hpp"
#include "cli/process/job_environment.hpp"
#include "cli/process/shared_library.hpp"
#include "cli/process/shell_word.hpp"
#include "reports/formats/escaping.hpp"
#include "tracer/capture/cupti_search.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::cli {
namespace {

enum class Status { ok, partial, missing };

struct Diagnosis {
  Status status = Status::ok;
  std::string fact;
  std::string advice;
};

void print(std::string_view subject, const Diagnosis& diagnosis) {
  constexpr std::string_view kStatuses[] = {"ok", "partial", "missing"};
  fmt::print("{:<8} {:<8} {}\n", subject, kStatuses[static_cast<int>(diagnosis.status)],
             reports::terminal_text(diagnosis.fact));
  if (!diagnosis.advice.empty()) fmt::print("{:<18}{}\n", "", reports::terminal_text(diagnosis.advice));
  std::fflush(stdout);
}

/// The lines that a command prints, or none if it fails.
std::vector<std::string> output_of(const std::vector<std::string>& command) {
  std::string line = "exec 2>/dev/null";
  for (const std::string& word : command) line += ' ' + shell_word(word);
  std::FILE* const pipe =
      ::popen(line.c_str(), "r");  // NOLINT(bugprone-command-processor): each word is quoted
  if (pipe == nullptr) return {};
  std::stringstream output;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) output.put(static_cast<char>(c));
  if (::pclose(pipe) != 0) return {};
  std::vector<std::string> lines;
  while (std::getline(output, line)) lines.push_back(line);
  return lines;
}

struct PyTorch {
  std::string version;
  std::string cuda;  ///< Empty in a build without CUDA.
  std::string folder;
};

std::optional<PyTorch> find_pytorch(const std::string& python) {
  // Importing torch takes seconds, and its version file needs none of it.
  constexpr const char* kScript =
      "import importlib.util, runpy\n"
      "folder = importlib.util.find_spec('torch').submodule_search_locations[0]\n"
      "facts = runpy.run_path(folder + '/version.py')\n"
      "print(facts['__version__'], facts.get('cuda') or '', folder, sep='\\n')";
  const std::vector<std::string> lines = output_of({python, "-c", kScript});
  if (lines.size() < 3) return std::nullopt;
  return PyTorch{lines.end()[-3], lines.end()[-2], lines.back()};
}

Diagnosis check_injection() {
  const std::string library = capture_library_path();
  if (!SharedLibrary(library)) {
    return {Status::missing, ::dlerror(),
            "Nothing can be recorded. Keep ampscope's bin and lib folders side by side."};
  }
  // With no spool nothing would be injected, and so nothing would conflict.
  const std::vector<std::string> conflicts =
      build_job_environment(current_environment(), {.spool = "/run.db.spool"}).warnings;
  if (conflicts.empty())
    return {Status::ok, "steps, phases and loss scaling can be recorded, through " + library};
  return {Status::partial, fmt::format("{}", fmt::join(conflicts, "; ")),
          "Unset it, or record outside the other tool."};
}

Diagnosis check_driver() {
  const SharedLibrary driver(kCudaDriver);
  int version = 0;
  if (driver.call("cuDriverGetVersion", &version) != 0) {
    return {
        Status::missing, "no NVIDIA driver, so no kernels or copies can be recorded here",
        "Jobs on the CPU are recorded in full. In a container, pass the GPUs in (docker run --gpus all)."};
  }
  const std::string cuda = fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
  int devices = 0;
  if (const int error = driver.call("cuInit", 0U);
      error != 0 || driver.call("cuDeviceGetCount", &devices) != 0 || devices == 0) {
    return {Status::partial, fmt::format("{}, but no usable GPU (CUDA error {})", cuda, error),
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES."};
  }
  int device = 0;
  char name[256] = {};
  driver.call("cuDeviceGet", &device, 0);
  driver.call("cuDeviceGetName", static_cast<char*>(name), static_cast<int>(sizeof name - 1), device);
  const std::string fact = fmt::format("{}, {} GPU{} ({})", cuda, devices, devices == 1 ? "" : "s", name);
  if (version < 12000)
    return {Status::partial, fact, "Kernels are recorded from CUDA 12 on: upgrade the driver."};
  return {Status::ok, fact};
}

Diagnosis check_pytorch(const std::optional<PyTorch>& torch, const std::string& python) {
  if (!torch)
    return {Status::missing, "not found by " + python,
            "Name the job's interpreter with --python. CUDA programs that are not written in Python do not "
            "need PyTorch."};
  if (torch->cuda.empty()) {
    return {Status::partial, torch->version + ", without CUDA, in " + torch->folder,
            "For a GPU, install a CUDA 12 or 13 build."};
  }
  return {Status::ok, fmt::format("{}, for CUDA {}, in {}", torch->version, torch->cuda, torch->folder)};
}

std::string advice_for_cupti_error(int error) {
  switch (error) {
    case 35:
      return "The driver allows only root to profile: load its module with "
             "NVreg_RestrictProfilingToAdminUsers=0.";
    case 39:
      return "Another tool, such as nsys, holds CUPTI: record outside it.";
    case 40:
      return "This virtual GPU does not allow profiling: ask for it to be enabled in the hypervisor.";
    case 41:
      return "CUPTI does not work with confidential computing.";
    default:
      return "It needs a GPU, and a driver for its CUDA version or a later one.";
  }
}

Diagnosis check_cupti(const std::optional<PyTorch>& torch) {
  std::vector<std::string> loaded;
  if (torch) loaded.push_back(torch->folder + "/lib/libtorch_cuda.so");
  if (torch && torch->cuda.starts_with("12")) loaded.emplace_back("libcudart.so.12");
  for (const std::string& candidate : capture::cupti_candidates(loaded)) {
    const SharedLibrary cupti(candidate);
    std::uint32_t version = 0;
    if (cupti.call("cuptiGetVersion", &version) != 0 || !capture::is_supported_cupti(candidate, version))
      continue;
    const std::string fact = fmt::format("CUDA {}'s, {}", version >= 130000 ? 13 : 12,
                                         std::filesystem::path(candidate).lexically_normal().string());
    void* subscriber = nullptr;
    const int error = cupti.call(
        "cuptiSubscribe", &subscriber, +[](void*, int, std::uint32_t, const void*) {},
        static_cast<void*>(nullptr));
    if (error != 0)
      return {Status::partial, fmt::format("{}, cannot start (error {})", fact, error),
              advice_for_cupti_error(error)};
    cupti.call("cuptiUnsubscribe", subscriber);
    return {Status::ok, "kernels, copies and CUDA calls can be recorded, through " + fact};
  }
  return {Status::missing, "no libcupti of CUDA 12 or 13, so no kernels or copies can be recorded",
          "PyTorch's CUDA wheels bring one. Otherwise put the toolkit's folder in LD_LIBRARY_PATH, or set "
          "CUDA_HOME."};
}

Diagnosis check_nccl(const std::optional<PyTorch>& torch) {
  int version = 0;
  if (torch)
    SharedLibrary(torch->folder + "/../nvidia/nccl/lib/libnccl.so.2").call("ncclGetVersion", &version);
  if (version == 0) SharedLibrary("libnccl.so.2").call("ncclGetVersion", &version);
  if (version == 0) {
    return {Status::missing, "no libnccl.so.2",
            "A job that links NCCL statically is still recorded, and jobs that use Gloo do not need NCCL."};
  }
  const int unit = version < 10000 ? 1000 : 10000;
  const std::string name = fmt::format("{}.{}.{}", version / unit, version % unit / 100, version % 100);
  if (const char* const off = std::getenv("NCCL_NVTX_DISABLE");
      off != nullptr && std::string_view(off) == "1") {
    return {Status::partial, name + ", with its NVTX ranges turned off", "Unset NCCL_NVTX_DISABLE."};
  }
  if (version >= 22703)
    return {Status::ok, name + ": size, type, communicator, algorithm and protocol of each collective"};
  const char* const known = version >= 22500 ? "size and communicator" : version >= 21600 ? "size" : "name";
  return {Status::partial, fmt::format("{}: only the {} of each collective", name, known),
          "NCCL 2.27.3 or later also gives the type, algorithm, protocol and sequence number."};
}

Diagnosis check_nsys() {
  const std::vector<std::string> lines = output_of({"nsys", "--version"});
  if (!lines.empty()) return {Status::ok, lines.front()};
  return {Status::missing, "not on the PATH",
          "Only .nsys-rep files need it, to be exported to SQLite. It comes with Nsight Systems."};
}

}  // namespace

std::function<int()> define_doctor(Parser& parser) {
  auto python = std::make_shared<std::string>("python3");
  parser.add_option("--python", *python, "The job's interpreter").value_name("PROGRAM").show_default();
  return [python] {
    const std::optional<PyTorch> torch = find_pytorch(*python);
    print("NVTX", check_injection());
    print("driver", check_driver());
    print("PyTorch", check_pytorch(torch, *python));
    print("CUPTI", check_cupti(torch));
    print("NCCL", check_nccl(torch));
    print("nsys", check_nsys());
    return kExitDone;
  };
}

}  // namespace ampscope::cli
