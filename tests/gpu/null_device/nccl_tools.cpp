#include "nccl_tools.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <mutex>
#include <string_view>
#include <thread>
#include <utility>

namespace null_device::nccl {
namespace {

constexpr const char* kCommunicatorEntry = "NCCL communicator ID";

nvtxDomainHandle_t domain() {
  static const auto handle = nvtxDomainCreateA("NCCL");
  return handle;
}

/// A payload as NVTX takes it.
class PackedPayload {
 public:
  explicit PackedPayload(const Range::Payload& payload) {
    std::vector<std::string_view> names;
    for (const auto& [name, value] : payload) {
      names.emplace_back(name);
      values_.push_back(value);
    }
    data_ = {schema_of(names), values_.size() * sizeof(std::uint64_t), values_.data()};
  }

  const nvtxPayloadData_t* data() const { return &data_; }

 private:
  struct Schemas {
    std::mutex mutex;
    std::map<std::vector<std::string_view>, std::uint64_t> ids;
  };

  static std::uint64_t schema_of(const std::vector<std::string_view>& names) {
    auto& schemas = immortal<Schemas>();
    const std::scoped_lock lock(schemas.mutex);
    const auto [known, is_new] = schemas.ids.try_emplace(names);
    if (!is_new) return known->second;
    // An empty entry ends the list.
    std::vector<nvtxPayloadSchemaEntry_t> entries(names.size() + 1);
    std::ranges::transform(names, entries.begin(), [](std::string_view name) {
      return nvtxPayloadSchemaEntry_t{
          0, NVTX_PAYLOAD_ENTRY_TYPE_UINT64,
          name.data()};  // NOLINT(bugprone-suspicious-stringview-data-usage): a literal
    });
    const nvtxPayloadSchemaAttr_t layout{.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES,
                                         .entries = entries.data()};
    known->second = nvtxPayloadSchemaRegister(domain(), &layout);
    return known->second;
  }

  std::vector<std::uint64_t> values_;
  nvtxPayloadData_t data_{};
};

/// NCCL counts a thread's groups twice, and only its own groups raise the profiler's count. So the event of
/// a group that holds others stops early, and later calls begin a new one.
struct Nesting {
  int depth = 0;
  int profiler_depth = 0;
  Profiler* profiler = nullptr;
  void* event = nullptr;
};
thread_local Nesting nesting;

bool is_reported(const Task& task) {
  constexpr long kFirstToHideBroadcasts = 22907;
  return behaviour().version < kFirstToHideBroadcasts || task.function != std::string_view("Broadcast");
}

int interface_version() {
  const long version = behaviour().version;
  return version >= 22902 ? 6 : version >= 22803 ? 5 : version >= 22703 ? 4 : 3;
}

}  // namespace

Behaviour& behaviour() { return immortal<Behaviour>(); }

Range::Range(const std::string& function, const Payload& payload) {
  nvtxEventAttributes_t event{
      .version = NVTX_VERSION,
      .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
      .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
      .message = {.registered = nvtxDomainRegisterStringA(domain(), function.c_str())}};
  if (payload.empty()) {
    nvtxDomainRangePushEx(domain(), &event);
    return;
  }
  const PackedPayload packed(payload);
  event.payloadType = NVTX_PAYLOAD_TYPE_EXT;
  event.reserved0 = 1;
  event.payload.ullValue = reinterpret_cast<std::uintptr_t>(packed.data());
  nvtxDomainRangePushEx(domain(), &event);
}

Range::~Range() {
  if (closing_.empty()) {
    nvtxDomainRangePop(domain());
  } else {
    nvtxRangePopPayload(domain(), PackedPayload(closing_).data(), 1);
  }
}

Profiler::Profiler(std::uint64_t communicator, int rank, int ranks)
    : communicator_(communicator), rank_(rank), ranks_(ranks) {
  const char* const path = std::getenv("NCCL_PROFILER_PLUGIN");
  library_ = path != nullptr ? ::dlopen(path, RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (library_ == nullptr) return;
  const void* const found =
      ::dlsym(library_, ("ncclProfiler_v" + std::to_string(interface_version())).c_str());
  if (found == nullptr) return;
  if (interface_version() == 4) {
    v4_ = static_cast<const plugin::PluginV4*>(found);
    v4_->init(&context_, &mask_, nullptr, communicator, 1, ranks, rank, nullptr);
  } else {
    v5_ = static_cast<const plugin::PluginV5*>(found);
    v5_->init(&context_, communicator, &mask_, nullptr, 1, ranks, rank, nullptr);
  }
}

Profiler::~Profiler() {
  if (v4_ != nullptr) v4_->finalize(context_);
  if (v5_ != nullptr) v5_->finalize(context_);
  if (library_ != nullptr) ::dlclose(library_);
}

Range::Payload Profiler::creation_payload() const {
  return {{kCommunicatorEntry, communicator_}, {"No. of ranks", ranks_}, {"Rank", rank_}};
}

Range::Payload Profiler::call_payload(const Task& task) const {
  Range::Payload payload{{kCommunicatorEntry, communicator_},
                         {"Message size [bytes]", task.count * task.type_bytes}};
  if (task.peer >= 0 && task.part_of == nullptr) payload.emplace_back("Peer rank", task.peer);
  return payload;
}

void Profiler::append(Task& task, bool is_captured) {
  if (v5_ == nullptr) return;
  if (nesting.profiler_depth == 0) {
    nesting.event = start({.type = plugin::kGroupCall, .group_call = {is_captured, nesting.depth}});
    nesting.profiler = this;
    nesting.profiler_depth = nesting.depth;
  }
  task.group_event = nesting.event;
  task.call_event = start({.type = task.peer >= 0 ? plugin::kPointToPointCall : plugin::kCollectiveCall,
                           .parent = task.group_event,
                           .call = {task.part_of != nullptr ? task.part_of : task.function}});
  stop(task.call_event);
}

void Profiler::launch(std::vector<Task> tasks, const std::function<void()>& launch) {
  std::erase_if(tasks, [](const Task& task) { return !is_reported(task); });
  if (tasks.empty()) return launch();
  // NCCL plans collectives first, then its sends and receives peer by peer.
  std::ranges::stable_sort(tasks, {}, [](const Task& task) {
    return std::pair(task.peer, task.function == std::string_view("Recv"));
  });
  if (behaviour().reports_from_callback) std::thread([&] { report(tasks); }).join();
  void* const event = start({.type = plugin::kKernelLaunch, .parent = tasks.front().group_event});
  launch();
  stop(event);
  if (!behaviour().reports_from_callback) report(tasks);
}

void Profiler::report(const std::vector<Task>& tasks) {
  void* const plan = start({.type = plugin::kPlan});
  for (const Task& task : tasks) {
    void* const parent = v4_ != nullptr ? plan : task.call_event;
    if (task.peer >= 0) {
      stop(
          start({.type = plugin::kPointToPoint,
                 .parent = parent,
                 .point_to_point = {
                     .function = task.function, .type = task.type, .count = task.count, .peer = task.peer}}));
      continue;
    }
    const std::string function = task.function;
    const bool as_bytes = function == "AllGather" || function == "Broadcast";
    stop(start({.type = plugin::kCollective,
                .parent = parent,
                .collective = {.sequence = sequences_[function]++,
                               .function = task.function,
                               .count = as_bytes ? task.count * task.type_bytes : task.count,
                               .type = as_bytes ? "ncclInt8" : task.type,
                               .algorithm = "NVLS",
                               .protocol = "SIMPLE"}}));
  }
  stop(plan);
}

void* Profiler::start(plugin::Descriptor<std::uint64_t> event) {
  void* handle = nullptr;
  if ((mask_ & event.type) == 0) return handle;
  if (v5_ != nullptr) v5_->start_event(context_, &handle, &event);
  if (v4_ != nullptr) {
    plugin::Descriptor<std::uint8_t> narrow{.type = static_cast<std::uint8_t>(event.type),
                                            .parent = event.parent};
    narrow.collective = event.collective;  // The union's largest member.
    v4_->start_event(context_, &handle, &narrow);
  }
  return handle;
}

void Profiler::stop(void* event) const {
  if (event != nullptr) (v4_ != nullptr ? v4_->stop_event : v5_->stop_event)(event);
}

void begin_group() { ++nesting.depth; }

void begin_call() {
  if (nesting.profiler_depth > 0) ++nesting.profiler_depth;
  begin_group();
}

void end_group(const std::function<void()>& launch_all) {
  if (nesting.profiler_depth > 0) --nesting.profiler_depth;
  if (--nesting.depth == 0) launch_all();
  if (nesting.profiler_depth == 0 && nesting.event != nullptr)
    nesting.profiler->stop(std::exchange(nesting.event, nullptr));
}

}  // namespace null_device::nccl
