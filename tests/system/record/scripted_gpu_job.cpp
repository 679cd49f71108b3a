// One of two ranks of a made-up GPU job: scripted_gpu_job RANK [OPTION=NUMBER]... Each step runs, in ms:
//
//   stream 7   copy 0-1   forward 1-5   backward 5-11                       optimizer graph 15-16
//   stream 9                allreduce 7-9 (rank 0: 6-9)   two in one kernel 10-14   allgather 14-15
//
// The null device tells the tools of it, as CUPTI and NCCL would.
#include <unistd.h>

#include <ampscope/annotations.hpp>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <optional>
#include <thread>
#include <utility>

#include "cupti.hpp"
#include "nccl_tools.hpp"

namespace {

namespace annotate = ampscope::annotate;
namespace cupti = null_device::cupti;
namespace nccl = null_device::nccl;
using null_device::Time;

constexpr Time kMillisecond = 1'000'000;
constexpr std::uint64_t kCommunicator = 0xfeedfacecafebeef;
constexpr std::uint32_t kComputeStream = 7;
constexpr std::uint32_t kCommStream = 9;
/// The plugin says NVLS and SIMPLE, so this name's protocol is wrong, as real ones are.
constexpr const char* kAllReduceKernel = "_Z39ncclDevKernel_AllReduce_Sum_f16_RING_LLv";

std::uint32_t runtime(CUpti_CallbackId id) {
  return cupti::ApiCall(CUPTI_CB_DOMAIN_RUNTIME_API, id).correlation();
}

std::uint32_t driver(CUpti_CallbackId id) {
  return cupti::ApiCall(CUPTI_CB_DOMAIN_DRIVER_API, id).correlation();
}

void kernel(std::uint32_t correlation, const char* name, std::uint32_t stream, Time start, Time end,
            std::uint32_t graph = 0) {
  cupti::trace({.name = name, .stream = stream, .correlation = correlation, .graph = graph}, start, end);
}

void copy(std::uint32_t correlation, CUpti_ActivityKind kind, std::size_t bytes, Time start, Time end) {
  cupti::trace({.kind = kind,
                .bytes = bytes,
                .direction = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
                .stream = kComputeStream,
                .correlation = correlation},
               start, end);
}

class Communicator {
 public:
  bool is_captured = false;
  bool exits_at_launch = false;

  Communicator(int rank, bool is_blocking) : is_blocking_(is_blocking) {
    nccl::Range range("ncclCommInitRankConfig");
    range.end_with(profiler_.emplace(kCommunicator, rank, 2).creation_payload());
  }

  /// Several are grouped, and share one kernel. Returns the correlation of its launch.
  std::uint32_t run(std::vector<nccl::Task> tasks) {
    std::uint32_t correlation = 0;
    const auto launch = [&] {
      profiler_->launch(tasks, [&] {
        if (exits_at_launch) std::exit(0);
        correlation = driver(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx);
      });
    };
    const auto launch_if_blocking = [&] {
      if (is_blocking_) launch();
    };
    const bool grouped = tasks.size() > 1;
    if (grouped) {
      const nccl::Range range("ncclGroupStart");
      nccl::begin_group();
    }
    for (nccl::Task& task : tasks) {
      const nccl::Range range(std::string("nccl") + task.function, profiler_->call_payload(task));
      nccl::begin_call();
      profiler_->append(task, is_captured);
      nccl::end_group(launch_if_blocking);
    }
    if (grouped) {
      const nccl::Range range("ncclGroupEnd");
      nccl::end_group(launch_if_blocking);
    }
    if (!is_blocking_) std::thread(launch).join();
    return correlation;
  }

 private:
  bool is_blocking_;
  std::optional<nccl::Profiler> profiler_;
};

/// Real collectives end together on all ranks. Ranks that meet, through the pipes to-0 and to-1, agree on
/// when a step starts.
Time start_of_step(int rank, bool meets) {
  const Time own = null_device::now();
  if (!meets) return own;
  // Opening for both reading and writing does not wait for the other end.
  static std::fstream out("to-" + std::to_string(1 - rank));
  static std::fstream in("to-" + std::to_string(rank));
  Time other = 0;
  out << own << '\n' << std::flush;
  if (!(in >> other)) std::abort();
  return std::max(own, other);
}

/// What has gone wrong by a step.
struct Faults {
  bool is_late = false;  ///< Its batch takes 24 ms.
  bool is_slow = false;  ///< Its GPU takes twice as long.
  bool is_nan = false;
  bool hangs = false;  ///< In fetching its batch.
};

/// What the hook would say of CUDA's events.
void send_timing(std::int64_t step, Time start, Time end) {
  static Time last_end = start;
  annotate::mark(annotate::Message("timing")
                     .field("step", step)
                     .field("duration_ns", end - std::exchange(last_end, end)));
}

void run_step(Communicator& world, int rank, std::int64_t step, bool annotates_collectives, bool meets,
              Faults faults, int more_kernels) {
  const auto scope = annotate::step(step);
  if (faults.is_late || faults.hangs) {
    const auto fetching = annotate::data();
    std::this_thread::sleep_for(faults.hangs ? std::chrono::hours(1) : std::chrono::milliseconds(24));
  }
  const auto launch_in = [](const annotate::Scope&, CUpti_CallbackId id) {
    runtime(CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020);
    return runtime(id);
  };
  const std::uint32_t input = launch_in(annotate::data(), CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020);
  const std::uint32_t forward =
      launch_in(annotate::forward(), CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
  std::vector<std::uint32_t> more(static_cast<std::size_t>(more_kernels));
  for (std::uint32_t& id : more) id = runtime(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
  std::uint32_t backward = 0;
  std::uint32_t bucket = 0;
  // PyTorch runs the backward pass, and so the first bucket's allreduce, on a thread of its own.
  std::thread([&] {
    backward = launch_in(annotate::backward(), CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
    annotate::Span span;
    if (annotates_collectives) {
      span = annotate::collective(
          {"allreduce", 8'000'000, "fp16", "world", step, 2, annotate::Timing::kernel, 0});
    }
    bucket = world.run({{"AllReduce", 4'000'000, "ncclFloat16", 2}});
  }).join();
  const std::uint32_t pair =
      world.run({{"AllReduce", 250'000, "ncclFloat32", 4}, {"AllReduce", 750'000, "ncclFloat32", 4}});
  const std::uint32_t gather = world.run({{"AllGather", 750'000, "ncclFloat32", 4}});
  const std::uint32_t graph =
      launch_in(annotate::optimizer(), CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000);

  // The GPU starts once all is launched, so a slow host cannot bend the timeline.
  const Time own_origin = null_device::now();
  const Time origin = start_of_step(rank, meets);
  // A rank that is a late one's peer computes at once, and waits in its first allreduce.
  const Time lead = origin - own_origin > 20 * kMillisecond ? origin - own_origin : 0;
  const auto at = [=](double ms) {
    return origin + static_cast<Time>(ms * kMillisecond * (faults.is_slow ? 2 : 1));
  };
  while (null_device::now() < at(16)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  // CUPTI's own thread delivers the work in no order, and apart from its launches.
  std::jthread worker([&] {
    kernel(graph, "clip", kComputeStream, at(15), at(15.5), 3);
    kernel(graph, "sgd", kComputeStream, at(15.5), at(16), 3);
    kernel(gather, "ncclDevKernel_AllGather_RING_LL", kCommStream, at(14), at(15));
    kernel(bucket, kAllReduceKernel, kCommStream, at(rank == 0 ? 6 : 7) - lead, at(9));
    kernel(pair, kAllReduceKernel, kCommStream, at(10), at(14));
    kernel(backward, "_Z8backwardIfEvPT_", kComputeStream, at(5) - lead, at(11) - lead);
    kernel(forward, "forward", kComputeStream, at(1) - lead, at(5) - lead);
    // They run beside it, so they change no time.
    for (const std::uint32_t id : more) kernel(id, "more", id, at(2), at(3));
    copy(input, CUPTI_ACTIVITY_KIND_MEMCPY, 4096, at(0), at(0.5));
    copy(input, CUPTI_ACTIVITY_KIND_MEMCPY2, 512, at(0.5), at(0.75));
    copy(input, CUPTI_ACTIVITY_KIND_MEMSET, 64, at(0.75), at(1));
    cupti::deliver_full_buffers();
  });
  runtime(CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020);
  send_timing(step, origin, at(16));
  annotate::update({.step = step,
                    .outcome = annotate::Outcome::applied,
                    .scale = 1024,
                    .loss = faults.is_nan ? NAN : 1 + 100.0 / static_cast<double>(100 + step)});
}

/// Another tool, which counts the kernels that it is given.
namespace other_tool {

std::atomic<int> kernels = 0;

void lend(std::uint8_t** buffer, std::size_t* size, std::size_t* /*most*/) {
  *buffer = new std::uint8_t[*size = 1 << 16];
}

void count(std::uint8_t* buffer, std::size_t used) {
  for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;)
    kernels += record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? 1 : 0;
  delete[] buffer;
}

void ignore_call(void* /*argument*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId /*id*/,
                 const void* /*data*/) {}

/// What torch.profiler does when it cannot subscribe: it takes the buffers all the same.
void start_unannounced() {
  cuptiActivityFlushAll(0);
  cuptiActivityRegisterCallbacks(lend,
                                 [](CUcontext, std::uint32_t, std::uint8_t*, std::size_t, std::size_t) {});
}

/// As Kineto under the hook: it stays the subscriber, and leaves a clock that does not count nanoseconds.
void start_alone() {
  annotate::mark(annotate::Message("profiler").field("active", 1));
  if (cupti::switches_on() > 0 || cuptiSubscribe(nullptr, ignore_call, nullptr) != CUPTI_SUCCESS) return;
  cuptiActivityRegisterTimestampCallback([] { return static_cast<std::uint64_t>(3 * null_device::now()); });
  cuptiActivityRegisterCallbacks(lend, [](CUcontext, std::uint32_t, std::uint8_t* buffer, std::size_t,
                                          std::size_t used) { count(buffer, used); });
  cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

void stop_alone() {
  cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  annotate::mark(annotate::Message("profiler").field("active", 0));
}

void start_sharing() {
  struct {
    CUpti_SubscriberParams older{};
    std::uint8_t allows_others = 1;
  } parameters;
  parameters.older.structSize = sizeof parameters;
  CUpti_SubscriberHandle handle = nullptr;
  if (cuptiSubscribe_v2(&handle, ignore_call, nullptr, &parameters.older) != CUPTI_SUCCESS) return;
  cupti::cuptiActivityRegisterCallbacks_v2(
      handle,
      [](std::uint8_t** buffer, std::size_t* size, std::size_t* most, void*) { lend(buffer, size, most); },
      [](std::uint8_t* buffer, std::size_t, std::size_t used, void*) { count(buffer, used); });
  cupti::cuptiActivityEnable_v2(handle, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, nullptr);
}

}  // namespace other_tool
}  // namespace

int main(int argc, char** argv) {
  const int rank = std::stoi(argv[1]);
  std::map<std::string, int> options{
      {"steps", 6},         {"nccl", 22809},    {"annotate", 1},      {"cupti", 130001}, {"records", 7},
      {"profile-from", -1}, {"profile-to", -1}, {"displaced-at", -1}, {"blocking", 1},   {"lend-from", -1},
      {"lend-to", -1},      {"share-from", -1}, {"unfinished-in", -1}};
  for (int index = 2; index < argc; ++index) {
    const std::string word = argv[index];
    options[word.substr(0, word.find('='))] = std::stoi(word.substr(word.find('=') + 1));
  }
  cupti::behaviour().version = static_cast<std::uint32_t>(options["cupti"]);
  cupti::behaviour().records_a_buffer = static_cast<std::size_t>(options["records"]);
  cupti::behaviour().withholds = options["withhold"] != 0;
  cupti::behaviour().driver_shares = options["old-driver"] == 0;
  nccl::behaviour() = {.version = options["nccl"], .reports_from_callback = options["callback"] != 0};
  if (options["subscribed"] != 0)
    cuptiSubscribe(nullptr, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}, nullptr);
  cupti::load_injection();
  annotate::process(rank, 2, 0);
  Communicator world(rank, options["blocking"] != 0);
  world.is_captured = options["captured"] != 0;
  world.exits_at_launch = options["exit-at-launch"] != 0;

  for (int step = 0; step < options["steps"]; ++step) {
    if (step == options["profile-from"]) driver(CUPTI_DRIVER_TRACE_CBID_cuProfilerStart);
    if (step == options["profile-to"]) driver(CUPTI_DRIVER_TRACE_CBID_cuProfilerStop);
    // Step 8 gets the ids of step 0 again.
    if (options["wrap"] != 0) cupti::skip_to_correlation(1 + (static_cast<std::uint32_t>(step) << 29));
    if (step == options["displaced-at"]) other_tool::start_unannounced();
    if (step == options["unfinished-in"])
      kernel(runtime(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000), "long", 7, null_device::now(),
             null_device::kNever);
    if (step == options["lend-from"]) other_tool::start_alone();
    if (step == options["lend-to"]) other_tool::stop_alone();
    if (step == options["share-from"]) other_tool::start_sharing();
    const auto has_begun = [&](const char* fault) {
      return options.contains(fault) && step >= options[fault];
    };
    run_step(world, rank, step, options["annotate"] != 0, options["meet"] != 0,
             {has_begun("late-from"), has_begun("slow-from"),
              has_begun("nan-from") && !has_begun("nan-until"), has_begun("hang-from")},
             options["more-kernels"]);
    if (options["print-steps"] != 0) ::dprintf(STDOUT_FILENO, "%s%d\n", step == 0 ? "ready\n" : "", step);
  }
  cupti::step_wall_clock(options["set-clock-ms"] * kMillisecond);
  cupti::lose_records(static_cast<std::size_t>(options["lose"]));
  if (options["unfinished"] != 0)
    kernel(runtime(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000), "hung", 7, null_device::now(),
           null_device::kNever);
  if (options["tell"] != 0) {
    cuptiActivityFlushAll(0);
    std::printf("kernels=%d on=%zu\n", other_tool::kernels.load(), cupti::switches_on());
  }
  if (options["fork"] != 0 && ::fork() == 0) std::exit(0);
  if (options["hang"] != 0) {
    std::puts("ready");
    std::fflush(stdout);
    std::getchar();
  }
}
