#pragma once

#include <ampscope/annotations.hpp>
#include <deque>
#include <filesystem>

#include "instrumented_trainer/training/loss_watch.hpp"
#include "instrumented_trainer/workload/workload.hpp"

namespace ampscope::trainer {

/// Writes the first steps whose loss spiked or whose values were not finite, as the Python hook does.
class BadBatches {
 public:
  /// `read` gives a step's batches again, on the host. An empty folder turns this off.
  BadBatches(std::string folder, int rank, at::Device device,
             std::function<std::vector<Batch>(std::int64_t)> read)
      : folder_(std::move(folder)), rank_(rank), device_(device), read_(std::move(read)) {}

  void step_begins(std::int64_t step);
  void judge(const annotate::Update& update);
  /// Call once every rank has judged its last update.
  void settle_doubt();

 private:
  struct Start {
    std::int64_t step = 0;
    at::Tensor random_state;
  };

  bool is_saved_elsewhere(std::int64_t first, std::int64_t end) const;
  void save(const Start& start, double loss, bool is_spike);

  std::string folder_;
  int rank_;
  at::Device device_;
  std::function<std::vector<Batch>(std::int64_t)> read_;
  std::filesystem::file_time_type began_ = std::filesystem::file_time_type::clock::now();
  std::deque<Start> unjudged_;
  /// A step whose own loss was fine and whose gradients were not: another rank may be the cause.
  std::optional<std::pair<Start, double>> doubtful_;
  LossWatch losses_;
  int files_of_spikes_ = 0;
  int files_of_overflows_ = 0;
  bool was_bad_ = false;
  bool was_applied_ = false;
};

}  // namespace ampscope::trainer
