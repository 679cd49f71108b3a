// libcudart's streams, events and graphs.
#include <cuda.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "races.hpp"

using namespace null_device;

namespace {

struct Event {
  int device = 0;
  Completion completion;
  Graph* capture = nullptr;
};
Event& event_of(cudaEvent_t handle) { return *reinterpret_cast<Event*>(handle); }
Graph& graph_of(void* handle) { return *static_cast<Graph*>(handle); }

thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
std::atomic<int> strict_captures = 0;

bool capture_forbids() { return strict_captures > 0 && capture_mode == cudaStreamCaptureModeGlobal; }
cudaError_t refuse_in_capture() {
  return fail(cudaErrorStreamCaptureUnsupported, "a wait or a query during a capture");
}

Completion copy_of(const Completion& shared) {
  const std::scoped_lock lock(device_mutex());
  return shared;
}

cudaError_t wait_for(Completion completion) {
  wait_until([&] { return completion.settle(); });
  std::this_thread::sleep_for(std::chrono::nanoseconds(completion.time - now()));
  host_has_seen(completion);
  return cudaSuccess;
}

cudaError_t query(Completion completion) {
  if (!completion.settle() || completion.time > now()) return cudaErrorNotReady;
  host_has_seen(completion);
  return cudaSuccess;
}

cudaStreamCaptureStatus capture_status(cudaStream_t stream) {
  return stream_of(stream).capture != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
}

}  // namespace

cudaError_t cudaDeviceSynchronize() {
  RUNTIME_CALL(cudaDeviceSynchronize, v3020);
  if (capture_forbids()) return refuse_in_capture();
  open_context(current_device());
  Completion all;
  std::unique_lock lock(device_mutex());
  for (const Stream* stream : streams()) {
    if (stream->device == current_device()) all.follow(stream->tail);
  }
  lock.unlock();
  return wait_for(all);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  give(least, 0);
  return give(greatest, -5);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int priority) {
  REFUSE_IF_FORKED();
  return give(stream, make_stream(priority));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return give(priority, stream_of(stream).priority);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  REFUSE_IF_FORKED();
  return query(copy_of(stream_of(stream).tail));
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  RUNTIME_CALL(cudaStreamSynchronize, v3020);
  const Stream& stream = stream_of(handle);
  return stream.capture != nullptr ? refuse_in_capture() : wait_for(copy_of(stream.tail));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned /*flags*/) {
  RUNTIME_CALL(cudaStreamWaitEvent, v3020);
  const std::scoped_lock lock(device_mutex());
  Stream& stream = stream_of(handle);
  if (event_of(event).capture != nullptr) stream.capture = event_of(event).capture;
  stream.tail.follow(event_of(event).completion);
  stream.tail.settle();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  RUNTIME_CALL(cudaEventCreateWithFlags, v3020);
  open_context(current_device());
  return give(event, reinterpret_cast<cudaEvent_t>(new Event{current_device()}));
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  REFUSE_IF_FORKED();
  delete &event_of(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  RUNTIME_CALL(cudaEventRecord, v3020);
  const std::scoped_lock lock(device_mutex());
  const Stream& stream = stream_of(stream_handle);
  Event& event = event_of(handle);
  if (stream.device != event.device)
    return fail(cudaErrorInvalidResourceHandle, "an event was recorded on another device's stream");
  event = {stream.device, stream.tail, stream.capture};
  event.completion.follow({now()});
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  REFUSE_IF_FORKED();
  if (capture_forbids() || event_of(event).capture != nullptr) return refuse_in_capture();
  return query(copy_of(event_of(event).completion));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  RUNTIME_CALL(cudaEventSynchronize, v3020);
  if (capture_forbids() || event_of(event).capture != nullptr) return refuse_in_capture();
  return wait_for(copy_of(event_of(event).completion));
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t from, cudaEvent_t to) {
  Completion start = copy_of(event_of(from).completion);
  Completion end = copy_of(event_of(to).completion);
  if (!start.settle() || !end.settle()) return cudaErrorNotReady;
  return give(milliseconds, static_cast<double>(end.time - start.time) / 1e6);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const std::scoped_lock lock(device_mutex());
  static std::uint32_t graphs = 0;
  if (mode == cudaStreamCaptureModeGlobal) ++strict_captures;
  stream_of(stream).capture = new Graph{++graphs};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t origin, cudaGraph_t* result) {
  const std::scoped_lock lock(device_mutex());
  Graph* const graph = stream_of(origin).capture;
  for (Stream* stream : streams()) {
    if (stream->capture == graph) stream->capture = nullptr;
  }
  strict_captures = 0;
  return give(result, reinterpret_cast<cudaGraph_t>(graph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  REFUSE_IF_FORKED();
  return give(status, capture_status(stream));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*dependencies*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* dependency_count) {
  Graph* const capture = stream_of(stream).capture;
  give(id, capture != nullptr ? capture->id : 0);
  give(graph, reinterpret_cast<cudaGraph_t>(capture));
  give(dependency_count, 0);
  return give(status, capture_status(stream));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* /*nodes*/, size_t* node_count) {
  return give(node_count, graph_of(graph).nodes.size());
}

extern "C" {

// The hook asks the driver for these, because a job's runtime may be linked statically.
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* /*id*/,
                                   CUgraph* graph, const CUgraphNode** /*dependencies*/, size_t* /*count*/) {
  give(graph, reinterpret_cast<CUgraph>(stream_of(stream).capture));
  give(status, static_cast<CUstreamCaptureStatus>(capture_status(stream)));
  return CUDA_SUCCESS;
}

/// A node's handle is its number.
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  const std::size_t all = graph_of(graph).nodes.size();
  *count = nodes != nullptr ? std::min(*count, all) : all;
  for (std::size_t index = 0; nodes != nullptr && index < *count; ++index)
    nodes[index] = reinterpret_cast<CUgraphNode>(index + 1);
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode /*node*/, CUgraphNodeType* type) {
  give(type, CU_GRAPH_NODE_TYPE_KERNEL);
  return CUDA_SUCCESS;
}

}  // extern "C"

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return give(executable, reinterpret_cast<cudaGraphExec_t>(graph));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  RUNTIME_CALL(cudaGraphLaunch, v10000);
  const Graph& graph = graph_of(executable);
  for (Work node : graph.nodes) {
    node.graph = graph.id;
    if (const cudaError_t error = call.enqueue(stream, node)) return error;
  }
  return cudaSuccess;
}
