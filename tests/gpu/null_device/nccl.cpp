// NCCL's public functions: communicators, groups and collectives.
#include <unistd.h>

#include <cstdio>
#include <numeric>
#include <sstream>
#include <thread>
#include <utility>

#include "nccl_exchange.hpp"
#include "nccl_tools.hpp"
#include "nccl_types.hpp"

using namespace null_device;
using namespace null_device::nccl;

struct ncclComm {
  ncclComm(const std::string& name, int own_rank, int ranks, bool blocks)
      : rank(own_rank),
        size(ranks),
        is_blocking(blocks),
        mailbox(name, own_rank),
        profiler(std::hash<std::string>()(name), own_rank, ranks) {}

  int rank;
  int size;
  bool is_blocking;
  int device = current_device();
  int splits = 0;
  Mailbox mailbox;
  Profiler profiler;
  std::atomic<int> launches_under_way = 0;
};

namespace {

/// A task, with what it moves between which ranks.
struct Operation {
  Task task;
  std::vector<int> to;
  std::vector<int> from;
  Transfer transfer;
};

/// The operations of a group on one communicator, which share a kernel.
struct Plan {
  ncclComm_t comm;
  cudaStream_t stream;
  std::vector<Operation> operations;
};
thread_local std::vector<Plan> plans;

bool uses_copy_engines(const Task& task) {
  return setting("NULL_DEVICE_NCCL_COPY_ENGINES", 0) != 0 && task.function == std::string_view("AllGather");
}

const char* kernel_name(const Task& task) {
  struct Names : std::map<std::string, std::string> {};
  const std::string function = task.function;
  const std::scoped_lock lock(device_mutex());
  const std::string name =
      task.peer >= 0 ? "ncclDevKernel_SendRecv" : "ncclDevKernel_" + function + "_RING_LL";
  return immortal<Names>().emplace(function, name).first->second.c_str();
}

void launch(const Plan& plan) {
  ncclComm& comm = *plan.comm;
  const Task& first = plan.operations.front().task;
  const bool is_captured = stream_of(plan.stream).capture != nullptr;
  std::vector<Task> tasks;
  std::vector<Transfer> transfers;
  for (const Operation& each : plan.operations) {
    tasks.push_back(each.task);
    // A graph's replay moves no data.
    if (is_captured) continue;
    Transfer& transfer = transfers.emplace_back(each.transfer);
    const bool is_message = each.task.peer >= 0;
    const std::string lane = is_message ? "message" : "collective";
    transfer.signature = std::string(is_message ? "SendRecv" : each.task.function) + " of " +
                         std::to_string(each.task.count * each.task.type_bytes) + " bytes";
    for (const int peer : each.to) transfer.outgoing.push_back(comm.mailbox.next_to(peer, lane));
    for (const int peer : each.from) transfer.incoming.push_back(comm.mailbox.next_from(peer, lane));
  }
  const auto submit = [&](const Call& call, const Work& work) {
    if (is_captured) {
      call.enqueue(plan.stream, work);
    } else {
      enqueue(call, plan.stream, work, std::move(transfers));
    }
  };

  if (comm.size == 1 || uses_copy_engines(first)) {
    // Neither launches a kernel, and the plugin hears of neither.
    Work copy = kernel("NCCL's copy");
    copy.kind = comm.size == 1 ? CUPTI_ACTIVITY_KIND_MEMCPY : CUPTI_ACTIVITY_KIND_MEMCPY2;
    copy.direction = comm.size == 1 ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOD : CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
    copy.bytes = first.count * first.type_bytes;
    submit({"cudaMemcpyAsync", CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020},
           copy);
    return;
  }
  comm.profiler.launch(tasks, [&] {
    DRIVER_CALL(cuLaunchKernelEx);
    count("kernels");
    submit(call, kernel(kernel_name(first)));
  });
}

/// A group with a non-blocking communicator is launched by a new thread.
ncclResult_t leave_group() {
  ncclResult_t result = ncclSuccess;
  end_group([&result] {
    std::vector<Plan> all = std::exchange(plans, {});
    if (std::ranges::all_of(all, [](const Plan& plan) { return plan.comm->is_blocking; })) {
      std::ranges::for_each(all, launch);
      return;
    }
    for (const Plan& plan : all) ++plan.comm->launches_under_way;
    std::thread([all = std::move(all)] {
      for (const Plan& plan : all) {
        current_device() = plan.comm->device;
        launch(plan);
        --plan.comm->launches_under_way;
      }
    }).detach();
    result = ncclInProgress;
  });
  return result;
}

/// One of NCCL's calls, whose operations are added while its range and its own group are open.
class Request {
 public:
  Request(const char* function, std::size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream,
          int peer = -1)
      : comm_(comm),
        stream_(stream),
        type_(element_type(type)),
        task_{function, count, type_.name, type_.bytes, peer},
        range_(std::string("nccl") + function, comm->profiler.call_payload(task_)) {
    begin_call();
  }

  std::size_t bytes() const { return task_.count * type_.bytes; }

  /// Every rank gives `source_bytes` to every other.
  ncclResult_t exchange(Transfer transfer) {
    std::vector<int> everyone(comm_->size);
    std::iota(everyone.begin(), everyone.end(), 0);
    add({task_, everyone, everyone, std::move(transfer)});
    return leave_group();
  }

  /// The target gets the reduction of part number `part` of each rank's `parts`.
  ncclResult_t reduce(const void* source, void* target, ncclRedOp_t op, int part = 0, int parts = 1) {
    const auto combine = [reduce = type_.reduce, count = task_.count, part, op](const auto& ranks,
                                                                                char* result) {
      reduce(ranks, part * count, count, op, result);
    };
    return exchange({.source = source,
                     .source_bytes = parts * bytes(),
                     .target = target,
                     .target_bytes = target != nullptr ? bytes() : 0,
                     .combine = combine});
  }

  void send(const void* source, int peer) {
    add({message("Send", peer), {peer}, {}, {.source = source, .source_bytes = bytes()}});
  }

  void receive(void* target, int peer) {
    add({message("Recv", peer),
         {},
         {peer},
         {.target = target, .target_bytes = bytes(), .combine = concatenate}});
  }

  static void concatenate(const std::vector<std::string>& parts, char* target) {
    for (const std::string& part : parts) target = std::ranges::copy(part, target).out;
  }

 private:
  Task message(const char* function, int peer) const {
    return {function,         task_.count, task_.type,
            task_.type_bytes, peer,        task_.peer < 0 ? task_.function : nullptr};
  }

  void add(Operation operation) {
    if (comm_->size > 1 && !uses_copy_engines(operation.task))
      comm_->profiler.append(operation.task, stream_of(stream_).capture != nullptr);
    auto plan = std::ranges::find(plans, comm_, &Plan::comm);
    if (plan == plans.end()) plan = plans.insert(plan, {comm_, stream_});
    plan->operations.push_back(std::move(operation));
  }

  ncclComm_t comm_;
  cudaStream_t stream_;
  const ElementType& type_;
  Task task_;
  Range range_;
};

ncclResult_t create(const char* function, ncclComm_t* comm, int size, const ncclUniqueId& id, int rank,
                    const ncclConfig_t* config) {
  Range range(function);
  *comm = new ncclComm(id.internal, rank, size, config == nullptr || config->blocking != 0);
  gather_on_host((*comm)->mailbox, size, "here");
  range.end_with((*comm)->profiler.creation_payload());
  return ncclSuccess;
}

ncclResult_t destroy(const char* function, ncclComm_t comm) {
  const Range range(function, comm->profiler.creation_payload());
  wait_until([comm] { return comm->launches_under_way == 0; });
  delete comm;
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::snprintf(id->internal, sizeof id->internal, "null-nccl-%d-%ld", ::getpid(), now());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return create(__func__, comm, size, id, rank, nullptr);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return create(__func__, comm, size, id, rank, config);
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t* comm, ncclConfig_t* config) {
  Range range(__func__);
  const std::string name =
      parent->mailbox.name() + '+' + std::to_string(parent->splits++) + '+' + std::to_string(color);
  const auto wishes =
      gather_on_host(parent->mailbox, parent->size, std::to_string(color) + ' ' + std::to_string(key));
  *comm = nullptr;
  if (color == NCCL_SPLIT_NOCOLOR) return ncclSuccess;
  int rank = 0;
  int size = 0;
  for (int peer = 0; peer < parent->size; ++peer) {
    int peer_color = 0;
    int peer_key = 0;
    std::istringstream(wishes[peer]) >> peer_color >> peer_key;
    if (peer_color != color) continue;
    ++size;
    if (std::pair(peer_key, peer) < std::pair(key, parent->rank)) ++rank;
  }
  *comm = new ncclComm(name, rank, size, config != nullptr ? config->blocking != 0 : parent->is_blocking);
  // NCCL gives the new communicator's id beside the parent's size and rank.
  Range::Payload payload = parent->profiler.creation_payload();
  payload.front() = (*comm)->profiler.creation_payload().front();
  range.end_with(payload);
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t /*comm*/) { return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return destroy(__func__, comm); }
ncclResult_t ncclCommAbort(ncclComm_t comm) { return destroy(__func__, comm); }

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->launches_under_way > 0 ? ncclInProgress : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  *size = comm->size;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  *rank = comm->rank;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  const Range range(__func__);
  begin_group();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const Range range(__func__);
  return leave_group();
}

ncclResult_t ncclAllReduce(const void* source, void* target, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Request("AllReduce", count, type, comm, stream).reduce(source, target, op);
}

ncclResult_t ncclReduce(const void* source, void* target, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return Request("Reduce", count, type, comm, stream)
      .reduce(source, comm->rank == root ? target : nullptr, op);
}

ncclResult_t ncclReduceScatter(const void* source, void* target, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Request("ReduceScatter", count, type, comm, stream)
      .reduce(source, target, op, comm->rank, comm->size);
}

ncclResult_t ncclAllGather(const void* source, void* target, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  Request request("AllGather", count, type, comm, stream);
  return request.exchange({.source = source,
                           .source_bytes = request.bytes(),
                           .target = target,
                           .target_bytes = request.bytes() * comm->size,
                           .combine = Request::concatenate});
}

ncclResult_t ncclBroadcast(const void* source, void* target, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  Request request("Broadcast", count, type, comm, stream);
  const bool is_root = comm->rank == root;
  return request.exchange({.source = source,
                           .source_bytes = is_root ? request.bytes() : 0,
                           .target = target,
                           .target_bytes = is_root && source == target ? 0 : request.bytes(),
                           .combine = Request::concatenate});
}

ncclResult_t ncclBcast(void* data, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(data, data, count, type, root, comm, stream);
}

ncclResult_t ncclAlltoAll(const void* source, void* target, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  Request request("AlltoAll", count, type, comm, stream);
  for (int peer = 0; peer < comm->size; ++peer) {
    request.send(static_cast<const char*>(source) + peer * request.bytes(), peer);
    request.receive(static_cast<char*>(target) + peer * request.bytes(), peer);
  }
  return leave_group();
}

ncclResult_t ncclSend(const void* source, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  Request request("Send", count, type, comm, stream, peer);
  request.send(source, peer);
  return leave_group();
}

ncclResult_t ncclRecv(void* target, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  Request request("Recv", count, type, comm, stream, peer);
  request.receive(target, peer);
  return leave_group();
}
