// Cuts a model into the stages of a pipeline.
#pragma once

#include <ATen/ops/from_blob.h>
#include <ATen/ops/ones_like.h>
#include <torch/csrc/autograd/autograd.h>

#include <chrono>
#include <numeric>

#include "instrumented_trainer/setup/balance.hpp"
#include "instrumented_trainer/setup/text.hpp"
#include "instrumented_trainer/setup/usage_error.hpp"
#include "instrumented_trainer/training/forward_pass.hpp"
#include "instrumented_trainer/workload/datasets.hpp"
#include "instrumented_trainer/workload/recomputation.hpp"

namespace ampscope::trainer {

/// `count` layers from `first`, which share their tensors with the whole. Only the last stage has the loss.
inline Model stage_of(const Model& whole, int first, int count) {
  Model stage{.layers = {whole.layers.begin() + first, whole.layers.begin() + first + count}};
  const auto is_own = [&stage](const NamedTensor& each) {
    return stage.owner_of(each) < stage.layers.size();
  };
  std::ranges::copy_if(whole.parameters, std::back_inserter(stage.parameters), is_own);
  std::ranges::copy_if(whole.buffers, std::back_inserter(stage.buffers), is_own);
  if (first + count == std::ssize(whole.layers)) stage.loss = whole.loss;
  return stage;
}

inline void move_to(const Model& model, at::Device device) {
  for (const auto* list : {&model.parameters, &model.buffers}) {
    for (const NamedTensor& each : *list) each.tensor.set_data(each.tensor.detach().to(device));
  }
}

/// Each layer's best time for both passes over a chunk. Only one layer at a time is on the device.
inline std::vector<double> time_layers(const Model& whole, Batch chunk, const Options& options,
                                       const Cluster& cluster) {
  using Clock = std::chrono::steady_clock;
  constexpr int kRounds = 4;
  const Recomputation leaves_no_trace;
  const Injector no_faults({}, 0);
  std::vector<double> seconds;
  for (int index = 0; index < std::ssize(whole.layers); ++index) {
    const Model layer = stage_of(whole, index, 1);
    move_to(layer, cluster.device());
    Tensors sources = tensors_of(layer.parameters);
    if (index > 0) sources.push_back(chunk.input.requires_grad_());
    at::Tensor next_input;
    std::chrono::duration<double> best = Clock::duration::max();
    for (int round = 0; round < kRounds; ++round) {
      cluster.synchronize();
      const auto began = Clock::now();
      const at::Tensor output = ForwardPass(options, layer, no_faults).run(chunk, {}, nullptr);
      torch::autograd::grad({output}, sources, {at::ones_like(output)});
      cluster.synchronize();
      best = std::min<std::chrono::duration<double>>(best, Clock::now() - began);
      next_input = output.detach();
    }
    seconds.push_back(best.count());
    chunk.input = next_input;
    move_to(layer, at::kCPU);
  }
  return seconds;
}

/// The layers of each stage: as given, or as rank 0 finds by timing them.
inline std::vector<int> choose_balance(const Model& whole, const Dataset& dataset, const Options& options,
                                       Cluster& cluster) {
  const int stages = cluster.world().size();
  std::vector<int> balance = options.pipeline->balance;
  const std::string layers = name_of(options.model.kind) + " has " + std::to_string(whole.layers.size()) +
                             " layers: " + whole.layer_names();
  if (!balance.empty()) {
    const int given = std::reduce(balance.begin(), balance.end());
    refuse_if(given != std::ssize(whole.layers),
              "--balance adds up to " + std::to_string(given) + ", and " + layers);
    return balance;
  }
  refuse_if(stages > std::ssize(whole.layers), "--balance auto needs a layer for each rank, and " + layers);
  balance.resize(stages);
  if (cluster.world().rank() == 0) {
    const Batch chunk = dataset.load(0, 0, options.micro_batch_size()).to(cluster.device());
    balance = balance_by_cost(time_layers(whole, chunk, options, cluster), stages);
  }
  const at::Tensor on_host = at::from_blob(balance.data(), {stages}, at::kInt);
  const at::Tensor on_device = on_host.to(cluster.device());
  cluster.world().broadcast({on_device});
  on_host.copy_(on_device);
  return balance;
}

/// This rank's stage, on its device.
inline Model take_stage(const Model& whole, const Dataset& dataset, const Options& options,
                        Cluster& cluster) {
  const int rank = cluster.world().rank();
  const std::vector<int> balance = choose_balance(whole, dataset, options, cluster);
  std::vector<std::string> counts;
  counts.reserve(balance.size());
  for (const int count : balance) counts.push_back(std::to_string(count));
  cluster.add_setting("balance", join(counts, ','));
  if (rank == 0) std::printf("balance %s\n", join(counts, ',').c_str());

  Model stage = stage_of(whole, std::reduce(balance.begin(), balance.begin() + rank), balance[rank]);
  for (const Fault& fault : options.faults) {
    refuse_if(fault.rank == rank && !fault.layer.empty() && !stage.has_layer(fault.layer),
              "--inject " + fault.text + ": that rank's layers are " + stage.layer_names());
  }
  move_to(stage, cluster.device());
  return stage;
}

}  // namespace ampscope::trainer
