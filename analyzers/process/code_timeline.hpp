// Where the training thread was in the job's code, from our hook's samples or from a profiler's frames.
#pragma once

#include <memory>
#include <span>

#include "analyzers/process/module_ranges.hpp"

namespace ampscope {

struct CodeStretch {
  Interval time;  ///< A sample lasts a nanosecond.
  /// The time that it stands for. It is 0 for the sample that is taken where a collective is called.
  Nanoseconds weight = 0;
  StringId stack = kNoString;
};

class CodeTimeline {
 public:
  void add(const StackSample& sample, const StringPool& strings);
  /// Takes a profiler's Python frame.
  void add(const Range& frame, const StringPool& strings);
  /// Call it once all are added. The modules tell which threads train.
  void finish(const ModuleRanges& modules);

  bool empty() const { return stretches_.empty(); }
  /// The usual time between samples, or 0 for a profiler's frames, which are exact.
  Nanoseconds period() const { return period_; }
  /// By time, and not overlapping.
  std::span<const CodeStretch> touching(Interval window) const;
  /// As in a StackSample.
  std::string_view text_of(StringId stack) const { return (*texts_)[stack]; }

 private:
  struct TracedFrame {
    Interval time;
    std::uint32_t thread = 0;
    StringId text = kNoString;
    bool is_own = false;
  };

  void follow_frames();
  StringId stack_of(const std::vector<TracedFrame>& open);

  std::unique_ptr<StringPool> texts_ = std::make_unique<StringPool>();
  std::vector<std::optional<TracedFrame>> frames_by_name_;
  std::vector<TracedFrame> frames_;
  std::vector<CodeStretch> stretches_;
  Nanoseconds period_ = 0;
};

}  // namespace ampscope
