// Which environment variables a recording may hold. Users share recordings, and environments hold secrets.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "tracer/records/names.hpp"

namespace ampscope {

struct LauncherVariables {
  std::string_view rank;
  std::string_view world_size;
};

/// Innermost first: torchrun under Slurm sets both, and its RANK is the process's own.
inline constexpr std::array<LauncherVariables, 4> kLaunchers{
    {{"RANK", "WORLD_SIZE"},
     {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
     {"PMI_RANK", "PMI_SIZE"},
     {"SLURM_PROCID", "SLURM_NTASKS"}}};

constexpr bool is_allowed_variable(std::string_view name) {
  constexpr auto prefixes = names("NCCL_", "RCCL_", "TORCH_NCCL_", "GLOO_");
  constexpr auto secrets = names("TOKEN", "SECRET", "PASS", "KEY", "CREDENTIAL", "AUTH");
  constexpr auto others = names(
      "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "SLURM_LOCALID",
      "SLURM_JOB_ID", "SLURM_NNODES", "SLURM_RESTART_COUNT", "OMPI_COMM_WORLD_LOCAL_RANK",
      "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_DEVICE_ORDER", "CUDA_LAUNCH_BLOCKING",
      "CUDA_MODULE_LOADING", "HIP_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE", "OMP_NUM_THREADS",
      "MKL_NUM_THREADS", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF", "TORCH_DISTRIBUTED_DEBUG");
  const auto in_name = [name](std::string_view word) { return name.find(word) != std::string_view::npos; };
  if (std::ranges::any_of(secrets, in_name)) return false;
  return std::ranges::any_of(prefixes, [name](auto prefix) { return name.starts_with(prefix); }) ||
         std::ranges::find(others, name) != others.end() ||
         std::ranges::any_of(kLaunchers,
                             [name](auto each) { return name == each.rank || name == each.world_size; });
}

}  // namespace ampscope
