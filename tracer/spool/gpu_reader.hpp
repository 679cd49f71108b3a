#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include "tracer/records/process_writer.hpp"
#include "tracer/spool/correlation.hpp"
#include "tracer/spool/timeline.hpp"

namespace ampscope::spool {

/// Sends what CUPTI and NCCL's plugin recorded.
class GpuReader {
 public:
  GpuReader(ProcessWriter& writer, const Timeline& timeline, const ProcessHeader& header)
      : writer_(writer), timeline_(timeline), header_(header) {}

  /// False for a record of another kind.
  bool read(RawRecord& record);
  void finish();

  /// When the first GPU work that the size limit dropped was launched, if its launch was kept.
  std::optional<Nanoseconds> first_dropped_launch() const { return first_dropped_launch_; }

  /// Up to when every busy thread's records have arrived. CUPTI may buffer each thread's apart.
  std::optional<Nanoseconds> complete_until() const;

 private:
  struct Name {
    StringId id = kNoString;
    bool is_launch = false;
  };

  const Name& name(std::uint64_t id) const;
  void read_api_call(const ApiCall& call);
  void read_kernel(const Kernel& kernel);
  void read_copy(const Copy& copy);
  void read_device(RawRecord& record);
  void read_nccl_call(RawRecord& record);
  void read_nccl_group(const NcclGroup& group, ThreadId thread);

  struct Launch {
    Nanoseconds start = 0;
    Nanoseconds end = 0;
    ThreadId thread = 0;
  };
  void send(CollectiveCall call, const Launch& launch);

  ProcessWriter& writer_;
  const Timeline& timeline_;
  const ProcessHeader& header_;
  std::unordered_map<std::uint64_t, Name> names_;
  CorrelationWidener widen_;
  std::set<std::uint64_t> devices_;
  std::map<ThreadId, Nanoseconds> last_launches_;
  std::optional<Nanoseconds> first_dropped_launch_;
  /// A collective that NCCL reported from a callback thread, and its group, may come in either order.
  std::map<std::uint64_t, Launch> groups_;
  std::multimap<std::uint64_t, CollectiveCall> waiting_;
};

}  // namespace ampscope::spool
