// week_job RANK RANKS FAST_STEPS [STEPS]: a rank of a made-up GPU job, with 10,000 kernels and 100
// collectives a step. It makes the first steps as fast as `record` keeps up, prints a line, and then takes
// 200 ms for each.
//
// It annotates what the hook would. The null device's CUPTI gets its launches only while a tool traces them,
// since days of launches that nobody sees would take hours.
#include <unistd.h>

#include <algorithm>
#include <ampscope/annotations.hpp>
#include <filesystem>
#include <ranges>
#include <thread>
#include <vector>

#include "cupti.hpp"
#include "nccl_tools.hpp"

namespace {

namespace annotate = ampscope::annotate;
namespace cupti = null_device::cupti;
namespace nccl = null_device::nccl;
using annotate::Message;
using null_device::Time;

constexpr Time kStepTime = 200'000'000;
constexpr int kKernels = 10'000;
constexpr int kCollectives = 100;
constexpr int kKernelNames = 200;
constexpr std::int64_t kBucketBytes = 25 << 20;

class Gpu {
 public:
  Gpu(int rank, int ranks) : ranks_(ranks) {
    nccl::Range range("ncclCommInitRankConfig");
    range.end_with(profiler_.emplace(0xfeed, rank, ranks).creation_payload());
    for (int index = 0; index < kKernelNames; ++index)
      names_.push_back("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_" +
                       std::to_string(index));
  }

  void compute(int kernels) {
    if (!cupti::traces_kernels()) return;
    for (int index = 0; index < kernels; ++index) {
      const std::uint32_t id =
          cupti::ApiCall(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000)
              .correlation();
      const Time start = null_device::now();
      cupti::trace({.name = names_[id % kKernelNames].c_str(), .stream = 7, .correlation = id}, start,
                   null_device::now());
    }
    cupti::deliver_full_buffers();
  }

  void allreduce(int bucket) {
    const auto span = annotate::collective(
        {"allreduce", kBucketBytes, "bf16", "0", sequence_++, ranks_, annotate::Timing::kernel, bucket});
    if (!cupti::traces_kernels()) return;
    std::vector<nccl::Task> tasks{{"AllReduce", kBucketBytes / 2, "ncclBfloat16", 2}};
    std::uint32_t id = 0;
    const nccl::Range range("ncclAllReduce", profiler_->call_payload(tasks[0]));
    nccl::begin_call();
    profiler_->append(tasks[0], false);
    nccl::end_group([&] {
      profiler_->launch(tasks, [&] {
        id = cupti::ApiCall(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx)
                 .correlation();
      });
    });
    const Time start = null_device::now();
    cupti::trace({.name = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL", .stream = 9, .correlation = id}, start,
                 null_device::now());
  }

 private:
  int ranks_;
  std::optional<nccl::Profiler> profiler_;
  std::vector<std::string> names_;
  std::int64_t sequence_ = 0;
};

void train(Gpu& gpu, std::int64_t step, Time until) {
  const auto scope = annotate::step(step);
  static_cast<void>(annotate::data());
  {
    const annotate::Scope model(
        Message("model name=Transformer gradients=1 eval=0 weights=1 in_phase=1 samples=8 "
                "elements=32768 length=4096"));
    const auto phase = annotate::forward();
    gpu.compute(kKernels * 3 / 10);
  }
  for (const auto phase = annotate::backward(); const int bucket : std::views::iota(0, kCollectives)) {
    gpu.compute(kKernels * 6 / 10 / kCollectives);
    gpu.allreduce(bucket);
  }
  {
    const auto phase = annotate::optimizer();
    gpu.compute(kKernels / 10);
  }
  std::this_thread::sleep_for(std::chrono::nanoseconds(until - null_device::now()));
  annotate::mark(Message("updated optimizers=0").field("call", step));
  const double loss = 2 + 1000.0 / static_cast<double>(100 + step);
  annotate::mark(Message("update outcome=applied clipped=0")
                     .field("step", step)
                     .field("call", step)
                     .field("loss", loss)
                     .field("gradient_norm", loss / 7));
  annotate::mark(
      Message("usage peak_memory=61234567890 held_memory=21234567890 retries=0").field("step", step));
  // As a step of 200 ms would give them, so that they take as much room, and the fast steps open no window.
  const Time time = kStepTime + step % 1000;
  annotate::mark(Message("timing")
                     .field("step", step)
                     .field("duration_ns", time)
                     .field("data_ns", time / 1000)
                     .field("forward_ns", time * 3 / 10)
                     .field("backward_ns", time * 6 / 10)
                     .field("optimizer_ns", time / 11));
}

/// `record` packs each segment that it has reduced.
void wait_for_record(int most_behind) {
  const std::string own = '-' + std::to_string(::getpid()) + '.';
  const auto behind = [&own] {
    return std::ranges::count_if(std::filesystem::directory_iterator(std::getenv("AMPSCOPE_SPOOL")),
                                 [&own](const auto& entry) {
                                   const std::string name = entry.path().filename();
                                   return name.find(own) != std::string::npos &&
                                          (name.ends_with(".steps") || name.ends_with(".detail"));
                                 });
  };
  if (behind() <= most_behind) return;
  const annotate::Scope pause(Message("checkpoint"));
  while (behind() > most_behind) std::this_thread::sleep_for(std::chrono::milliseconds(200));
}

}  // namespace

int main(int argc, char** argv) {
  const int rank = std::stoi(argv[1]);
  const int ranks = std::stoi(argv[2]);
  const std::int64_t fast_steps = std::stoll(argv[3]);
  const std::int64_t steps = argc > 4 ? std::stoll(argv[4]) : std::numeric_limits<std::int64_t>::max();
  cupti::load_injection();
  annotate::process(rank, ranks, 0);
  Gpu gpu(rank, ranks);
  for (std::int64_t step = 0; step < fast_steps; ++step) {
    train(gpu, step, 0);
    if (step % (cupti::traces_kernels() ? 4 : 1000) == 0) wait_for_record(8);
  }
  ::dprintf(STDOUT_FILENO, "paced\n");
  for (std::int64_t step = fast_steps; step < steps; ++step) train(gpu, step, null_device::now() + kStepTime);
}
