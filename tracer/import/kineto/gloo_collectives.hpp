#pragma once

#include <optional>
#include <vector>

#include "tracer/import/framework_marks.hpp"
#include "tracer/import/kineto/kineto_events.hpp"
#include "tracer/import/kineto/profiler_groups.hpp"

namespace ampscope::import {

/// Gloo's ranges tell little: they lie on its own threads, name no group, and call a reduce-scatter an
/// allreduce. This joins each to the c10d operator that asked for it, which tells the rest.
class GlooCollectives {
 public:
  /// Takes any operator, and ignores those that ask for no collective.
  void add_request(const Event& event);
  /// `call` has the range's own operation, and the bytes of its input.
  void add_range(const CollectiveCall& call, const Event& event);
  /// The operator under way at this place went to another backend.
  void add_foreign(ThreadId thread, Nanoseconds time) { foreign_.emplace_back(thread, time); }

  /// One call for each collective, with the bytes of its input. Call once, last.
  std::vector<CollectiveCall> finish(const FrameworkMarks& marks, const ProfilerGroups& groups,
                                     ProcessWriter& writer);

 private:
  struct Request {
    ThreadId thread = 0;
    Nanoseconds start = 0;
    Nanoseconds end = 0;
    CollectiveOp op = CollectiveOp::unknown;
    std::optional<std::int64_t> elements;  ///< Those of the range that it waits for.
    std::optional<int> ranks;
    std::optional<int> peer;
    /// The ranges that it becomes. Without a number, it takes those that no other request wants.
    std::optional<std::int64_t> parts = 1;
    std::int64_t parts_seen = 0;
    std::size_t call = 0;
  };
  struct Run {
    CollectiveCall call;
    std::optional<std::int64_t> elements;
  };

  void drop_foreign_requests();
  std::vector<CollectiveCall> join();

  std::vector<Request> requests_;
  std::vector<Run> runs_;
  std::vector<std::pair<ThreadId, Nanoseconds>> foreign_;
};

}  // namespace ampscope::import
