#include "tracer/import/foreign_formats.hpp"

#include "tracer/import/io/json_scanning.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

using namespace std::string_view_literals;

struct ForeignFormat {
  std::string_view start;  ///< After any white space.
  std::string_view sign;   ///< Somewhere in the first `within` bytes.
  std::size_t within = 0;
  const char* why = "";
};

constexpr const char* kHorovod =
    "is a Horovod timeline, which ampscope does not read. Record the job with nsys or torch.profiler.";
constexpr const char* kXla =
    "is a trace from JAX or TensorFlow, which ampscope does not read. Record the job with nsys.";
constexpr const char* kCheckpoint =
    "is a PyTorch checkpoint, not a trace or a log. Pass the job's log or its traces.";

constexpr ForeignFormat kForeign[] = {
    {"{", "\"ampscopeExport\"", 128,
     "is a timeline that `ampscope export` wrote. Give the files that it was made from."},
    {"[", "\"start_time_since_epoch_in_micros\"", 4096, kHorovod},
    {"[", "\"NEGOTIATE_", 65536, kHorovod},
    {"{", "\"/host:CPU", 8192, kXla},
    {"{", "\"/device:GPU:", 8192, kXla},
    {"{", "\"/device:TPU:", 8192, kXla},
    {"{", "-chakra.", 128,
     "is a PyTorch execution trace (Chakra), which has no times. Give the trace that export_chrome_trace "
     "wrote."},
    {"{", "\"rocprofiler-sdk-tool\"", 64,
     "is rocprofv3's JSON, which ampscope does not read. Record the job with torch.profiler."},
    {"{", "\"coll_perf\"", 1024,
     "is the output of NCCL Inspector, which ampscope does not read. Run the job under `ampscope record`."},
    {"{", "speedscope.app/file-format", 256,
     "is a speedscope profile, such as py-spy's, which has no GPU work. Run the job under `ampscope "
     "record`."},
    {":W&B", "", 0,
     "is a Weights & Biases run, which ampscope does not read. Give the output.log in its files."},
    {"NVR\0"sv, "", 0,
     "is an Nsight Compute report, which profiles single kernels, not a run. Record the job with nsys."},
    // It is a zip archive, and may be of many gigabytes. This is its first entry's name.
    {"PK\x03\x04", "/data.pkl", 128, kCheckpoint},
    {"", "\0\0\0\0{\""sv, 10,
     "is a safetensors checkpoint, not a trace or a log. Pass the job's log or its traces."},
    {"Rar!\x1a\x07", "", 0, "is a RAR archive, which ampscope does not open. Unpack it first."},
};

}  // namespace

const char* why_known_and_unread(std::string_view head) {
  const std::string_view text = head.substr(skip_space(head, 0));
  for (const ForeignFormat& format : kForeign) {
    if (text.starts_with(format.start) && contains(head.substr(0, format.within), format.sign))
      return format.why;
  }
  return nullptr;
}

}  // namespace ampscope::import
