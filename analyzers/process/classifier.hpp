// What the names of kernels, ranges and API calls mean.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tracer/records/records.hpp"

namespace re2 {
class RE2;
}

namespace ampscope {

enum class RangeRole {
  none,
  // Steps.
  annotated_step,
  profiler_step,
  chosen_step,
  // Phases.
  data,
  forward,
  backward,
  optimizer,
  blocked,
  replay,
  // Pauses, in the order of Pause.
  checkpoint,
  evaluation,
  rollouts,
  compilation,
  garbage_collection,
  // Optimizer.step and what GradScaler does around it.
  optimizer_step,
  fused_optimizer,
  unscale,
  scale_update,
  read_scalar,
  // A host operator that launches or awaits a collective, and so is not compute.
  communication,
};

constexpr bool names_steps(RangeRole role) {
  return role == RangeRole::annotated_step || role == RangeRole::profiler_step ||
         role == RangeRole::chosen_step;
}

enum class Precision { reduced, tf32, full, unknown };
template <>
inline constexpr auto kNames<Precision> = names("reduced", "tf32", "full", "unknown");

class Classifier {
 public:
  Classifier() = default;
  /// Takes the patterns of --comm-kernel and --step-range. Throws InputError for a bad one.
  Classifier(const std::vector<std::string>& comm_kernels, const std::string& step_range);

  bool is_comm_kernel(std::string_view name) const;
  RangeRole role_of(std::string_view domain, std::string_view name) const;
  bool has_step_range() const { return step_range_ != nullptr; }
  /// The pattern's first group, or else the last digits in the name.
  std::optional<std::int64_t> step_number_in(std::string_view name) const;

 private:
  std::vector<std::shared_ptr<const re2::RE2>> comm_kernels_;
  std::shared_ptr<const re2::RE2> step_range_;
};

/// Unknown for a name that one kernel bears whatever the collective, such as SendRecv or Generic.
CollectiveOp op_of_kernel(std::string_view name);

/// The input type of a matrix multiplication, convolution or attention kernel. Nothing for any other.
std::optional<Precision> matrix_precision(std::string_view name);

/// Whether the host waits for the GPU in this API call.
bool is_synchronising_call(std::string_view name);

/// Whether this API call takes memory from the driver, or gives it back.
bool is_allocating_call(std::string_view name);

/// The role of a profiler's Python frame, which only a pause has.
RangeRole role_of_frame(std::string_view name);

}  // namespace ampscope
