#include "tracer/capture/library/cupti_decoder.hpp"

#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>

#include <algorithm>

namespace ampscope::capture {
namespace {

using spool::Direction;
using spool::Kind;

/// Calls' names have ids from here on, and kernels' names below.
constexpr std::uint64_t kFirstCallName = std::uint64_t{1} << 32;

static_assert(offsetof(CUpti_ActivityKernel9, start) == 16 &&
              offsetof(CUpti_ActivityKernel9, correlationId) == 92 &&
              offsetof(CUpti_ActivityKernel9, name) == 104 &&
              offsetof(CUpti_ActivityKernel9, graphId) == 156 &&
              offsetof(CUpti_ActivityKernel10, graphId) == 156);

Direction direction_of(std::uint8_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOA:
      return Direction::host_to_device;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOH:
      return Direction::device_to_host;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOA:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOA:
      return Direction::device_to_device;
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP:
      return Direction::peer;
    default:
      return Direction::other;
  }
}

template <typename Record>
const Record& as(const CUpti_Activity& record) {
  return reinterpret_cast<const Record&>(record);
}

}  // namespace

template <typename Record>
spool::GpuWork CuptiDecoder::work_of(const Record& record) const {
  return {clock_.convert(record.start),
          clock_.convert(record.end),
          record.deviceId,
          record.streamId,
          record.correlationId,
          record.graphId};
}

void CuptiDecoder::compare_clocks() {
  if (api_.takes_a_clock()) return;
  const auto [own, cupti] = tightest_pair([this] { return recorder_.now(); },
                                          [this] {
                                            std::uint64_t time = 0;
                                            api_.timestamp(&time);
                                            return static_cast<std::int64_t>(time);
                                          });
  if (clock_.add({.cupti = cupti, .own = own})) return;
  recorder_.note("gpu_clock_stepped",
                 "the system clock was changed while CUPTI was using it, so kernels in that second may have "
                 "wrong times");
}

std::span<const CUpti_CallbackId> CuptiDecoder::trivial_calls(CUpti_CallbackDomain domain) {
  static constexpr CUpti_CallbackId kRuntime[] = {
      CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020,
      CUPTI_RUNTIME_TRACE_CBID_cudaSetDevice_v3020,
      CUPTI_RUNTIME_TRACE_CBID_cudaGetLastError_v3020,
      CUPTI_RUNTIME_TRACE_CBID_cudaPeekAtLastError_v3020,
      CUPTI_RUNTIME_TRACE_CBID_cudaEventQuery_v3020,
      CUPTI_RUNTIME_TRACE_CBID_cudaDeviceGetAttribute_v5000,
      CUPTI_RUNTIME_TRACE_CBID_cudaStreamIsCapturing_v10000,
      CUPTI_RUNTIME_TRACE_CBID_cudaStreamGetCaptureInfo_v2_v11030,
      CUPTI_RUNTIME_TRACE_CBID_cudaStreamGetCaptureInfo_v12030,
      CUPTI_RUNTIME_TRACE_CBID_cudaThreadExchangeStreamCaptureMode_v10010};
  static constexpr CUpti_CallbackId kDriver[] = {
      CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent,       CUPTI_DRIVER_TRACE_CBID_cuCtxGetDevice,
      CUPTI_DRIVER_TRACE_CBID_cuDeviceGetAttribute,  CUPTI_DRIVER_TRACE_CBID_cuDevicePrimaryCtxGetState,
      CUPTI_DRIVER_TRACE_CBID_cuPointerGetAttribute, CUPTI_DRIVER_TRACE_CBID_cuKernelGetAttribute,
      CUPTI_DRIVER_TRACE_CBID_cuGetProcAddress,      CUPTI_DRIVER_TRACE_CBID_cuGetProcAddress_v2};
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) return kRuntime;
  return kDriver;
}

void CuptiDecoder::decode(std::span<std::uint8_t> buffer) {
  if (buffer.empty() || recorder_.stopped()) return;
  compare_clocks();
  CUpti_Activity* record = nullptr;
  CUptiResult result = CUPTI_SUCCESS;
  while ((result = api_.next_record(buffer.data(), buffer.size(), &record)) == CUPTI_SUCCESS) decode(*record);
  // The iterator gives up at a record that CUPTI has not finished.
  if (result != CUPTI_ERROR_MAX_LIMIT_REACHED) ++untimed_;
  if (untimed_ > 0) {
    recorder_.note("gpu_records_incomplete",
                   "CUPTI records have no times, as for work still running at exit, and were left out",
                   std::exchange(untimed_, 0));
  }
}

void CuptiDecoder::decode(const CUpti_Activity& record) {
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return add_kernel(as<CUpti_ActivityKernel9>(record));
    case CUPTI_ACTIVITY_KIND_RUNTIME:
      return add_call(as<CUpti_ActivityAPI>(record), CUPTI_CB_DOMAIN_RUNTIME_API);
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return add_call(as<CUpti_ActivityAPI>(record), CUPTI_CB_DOMAIN_DRIVER_API);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return add_copy(as<CUpti_ActivityMemcpy5>(record),
                      direction_of(as<CUpti_ActivityMemcpy5>(record).copyKind));
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return add_copy(as<CUpti_ActivityMemcpyPtoP4>(record), Direction::peer);
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return add_copy(as<CUpti_ActivityMemset4>(record), Direction::memset);
    case CUPTI_ACTIVITY_KIND_DEVICE:
      return add_device(as<CUpti_ActivityDevice5>(record));
    default:
      return;
  }
}

void CuptiDecoder::add_kernel(const CUpti_ActivityKernel9& kernel) {
  if (!is_timed(kernel.start, kernel.end)) return;
  prepare_stream();
  const std::uint64_t name = kernel_name(kernel.name != nullptr ? kernel.name : "");
  stream_.append(Kind::kernel, spool::Kernel{work_of(kernel), name,
                                             std::int64_t{kernel.gridX} * kernel.gridY * kernel.gridZ});
}

template <typename Transfer>
void CuptiDecoder::add_copy(const Transfer& transfer, Direction direction) {
  if (!is_timed(transfer.start, transfer.end)) return;
  prepare_stream();
  stream_.append(Kind::copy,
                 spool::Copy{work_of(transfer), static_cast<std::int64_t>(transfer.bytes), direction});
}

void CuptiDecoder::add_call(const CUpti_ActivityAPI& call, CUpti_CallbackDomain domain) {
  const CUpti_CallbackId id = call.cbid;
  if (std::ranges::count(trivial_calls(domain), id) > 0 || !is_timed(call.start, call.end)) return;
  latest_call_ = std::max(latest_call_, clock_.convert(call.end));
  prepare_stream();
  stream_.append(Kind::api_call, spool::ApiCall{clock_.convert(call.start), clock_.convert(call.end),
                                                call.threadId, call.correlationId, call_name(domain, id)});
}

void CuptiDecoder::add_device(const CUpti_ActivityDevice5& device) {
  if (device.isCudaVisible == 0) return;
  spool::Device record{.device = device.id};
  std::memcpy(record.uuid, &device.uuid, sizeof record.uuid);
  recorder_.append(Kind::device, record, device.name != nullptr ? device.name : "");
}

void CuptiDecoder::prepare_stream() {
  if (!recorder_.follow_segments(stream_)) return;
  // Each segment has its own names, so that it can be read without the others.
  kernel_names_.clear();
  call_names_.clear();
}

bool CuptiDecoder::is_timed(std::uint64_t start, std::uint64_t end) {
  const bool timed = start != 0 && end >= start;
  if (!timed) ++untimed_;
  return timed;
}

std::uint64_t CuptiDecoder::kernel_name(std::string_view name) {
  if (const auto found = kernel_names_.find(name); found != kernel_names_.end()) return found->second;
  const std::uint64_t id = kernel_names_.size();
  kernel_names_.emplace(name, id);
  stream_.append(Kind::gpu_name, spool::Id{id}, name);
  return id;
}

std::uint64_t CuptiDecoder::call_name(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const auto [entry, added] = call_names_.try_emplace({domain, id}, kFirstCallName + call_names_.size());
  if (added) {
    const char* found = nullptr;
    api_.callback_name(domain, id, &found);
    std::string_view name = found != nullptr ? found : "(unknown call)";
    // The runtime's names end in the release that added them: cudaLaunchKernel_v7000.
    const std::size_t suffix = name.rfind("_v");
    if (suffix != std::string_view::npos && name.size() - suffix > 5) name = name.substr(0, suffix);
    stream_.append(Kind::gpu_name, spool::Id{entry->second}, name);
  }
  return entry->second;
}

}  // namespace ampscope::capture
