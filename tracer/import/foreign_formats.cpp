#include "tracer/import/foreign_formats.hpp"

#include <re2/re2.h>

namespace ampscope::import {
namespace {

struct ForeignFormat {
  /// `start` matches bytes, from the file's first on.
  ForeignFormat(const char* start, const char* refusal) : pattern(std::string("(?s)") + start, RE2::Latin1), why(refusal) {}

  RE2 pattern;
  const char* why;
};

}  // namespace

const char* why_known_and_unread(std::string_view head) {
  static const ForeignFormat kForeign[] = {
      {R"(.{0,112}"ampscopeExport")", "is a timeline that `ampscope export` wrote. Give the files that it was made from."},
      {R"re(\s*\[\s*\{.*"(?:start_time_since_epoch_in_micros|NEGOTIATE_[A-Z]+)")re",
       "is a Horovod timeline, which ampscope does not read. Record the job with nsys or torch.profiler."},
      {R"(\s*\{.*"name": ?"/(?:host:CPU|device:[GT]PU:\d+))",
       "is a trace from JAX or TensorFlow, which ampscope does not read. Record the job with nsys."},
      {R"(\s*\{\s*"schema": ?"1\.[^"]*".{0,400}"nodes")",
       "is a PyTorch execution trace (Chakra), which has no times. Give the trace that export_chrome_trace wrote."},
      {R"(\s*\{\s*"rocprofiler-sdk-tool")",
       "is rocprofv3's JSON, which ampscope does not read. Record the job with torch.profiler."},
      {R"(\s*\{\s*"header".{0,1000}"(?:coll|p2p)_perf")",
       "is the output of NCCL Inspector, which ampscope does not read. Run the job under `ampscope record`."},
      {R"(\s*\{.{0,200}speedscope\.app/file-format)",
       "is a speedscope profile, such as py-spy's, which has no GPU work. Run the job under `ampscope record`."},
      {R"(.{12}\x09.{8,16}brain\.Event:)",
       "is a TensorBoard event file, which ampscope does not read. Give the job's log or its .pt.trace.json files."},
      {R"(:W&B)", "is a Weights & Biases run, which ampscope does not read. Give the output.log in its files."},
      {R"(NVR\x00)", "is an Nsight Compute report, which is of single kernels. Record the job with nsys."},
      // These two are zip archives, and may be of many gigabytes.
      {R"(PK\x03\x04.{26}[^/]{1,255}/(?:data\.pkl|\.format_version|byteorder|version))",
       "is a PyTorch checkpoint, and no record of a run. Give the job's log or its traces."},
      {R"(PK\x03\x04.{26}[\w.-]{1,255}\.npy)", "is an archive of NumPy arrays. Give the job's log or its traces."},
      {R"re(.{4}\x00{4}\{"(?:__metadata__|[^"]+":\{"dtype)")re",
       "is a safetensors checkpoint, and no record of a run. Give the job's log or its traces."},
      {R"(Rar!\x1a\x07)", "is a RAR archive, which ampscope does not open. Unpack it first."},
  };
  const re2::StringPiece start(head.data(), head.size());
  for (const ForeignFormat& format : kForeign) {
    if (format.pattern.Match(start, 0, start.size(), RE2::ANCHOR_START, nullptr, 0)) return format.why;
  }
  return nullptr;
}

}  // namespace ampscope::import
