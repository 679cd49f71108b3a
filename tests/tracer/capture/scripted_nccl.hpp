// Plays NCCL: its NVTX ranges and payloads, its calls to a profiler plugin, and its kernel launches, in
// the order in which NCCL's source makes them.
#pragma once

#include <cupti_driver_cbid.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExtPayload.h>

#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "cupti_stand_in.hpp"
#include "tracer/capture/library/nccl_interface.hpp"

namespace scripted {

namespace nccl = ampscope::capture::nccl;

struct Collective {
  const char* function;  ///< "AllReduce"
  std::size_t count;
  const char* type;
  std::size_t type_bytes;
};

class Nccl {
 public:
  static constexpr std::uint64_t kCommunicator = 0xfeedfacecafebeef;

  /// `version` is the plugin interface's, or 0 for an NCCL that has none.
  Nccl(int version, int rank, int ranks, bool reports_from_callback) : from_callback_(reports_from_callback) {
    const nvtxPayloadSchemaEntry_t of_init[] = {{0, NVTX_PAYLOAD_ENTRY_TYPE_UINT64, "NCCL communicator ID"},
                                                {0, NVTX_PAYLOAD_ENTRY_TYPE_INT, "No. of ranks"},
                                                {}};
    const nvtxPayloadSchemaEntry_t of_call[] = {{0, NVTX_PAYLOAD_ENTRY_TYPE_UINT64, "NCCL communicator ID"},
                                                {0, NVTX_PAYLOAD_ENTRY_TYPE_SIZE, "Message size [bytes]"},
                                                {}};
    call_schema_ = register_schema(of_call);
    push("ncclCommInitRankConfig");
    if (const char* const path = std::getenv("NCCL_PROFILER_PLUGIN"); path != nullptr && version != 0) {
      library_ = ::dlopen(path, RTLD_NOW | RTLD_LOCAL);
      const void* const plugin = library_ != nullptr
                                     ? ::dlsym(library_, ("ncclProfiler_v" + std::to_string(version)).c_str())
                                     : nullptr;
      if (version == 4) v4_ = static_cast<const nccl::PluginV4*>(plugin);
      if (version > 4) v5_ = static_cast<const nccl::PluginV5*>(plugin);
    }
    if (v4_ != nullptr) v4_->init(&context_, &mask_, nullptr, kCommunicator, 1, ranks, rank, nullptr);
    if (v5_ != nullptr) v5_->init(&context_, kCommunicator, &mask_, nullptr, 1, ranks, rank, nullptr);
    const std::uint64_t described[] = {kCommunicator, static_cast<std::uint64_t>(ranks)};
    const nvtxPayloadData_t payload{register_schema(of_init), sizeof described, described};
    nvtxRangePopPayload(domain_, &payload, 1);
  }

  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl() {
    if (v4_ != nullptr) v4_->finalize(context_);
    if (v5_ != nullptr) v5_->finalize(context_);
    if (library_ != nullptr) ::dlclose(library_);
  }

  /// Several are grouped, and share one kernel. Returns the correlation of its launch.
  std::uint32_t run(const std::vector<Collective>& collectives) {
    const bool grouped = collectives.size() > 1;
    if (grouped) {
      push("ncclGroupStart");
      nvtxDomainRangePop(domain_);
    }
    void* group = nullptr;
    std::vector<void*> calls;
    for (const Collective& each : collectives) {
      const std::uint64_t sized[] = {kCommunicator, each.count * each.type_bytes};
      const nvtxPayloadData_t payload{call_schema_, sizeof sized, sized};
      push(std::string("nccl") + each.function, &payload);
      if (calls.empty()) group = start({.type = nccl::kGroupCall, .group_call = {}});
      calls.push_back(start({.type = nccl::kCollectiveCall, .parent = group, .call = {each.function}}));
      stop(calls.back());
      if (grouped) nvtxDomainRangePop(domain_);
    }
    if (grouped) push("ncclGroupEnd");
    if (from_callback_) std::thread([&] { report(collectives, calls); }).join();
    void* const launch = start({.type = nccl::kKernelLaunch, .parent = group});
    const std::uint32_t correlation =
        stand_in::call(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx);
    stop(launch);
    if (!from_callback_) report(collectives, calls);
    stop(group);
    nvtxDomainRangePop(domain_);
    return correlation;
  }

 private:
  std::uint64_t register_schema(const nvtxPayloadSchemaEntry_t* entries) const {
    const nvtxPayloadSchemaAttr_t schema{.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES,
                                         .entries = entries};
    return nvtxPayloadSchemaRegister(domain_, &schema);
  }

  void push(const std::string& function, const nvtxPayloadData_t* payload = nullptr) const {
    const nvtxEventAttributes_t event{
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .payloadType = payload != nullptr ? NVTX_PAYLOAD_TYPE_EXT : 0,
        .reserved0 = 1,
        .payload = {.ullValue = reinterpret_cast<std::uintptr_t>(payload)},
        .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
        .message = {.registered = nvtxDomainRegisterStringA(domain_, function.c_str())}};
    nvtxDomainRangePushEx(domain_, &event);
  }

  void report(const std::vector<Collective>& collectives, const std::vector<void*>& calls) {
    void* const plan = start({.type = nccl::kPlan});
    for (std::size_t index = 0; index < collectives.size(); ++index) {
      const Collective& each = collectives[index];
      const bool as_bytes = each.function == std::string("AllGather");
      stop(start({.type = nccl::kCollective,
                  .parent = v4_ != nullptr ? plan : calls[index],
                  .collective = {.sequence = sequences_[each.function]++,
                                 .function = each.function,
                                 .count = as_bytes ? each.count * each.type_bytes : each.count,
                                 .type = as_bytes ? "ncclInt8" : each.type,
                                 .algorithm = "NVLS",
                                 .protocol = "SIMPLE"}}));
    }
    stop(plan);
  }

  void* start(nccl::Descriptor<std::uint64_t> event) {
    void* handle = nullptr;
    if ((mask_ & event.type) == 0) return handle;
    if (v5_ != nullptr) v5_->start_event(context_, &handle, &event);
    if (v4_ != nullptr) {
      nccl::Descriptor<std::uint8_t> narrow{.type = static_cast<std::uint8_t>(event.type),
                                            .parent = event.parent};
      narrow.collective = event.collective;
      v4_->start_event(context_, &handle, &narrow);
    }
    return handle;
  }

  void stop(void* handle) const {
    if (handle != nullptr) (v4_ != nullptr ? v4_->stop_event : v5_->stop_event)(handle);
  }

  nvtxDomainHandle_t domain_ = nvtxDomainCreateA("NCCL");
  bool from_callback_;
  std::uint64_t call_schema_ = 0;
  void* library_ = nullptr;
  const nccl::PluginV4* v4_ = nullptr;
  const nccl::PluginV5* v5_ = nullptr;
  void* context_ = nullptr;
  int mask_ = 0;
  std::map<std::string, std::uint64_t> sequences_;
};

}  // namespace scripted
