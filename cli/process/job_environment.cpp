#include "cli/process/job_environment.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "cli/process/nccl_profiler.hpp"
#include "tracer/records/sink.hpp"
#include "tracer/spool/format.hpp"

namespace ampscope::cli {

Environment current_environment() {
  Environment variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const std::size_t equals = text.find('='); equals != std::string_view::npos) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return variables;
}

std::filesystem::path capture_library_path() {
  std::error_code ignored;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  return program.parent_path().parent_path() / "lib" / spool::kLibraryName;
}

namespace {

void add_python_hook(JobEnvironment& job) {
  const std::string folder = capture_library_path().parent_path() / "ampscope" / "python" / "bootstrap";
  const bool missing = ::access((folder + "/sitecustomize.py").c_str(), R_OK) != 0;
  if (missing || folder.find(':') != std::string::npos) {
    job.warnings.push_back(fmt::format("{} {}, so a PyTorch job will show no steps", folder,
                                       missing ? "is missing" : "cannot go on PYTHONPATH with its colon"));
    return;
  }
  // An empty entry would stand for the working directory.
  std::string& path = job.variables["PYTHONPATH"];
  path = path.empty() ? folder : folder + ':' + path;
}

}  // namespace

JobEnvironment build_job_environment(Environment inherited, const JobRequest& request) {
  JobEnvironment job{std::move(inherited)};
  if (request.python_hook) add_python_hook(job);
  if (request.locate_overflow) job.variables["AMPSCOPE_LOCATE_OVERFLOW"] = "1";
  if (!request.fingerprint.empty()) job.variables["AMPSCOPE_FINGERPRINT"] = request.fingerprint;
  if (!request.bad_batches.empty()) job.variables["AMPSCOPE_SAVE_BAD_BATCH"] = request.bad_batches;
  if (request.spool.empty()) return job;

  const std::string library = capture_library_path();
  if (::access(library.c_str(), R_OK) != 0) {
    throw InputError(library,
                     "the capture library is missing. Build or install all of ampscope, and keep its bin and "
                     "lib folders side by side.");
  }
  // This `record` replaces an outer one's library. Any other tool's is left in place.
  std::erase_if(job.variables, [](const auto& variable) {
    return (variable.first.ends_with("_INJECTION64_PATH") || variable.first == "NCCL_PROFILER_PLUGIN") &&
           (variable.second.empty() || variable.second.ends_with(spool::kLibraryName));
  });
  const auto inject = [&](const std::string& name, std::string_view loss) {
    if (const auto [entry, added] = job.variables.emplace(name, library); !added) {
      job.warnings.push_back(
          fmt::format("{} is already {}, and is left unchanged: {}", name, entry->second, loss));
    }
  };
  job.variables[spool::kPathVariable] = request.spool;
  inject("NVTX_INJECTION64_PATH", "ranges and steps go to that tool, not to this recording");
  if (request.cupti) inject("CUDA_INJECTION64_PATH", "kernels go to that tool, not to this recording");
  constexpr std::string_view kWithoutPlugin = "collectives will lack their algorithm and protocol";
  const bool is_set = job.variables.contains("NCCL_PROFILER_PLUGIN");
  if (const auto file = is_set ? std::nullopt : find_sites_nccl_profiler(job.variables)) {
    job.warnings.push_back(
        fmt::format("{} chooses NCCL's profiler, which is left unchanged: {}", *file, kWithoutPlugin));
  } else {
    inject("NCCL_PROFILER_PLUGIN", kWithoutPlugin);
  }
  return job;
}

}  // namespace ampscope::cli
