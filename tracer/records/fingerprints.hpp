// What a process writes down so that ranks, attempts and runs can be compared. A digest has 31 bits, and
// docs/reference/correctness.md says how it is made.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace ampscope {

using Hash = std::int32_t;

/// A parameter of a model that the job calls. It is described again whenever one of these facts changes.
struct Parameter {
  std::int64_t step = 0;
  int index = 0;  ///< Its place in WeightDigests. A name keeps its index for the life of the process.
  std::string name;
  std::string dtype;
  std::int64_t elements = 0;  ///< That this process holds.
  /// The ranks that should hold the same values, as RankList::text() writes them. Empty if no wrapper says.
  std::string replicas;
  bool is_shard = false;
  bool trainable = false;  ///< It requires a gradient, and its module is in training mode.
  bool in_optimizer = false;
  bool ran = false;  ///< Its module was seen to be called.
};

/// Each parameter's digest in hexadecimal, by index, with commas between. One that was not read is empty.
struct WeightDigests {
  /// The weights are as this step's update found them, so they hold the updates of the steps before it.
  std::int64_t step = 0;
  bool at_checkpoint = false;  ///< The job was saving them.
  std::string weights;
  std::string gradients;  ///< "-" for a parameter that has none. A digest of 0 means that all bits are 0.
};

/// What went into a step.
struct StepDigest {
  std::int64_t step = 0;
  std::optional<Hash> data;          ///< Of its batches, in order.
  std::optional<Hash> random_state;  ///< Of PyTorch's generators, as its first forward pass began.
};

/// The digest of each sample of an early step, in hexadecimal with commas between.
struct SampleDigests {
  std::int64_t step = 0;
  std::string samples;
};

/// The loop began to train on a new pass over a DataLoader.
struct Epoch {
  std::int64_t step = 0;
  std::optional<std::int64_t> samples;  ///< In the dataset.
  std::optional<std::int64_t> batches;  ///< That the loader gives this rank.
  /// Of a DistributedSampler: which of how many parts it takes, and the seed of its shuffle if it has one.
  std::optional<int> part;
  std::optional<int> parts;
  std::optional<std::int64_t> seed;
};

/// How far training had come, at the process's first two updates or as it saved a checkpoint.
struct TrainingState {
  std::int64_t step = 0;
  bool at_checkpoint = false;
  std::optional<std::int64_t> job_step;  ///< The steps that are done, by the framework's own count.
  std::optional<std::int64_t> optimizer_steps;
  std::optional<std::int64_t> optimizer_tensors;  ///< In the optimizers' state.
  std::optional<std::int64_t> schedule_steps;
  std::optional<double> learning_rate;
};

}  // namespace ampscope
