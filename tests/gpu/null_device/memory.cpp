// Device and pinned memory. Bytes move at the call, however far behind the stream's timeline is, unless a
// pending collective holds the stream up.
#include <cuda.h>
#include <sys/mman.h>

#include <cstring>
#include <string>

#include "backlog.hpp"
#include "capacity.hpp"
#include "races.hpp"

using namespace null_device;

namespace {

constexpr std::size_t kSpace = std::size_t{1} << 38;
constexpr std::size_t kDeviceAlignment = 2 << 20;
constexpr std::size_t kPage = 4096;
constexpr Time kCopyNs = 1000;

struct Block {
  std::size_t bytes = 0;
  int device = cudaInvalidDeviceId;
  cudaMemoryType type = cudaMemoryTypeUnregistered;
};

struct Memory {
  Memory() {
    void* const all =
        ::mmap(nullptr, 2 * kSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    space = static_cast<char*>(all);
    if (all == MAP_FAILED || ::mprotect(space + kSpace, kSpace, PROT_READ | PROT_WRITE) != 0) std::abort();
  }

  /// The lower half has the device addresses, and cannot be touched. The upper half has their bytes.
  char* space;
  std::size_t used = 0;
  std::map<const char*, Block> blocks;
};
Memory& memory() { return immortal<Memory>(); }

Block block_of(const void* address) {
  const std::scoped_lock lock(device_mutex());
  const auto next = memory().blocks.upper_bound(static_cast<const char*>(address));
  if (next == memory().blocks.begin()) return {};
  const auto& [start, block] = *std::prev(next);
  return address < start + block.bytes ? block : Block{};
}

/// Null if there are no more. None is ever used twice.
char* reserve_addresses(std::size_t bytes) {
  const std::scoped_lock lock(device_mutex());
  if (memory().used + bytes > kSpace) return nullptr;
  char* const start = memory().space + memory().used;
  memory().used += (bytes / kDeviceAlignment + 1) * kDeviceAlignment;
  return start;
}

cudaError_t remember(void* address, std::size_t bytes, cudaMemoryType type) {
  const std::scoped_lock lock(device_mutex());
  open_context(current_device());
  memory().blocks[static_cast<char*>(address)] = {bytes, current_device(), type};
  return cudaSuccess;
}

cudaError_t forget(void* address) {
  const std::scoped_lock lock(device_mutex());
  memory().blocks.erase(static_cast<char*>(address));
  return cudaSuccess;
}

cudaError_t copy(const Call& call, void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  const cudaMemoryType source = block_of(from).type;
  const cudaMemoryType target = block_of(to).type;
  // CUDA may make the host wait for these, whatever the call's name says.
  if (source == cudaMemoryTypeUnregistered || target == cudaMemoryTypeUnregistered) count("pageable_copies");
  const auto direction = source != cudaMemoryTypeDevice   ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD
                         : target != cudaMemoryTypeDevice ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOH
                                                          : CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
  const cudaError_t error = call.enqueue(
      stream, {{.kind = CUPTI_ACTIVITY_KIND_MEMCPY, .bytes = bytes, .direction = direction}, kCopyNs});
  if (source == cudaMemoryTypeDevice) touch(stream, from, bytes, Access::reads, "a copy");
  if (target == cudaMemoryTypeDevice) touch(stream, to, bytes, Access::writes, "a copy");
  // CUDA copies pageable memory before it returns: to a staging buffer, or after waiting for the stream.
  if (target == cudaMemoryTypeUnregistered) wait_while_held_up(stream);
  if (source == cudaMemoryTypeUnregistered && target != source && is_held_up(stream)) {
    in_order(stream, [to, staged = std::string(host_view(from), bytes)] {
      staged.copy(host_view(to), staged.size());
    });
  } else {
    in_order(stream, [=] { std::memmove(host_view(to), host_view(from), bytes); });
  }
  return error;
}

cudaError_t fill(const Call& call, void* to, int value, std::size_t bytes, cudaStream_t stream) {
  const cudaError_t error =
      call.enqueue(stream, {{.kind = CUPTI_ACTIVITY_KIND_MEMSET, .bytes = bytes}, kCopyNs});
  touch(stream, to, bytes, Access::writes, "a memset");
  in_order(stream, [=] { std::memset(host_view(to), value, bytes); });
  return error;
}

}  // namespace

char* null_device::host_view(const void* address) {
  char* const bytes = static_cast<char*>(const_cast<void*>(address));
  return bytes >= memory().space && bytes < memory().space + kSpace ? bytes + kSpace : bytes;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  RUNTIME_CALL(cudaMalloc, v3020);
  const std::scoped_lock lock(device_mutex());
  if (bytes > free_memory(current_device())) return last_error() = cudaErrorMemoryAllocation;
  *address = reserve_addresses(bytes);
  if (*address == nullptr) return fail(cudaErrorMemoryAllocation, "out of addresses");
  if (!take_memory(current_device(), bytes)) return last_error() = cudaErrorMemoryAllocation;
  return remember(*address, bytes, cudaMemoryTypeDevice);
}

cudaError_t cudaFree(void* address) {
  RUNTIME_CALL(cudaFree, v3020);
  wait_for_backlog();
  if (const Block block = block_of(address); block.type == cudaMemoryTypeDevice) {
    ::madvise(host_view(address), block.bytes, MADV_DONTNEED);
    give_back_memory(block.device, block.bytes);
  }
  return forget(address);
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  RUNTIME_CALL(cudaHostAlloc, v3020);
  *address = std::aligned_alloc(kPage, (bytes / kPage + 1) * kPage);
  return remember(*address, bytes, cudaMemoryTypeHost);
}

cudaError_t cudaFreeHost(void* address) {
  REFUSE_IF_FORKED();
  wait_for_backlog();
  forget(address);
  std::free(address);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned /*flags*/) {
  return remember(address, bytes, cudaMemoryTypeHost);
}

cudaError_t cudaHostUnregister(void* address) { return forget(address); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const Block block = block_of(address);
  *attributes = {block.type, block.device, const_cast<void*>(address), const_cast<void*>(address)};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = free_memory(current_device());
  *total = total_memory();
  return cudaSuccess;
}

// Expandable segments map pieces of memory into a range of addresses. A piece's bytes are those of its
// address, and are lost when it is unmapped.

CUresult cuMemAddressReserve(CUdeviceptr* start, size_t bytes, size_t /*alignment*/, CUdeviceptr /*wanted*/,
                             unsigned long long /*flags*/) {
  char* const addresses = reserve_addresses(bytes);
  if (addresses == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  *start = reinterpret_cast<CUdeviceptr>(addresses);
  return static_cast<CUresult>(remember(addresses, bytes, cudaMemoryTypeDevice));
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t /*bytes*/) {
  return static_cast<CUresult>(forget(reinterpret_cast<void*>(start)));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  if (!take_memory(properties->location.id, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = bytes * kDevices + properties->location.id;
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  give_back_memory(static_cast<int>(handle % kDevices), handle / kDevices);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr /*start*/, size_t /*bytes*/, size_t /*offset*/,
                  CUmemGenericAllocationHandle /*handle*/, unsigned long long /*flags*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr /*start*/, size_t /*bytes*/, const CUmemAccessDesc* /*rights*/,
                        size_t /*count*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, size_t bytes) {
  ::madvise(host_view(reinterpret_cast<void*>(start)), bytes, MADV_DONTNEED);
  return CUDA_SUCCESS;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/) {
  RUNTIME_CALL(cudaMemcpy, v3020);
  wait_while_held_up(nullptr);
  return copy(call, to, from, bytes, nullptr);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  RUNTIME_CALL(cudaMemcpyAsync, v3020);
  return copy(call, to, from, bytes, stream);
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  RUNTIME_CALL(cudaMemset, v3020);
  return fill(call, to, value, bytes, nullptr);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  RUNTIME_CALL(cudaMemsetAsync, v3020);
  return fill(call, to, value, bytes, stream);
}
