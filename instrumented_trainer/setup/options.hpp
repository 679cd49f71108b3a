#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "instrumented_trainer/setup/faults.hpp"

namespace ampscope::trainer {

enum class SweptCollective { allreduce, broadcast, alltoall };
enum class Mode { train, allreduce_sweep, race_test };
enum class DeviceChoice { automatic, cpu, cuda };
enum class BackendChoice { automatic, gloo, nccl };
enum class ModelKind { mlp, transformer, resnet18, resnet50, densenet, mnist };
enum class OptimizerKind { sgd, adam, lbfgs };
enum class CheckpointMode { always, except_last, never };
enum class OptLevel { O0, O1, O2, O3 };
enum class Precision { fp32, fp16, bf16 };
enum class OnOverflow { skip, replay };
enum class Strategy { ddp, apex, delay, flat, horovod };

// What each value is called on the command line and in a recording, in the order of its enum.
using Name = std::string_view;
constexpr auto names_of(SweptCollective) {
  return std::to_array<Name>({"allreduce", "broadcast", "alltoall"});
}
constexpr auto names_of(Mode) { return std::to_array<Name>({"train", "allreduce_sweep", "race_test"}); }
constexpr auto names_of(DeviceChoice) { return std::to_array<Name>({"auto", "cpu", "cuda"}); }
constexpr auto names_of(BackendChoice) { return std::to_array<Name>({"auto", "gloo", "nccl"}); }
constexpr auto names_of(ModelKind) {
  return std::to_array<Name>({"mlp", "transformer", "resnet18", "resnet50", "densenet", "mnist"});
}
constexpr auto names_of(OptimizerKind) { return std::to_array<Name>({"sgd", "adam", "lbfgs"}); }
constexpr auto names_of(CheckpointMode) { return std::to_array<Name>({"always", "except_last", "never"}); }
constexpr auto names_of(OptLevel) { return std::to_array<Name>({"O0", "O1", "O2", "O3"}); }
constexpr auto names_of(Precision) { return std::to_array<Name>({"fp32", "fp16", "bf16"}); }
constexpr auto names_of(OnOverflow) { return std::to_array<Name>({"skip", "replay"}); }
constexpr auto names_of(Strategy) { return std::to_array<Name>({"ddp", "apex", "delay", "flat", "horovod"}); }

template <typename Enum>
std::string name_of(Enum value) {
  return std::string(names_of(value).at(static_cast<std::size_t>(value)));
}

struct ModelOptions {
  ModelKind kind = ModelKind::mlp;
  int hidden = 64;
  int layers = 2;
  int heads = 4;
  int context = 16;
  double dropout = 0;
  bool batch_norm = false;
  int image_size = 224;
  int classes = 1000;
  bool checkpoints = false;  ///< The DenseNet's own, inside its blocks.

  bool reads_text() const { return kind == ModelKind::mlp || kind == ModelKind::transformer; }
  bool reads_photos() const { return !reads_text() && kind != ModelKind::mnist; }
  int channels() const { return reads_photos() ? 3 : 1; }
};

struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::sgd;
  double rate = 0.05;
  double momentum = 0.9;
  int iterations = 4;  ///< L-BFGS's moves in a step. Each needs the gradients anew.
  int history = 10;
  double max_move = 1;
};

struct PipelineOptions {
  std::vector<int> balance;  ///< The layers of each stage. Empty: found by timing them.
  int chunks = 4;
  CheckpointMode checkpoint = CheckpointMode::except_last;
};

struct ScaleOptions {
  bool dynamic = true;
  double initial = 65536;
  double min = 1;
  double max = 16777216;
  int growth_interval = 2000;  ///< 0: never grow.
  OnOverflow on_overflow = OnOverflow::skip;
  int max_replays = 32;
};

struct ReductionOptions {
  Strategy strategy = Strategy::ddp;
  std::int64_t bucket_bytes = 25 << 20;
  std::int64_t message_elements = 10'000'000;
  std::vector<std::string> trigger_params;
  int streams = 1;
  std::int64_t fusion_bytes = 128 << 20;
  double cycle_ms = 1;
  std::optional<double> predivide;
  std::optional<Precision> comm_dtype;  ///< Empty: each gradient's own.
  bool average = true;
  bool retain_buffers = false;

  /// Dividing by the number of ranks first keeps a sum of large fp16 gradients finite.
  double divisor(int ranks) const { return predivide.value_or(average ? ranks : 1); }
};

/// Steps from `first` up to, and not including, `end`.
struct StepRange {
  std::int64_t first = 0;
  std::int64_t end = 0;
};

struct Options {
  Mode mode = Mode::train;
  std::optional<int> nproc;
  DeviceChoice device = DeviceChoice::automatic;
  BackendChoice backend = BackendChoice::automatic;
  std::optional<int> threads;
  int timeout_s = 300;

  ModelOptions model;
  std::string data;
  std::int64_t steps = 20;
  int batch_size = 16;
  int accumulate = 1;
  int workers = 0;
  OptimizerOptions optimizer;
  std::optional<PipelineOptions> pipeline;  ///< Empty: each rank has the whole model.
  std::int64_t seed = 0;
  bool deterministic = false;

  OptLevel opt_level = OptLevel::O1;
  Precision dtype = Precision::fp16;
  ScaleOptions scale;
  ReductionOptions reduction;

  SweptCollective collective = SweptCollective::allreduce;
  std::int64_t min_bytes = 1 << 10;
  std::int64_t max_bytes = 64 << 20;

  std::optional<StepRange> prof;
  bool check = false;
  bool locate_overflow = false;
  std::string bad_batches;  ///< The folder of `ampscope record --save-bad-batch`.
  std::vector<Fault> faults;
  std::string save;
  bool force = false;
  int log_every = 10;

  /// The type of the weights and of their gradients, BatchNorm's apart.
  Precision weight_precision() const { return opt_level >= OptLevel::O2 ? dtype : Precision::fp32; }
  Precision compute_precision() const { return opt_level == OptLevel::O0 ? Precision::fp32 : dtype; }
  std::int64_t samples_per_step(int ranks) const {
    return std::int64_t{batch_size} * accumulate * (pipeline ? 1 : ranks);
  }
  /// How many times a step's samples pass through a rank's layers, and how many pass at a time.
  std::int64_t micro_batches() const { return std::int64_t{accumulate} * (pipeline ? pipeline->chunks : 1); }
  int micro_batch_size() const { return batch_size / (pipeline ? pipeline->chunks : 1); }
};

/// Empty once --help has been answered. Throws UsageError.
std::optional<Options> parse_options(const std::vector<std::string>& arguments);

/// Refuses what can be judged only when the number of ranks is known.
void check_for_ranks(const Options& options, int ranks);

/// The file that `rank` saves to, or "" if it saves nothing. Refuses one that it may not write.
std::string save_path(const Options& options, int rank);

/// The run's configuration as a recording holds it: every option that has an effect, with defaults resolved.
using Settings = std::vector<std::pair<std::string, std::string>>;
Settings settings_of(const Options& options, int ranks);

}  // namespace ampscope::trainer
