#pragma once

#include <string_view>
#include <vector>

#include "tracer/records/process_writer.hpp"

namespace ampscope::import {

struct MarkRule;

/// The ranges by which FSDP, DTensor, pipelines, Megatron and DeepSpeed say what a collective is for.
/// A PyTorch trace has them, and so has an nsys trace of a job under emit_nvtx.
class FrameworkMarks {
 public:
  explicit FrameworkMarks(ProcessWriter& writer) : writer_(writer) {}

  /// Takes any range of the host, in any order.
  void add(std::string_view name, ThreadId thread, Nanoseconds start, Nanoseconds end);

  /// Call once, after the last add(). It sends the setting `sharding`, if the marks show it.
  void finish();

  /// Sets the purpose and the unit of a call that `thread` asked for at `time`, if a mark says them.
  void label(CollectiveCall& call, ThreadId thread, Nanoseconds time) const;

 private:
  struct Span {
    ThreadId thread = 0;
    Nanoseconds start = 0;
    Nanoseconds end = 0;
    const MarkRule* rule = nullptr;
    StringId unit = kNoString;
    const Span* outer = nullptr;
  };

  ProcessWriter& writer_;
  std::vector<Span> spans_;
  std::string_view sharding_;
};

}  // namespace ampscope::import
