// The modes that exercise communication without a model.
#include <ATen/ops/empty_like.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <ampscope/annotations.hpp>
#include <chrono>
#include <cstdio>

#include "instrumented_trainer/reduction/reduction.hpp"
#include "instrumented_trainer/training/modes.hpp"

namespace ampscope::trainer {
namespace {

void run_collective(SweptCollective collective, Group& world, const at::Tensor& message) {
  switch (collective) {
    case SweptCollective::allreduce:
      return world.allreduce(message, Combine::sum, std::nullopt)(Waiter::training);
    case SweptCollective::broadcast:
      return world.broadcast({message});
    case SweptCollective::alltoall:
      return world.all_to_all(message, at::empty_like(message))(Waiter::training);
  }
}

/// What nccl-tests multiplies the algorithm's bandwidth by.
double bus_factor(SweptCollective collective, int ranks) {
  if (collective == SweptCollective::broadcast) return 1;
  return (collective == SweptCollective::allreduce ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

double median_seconds(const Options& options, Cluster& cluster, const at::Tensor& message) {
  const Injector faults(options.faults, cluster.world().rank());
  std::vector<double> seconds;
  cluster.world().barrier();
  for (std::int64_t i = 0; i < options.steps; ++i) {
    faults.stall(Phase::forward, {i});
    const auto began = std::chrono::steady_clock::now();
    run_collective(options.collective, cluster.world(), message);
    cluster.synchronize();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
  }
  std::ranges::sort(seconds);
  return (seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2;
}

/// Small whole numbers, unlike from one step and rank to the next, so that sums are exact and stale data
/// shows.
double race_input(std::int64_t step, int rank) { return static_cast<double>(1 + (step + rank) % 7); }

}  // namespace

int sweep_allreduce(const Options& options, const Placement& placement) {
  Cluster cluster(options, placement);
  const at::ScalarType type = scalar_type_of(options.reduction.comm_dtype.value_or(Precision::fp32));
  const auto width = static_cast<std::int64_t>(c10::elementSize(type));
  const at::Tensor buffer = at::zeros({options.max_bytes / width}, at::device(cluster.device()).dtype(type));
  // An all-to-all gives each rank an equal part.
  const std::int64_t parts = options.collective == SweptCollective::alltoall ? placement.world_size : 1;

  if (placement.rank == 0)
    std::printf("%12s %12s %12s %12s\n", "bytes", "median us", "algbw GB/s", "busbw GB/s");
  for (std::int64_t size = options.min_bytes; size <= options.max_bytes; size *= 2) {
    const at::Tensor message = buffer.narrow(0, 0, size / width / parts * parts);
    if (message.numel() == 0) continue;
    const double seconds = median_seconds(options, cluster, message);
    const double rate = static_cast<double>(message.nbytes()) / seconds / 1e9;
    if (placement.rank != 0) continue;
    std::printf("%12zu %12.1f %12.4f %12.4f\n", message.nbytes(), seconds * 1e6, rate,
                rate * bus_factor(options.collective, placement.world_size));
  }
  cluster.world().barrier();
  return 0;
}

/// With a = 1 and b = 2, the gradients of sum(x a b) are 2x and x. The host never waits for the device until
/// the end, since a wait would hide a missing dependency between streams.
int test_for_races(const Options& options, const Placement& placement) {
  Cluster cluster(options, placement);
  const ReductionOptions& comm = options.reduction;
  const int ranks = placement.world_size;
  const std::int64_t side = options.model.hidden;
  const auto like = at::device(cluster.device()).dtype(scalar_type_of(options.weight_precision()));
  const at::Tensor a = at::full({side, side}, 1, like).requires_grad_();
  const at::Tensor b = at::full({side, side}, 2, like).requires_grad_();
  const auto reduction = make_reduction(comm, {{"a", a}, {"b", b}}, cluster);

  // One gradient of `a` is 2^15 on every rank, which fp16 survives only if the division comes first.
  constexpr double large = 0x1p14;
  const double factor = comm.average ? 1.0 / ranks : 1 / comm.divisor(ranks);
  // Counting the wrong values instead would let a device pass that computes nothing.
  at::Tensor right = at::zeros({}, like.dtype(at::kLong));
  for (std::int64_t step = 0; step < options.steps; ++step) {
    const auto range = annotate::step(step);
    const at::Tensor x = at::full({side, side}, race_input(step, placement.rank), like);
    x[0][0].fill_(large);
    reduction->begin_step();
    reduction->clear_gradients();
    const at::Tensor loss = x.mul(a).mul(b).sum();
    reduction->reduce_during([&] { loss.backward(); });

    double sum = 0;
    for (int rank = 0; rank < ranks; ++rank) sum += race_input(step, rank);
    for (const auto& [parameter, multiple] : {std::pair(a, 2 * factor), std::pair(b, factor)}) {
      const at::Tensor gradient = parameter.grad().view(-1);
      right.add_(gradient[0].to(at::kDouble).eq(multiple * large * ranks));
      right.add_(gradient.slice(0, 1).eq(multiple * sum).count_nonzero());
    }
  }
  cluster.world().allreduce(right, Combine::sum, std::nullopt)(Waiter::training);
  const std::int64_t count = 2 * side * side * options.steps * ranks - right.item<std::int64_t>();
  if (placement.rank == 0) {
    std::printf("race test %s: %ld wrong gradient values in %ld steps (%s, %s)\n",
                count == 0 ? "passed" : "FAILED", count, options.steps,
                cluster.device().is_cuda() ? "cuda" : "cpu", cluster.backend_name().c_str());
  }
  cluster.world().barrier();
  return count == 0 ? 0 : 1;
}

}  // namespace ampscope::trainer
