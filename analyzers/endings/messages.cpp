#include "analyzers/endings/messages.hpp"

#include <re2/re2.h>
#include <re2/set.h>

#include <algorithm>
#include <csignal>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

struct Message {
  const char* pattern;
  Meaning meaning;
};

constexpr Meaning caused_by(Cause cause, Detail detail = Detail::none) {
  return {Role::cause, cause, detail};
}
constexpr Meaning stopped_by(Cause cause, Detail detail = Detail::none) {
  return {Role::stop, cause, detail};
}
constexpr Meaning kLostPeer{Role::lost_peer, Cause::unknown};

/// The first that fits is taken. Each names the code that prints it.
// clang-format off
constexpr Message kMessages[] = {
    // cudaGetErrorString() in the CUDA runtime, and the driver's line in the kernel's log
    {"uncorrectable (?:ECC|NVLink) error|peer GPU memory over nvlink or a hardware error|fallen off the bus",
     caused_by(Cause::gpu_hardware)},
    // PyTorch's DataLoader.cpp and MapAllocator.cpp, and NCCL's shmutils.cc
    {R"(out of shared memory|insufficient shared memory|unable to (?:write to|resize) file </torch_|unable to allocate shared memory)"
     R"(|Error while creating shared memory segment|failed to extend /dev/shm|No space left on device: '/dev/shm)",
     caused_by(Cause::shared_memory)},
    // Slurm's task_cgroup_memory.c, jobacct_gather.c and srun, PBS, LSF, the kubelet, Linux's oom_kill.c, and Ray's memory monitor
    {R"(Detected \d+ oom[_-]kill event|tasks? [\d,-]+: Out Of Memory|Exceeded (?:job|step) memory limit|job killed: [pv]?mem |TERM_MEMLIMIT|OOMKilled)"
     R"(|exceeded (?:virtual )?memory limit \(\d|low on resource: memory|[Oo]ut of memory: Kill(?:ed)? process|node running low on memory)",
     caused_by(Cause::host_memory)},
    // PyTorch's alloc_cpu.cpp and MapAllocator.cpp, Python and NumPy, and ENOMEM
    {R"(DefaultCPUAllocator: (?:can't allocate|not enough) memory|^(?:_?Array)?MemoryError|\[Errno 12\]|Cannot allocate memory \(12\)|std::bad_alloc)",
     caused_by(Cause::host_memory)},
    // PyTorch's two GPU allocators, the CUDA runtime through PyTorch, NCCL and Triton, and cuBLAS and cuDNN
    {R"((?:CUDA|HIP) out of memory|(?:CUDA|HIP)(?:(?: \w+)? error|\]): out of memory|Cuda failure (?:\d+ )?'out of memory'|Failed to CUDA [cm]alloc)"
     R"(|^OutOfMemoryError: Allocation on device|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED)",
     caused_by(Cause::gpu_memory)},
    // ENOSPC and EDQUOT, and the kubelet
    {"No space left on device|Disk quota exceeded|low on resource: ephemeral-storage", caused_by(Cause::disk)},
    // torch.save's inline_container.cc, which drops errno
    {R"(PytorchStreamWriter failed writing file|inline_container\.cc.*unexpected pos \d+ vs)",
     caused_by(Cause::disk, Detail::write_failed)},
    // Slurm's slurmstepd/req.c and srun, PBS, LSF, and Kubernetes' job controller and scheduler
    {"DUE TO TIME LIMIT|job killed: (?:walltime|cput)|TERM_(?:RUN|CPU)LIMIT|DeadlineExceeded", stopped_by(Cause::time_limit)},
    {"DUE TO PREEMPTION|TERM_PREEMPT|Preempted by |PreemptionByScheduler", stopped_by(Cause::preempted)},
    {"DUE TO JOB REQUEUE", stopped_by(Cause::signal, Detail::requeued)},
    {"DUE TO NODE FAILURE|error: Node failure on |NodeLost", caused_by(Cause::node_failure)},
    {R"(DUE TO TASK FAILURE|\*\*\* .* (?:FAILED \(non-zero|STEPD TERMINATED))", {Role::wrapper, Cause::unknown}},
    {R"(\*\*\* JOB .* CANCELLED AT |TERM_(?:OWNER|ADMIN))", stopped_by(Cause::signal, Detail::cancelled)},
    // Python, torchrun's api.py, Lightning, and a DataLoader's worker that got the same signal
    {R"( CANCELLED AT |^KeyboardInterrupt|^SignalException|SIGTERMException|is killed by signal: (?:Terminated|Interrupt|Hangup))",
     stopped_by(Cause::signal)},
    // NCCL's net_ib, with the names of ibv_event_type_str()
    {"NET/IB.* async (?:fatal |error )?event.*(?:port error|local catastrophic error)",
     {Role::lost_peer, Cause::network, Detail::link_down}},
    {"NET/IB : Unable to open device|Call to ibv_open_device failed", {Role::wrapper, Cause::sockets}},
    // NCCL's socket.cc and bootstrap.cc. A refusal comes from a host that was reached, whose process has gone.
    {R"((?i:connect to \S+ failed(?: with error)?|connect(?:\(\))? (?:to \S+ )?returned) ?:? ?(?:No route to host|Network is unreachable|Connection timed out|Software caused connection abort))"
     "|no socket interface found",
     {Role::lost_peer, Cause::network, Detail::unreachable}},
    // ProcessGroupNCCL.cpp and Gloo's unbound_buffer.cc
    {R"(Watchdog caught collective|watchdog got stuck|Timed out waiting \d+ms|Application timeout caused pair closure)",
     {Role::timeout, Cause::unknown}},
    // Gloo's transport, c10d's store and barrier, torchrun's rendezvous, and NCCL. A peer's death also gives the
    // RDMA error of exhausted retries, so that is no proof of a bad link.
    {"gloo/transport|^Dist(?:Network|Store)Error|^Rendezvous(?:Connection|Timeout|Closed)Error|monitoredBarrier"
     "|ncclRemoteError|remote process exit|communicator was aborted|Connection closed by remote peer"
     "|Got completion from peer|retrieving ncclUniqueId|[sS]ocket(?:Start|Poll)Connect",
     kLostPeer},
    // torchrun, torch.multiprocessing, Ray, torch.distributed.checkpoint, and Accelerate's launcher
    {R"(^(?:ChildFailedError|Process(?:Raised|Exited)Exception|RayTaskError|CheckpointException)|^CalledProcessError.*(?:python|torchrun))"
     R"(|^\w+: Caught \w+ in (?:DataLoader worker|pin memory|replica))",
     {Role::wrapper, Cause::exception}},
    {"^StopIteration|generator raised StopIteration", caused_by(Cause::exception, Detail::data_ran_out)},
    // These are the launch's mistakes, and no kernel has run.
    {"invalid device ordinal|no kernel image is available|driver version is insufficient", caused_by(Cause::exception)},
    {"CUDA error: |unhandled cuda error|Cuda failure", caused_by(Cause::exception, Detail::cuda_error)},
};
// clang-format on

const RE2::Set& patterns() {
  static const RE2::Set kPatterns = [] {
    RE2::Set set(RE2::Latin1, RE2::UNANCHORED);
    for (const Message& each : kMessages) set.Add(each.pattern, nullptr);
    set.Compile();
    return set;
  }();
  return kPatterns;
}

}  // namespace

Meaning meaning_of(std::string_view message, std::string_view frames) {
  std::vector<int> fitting;
  if (patterns().Match({message.data(), message.size()}, &fitting))
    return kMessages[std::ranges::min(fitting)].meaning;
  // Any socket may lose its peer, such as one to a store of data.
  const bool is_in_torch = contains(frames.substr(0, frames.find('\n')), "/torch/");
  const bool is_of_torch =
      message.starts_with("Dist") || (is_in_torch && message.starts_with("RuntimeError"));
  const bool lost_it = contains(message, "by peer") || contains(message, "Broken pipe");
  return is_of_torch && lost_it && !contains(message, "DataLoader") ? kLostPeer : Meaning{};
}

void take_meaning(const Meaning& meaning, JobEnd& end) {
  end.cause = meaning.cause;
  end.detail = meaning.detail;
}

bool is_hardware_xid(double number) {
  // NVIDIA's catalogue: ECC errors, the micro-controller, NVLink, the bus, and the GSP.
  constexpr std::array kNumbers{48, 62, 64, 74, 79, 94, 95, 119, 120, 140, 149};
  return std::ranges::count(kNumbers, number) > 0;
}

std::optional<int> signal_of(std::optional<int> signal, std::optional<int> exit_code) {
  constexpr int kBase = 128;
  return !signal && exit_code > kBase && exit_code <= kBase + SIGSYS ? *exit_code - kBase : signal;
}

bool asks_to_stop(std::optional<int> signal) {
  return signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
}

}  // namespace ampscope
