// What the findings about exposed communication and idle devices hold.
#pragma once

#include "analyzers/measure/exposure.hpp"
#include "analyzers/replay/predictor.hpp"

namespace ampscope {

struct RepeatedReduction {
  Exposure exposure;
};

struct SingleBucket {
  Exposure exposure;
  std::optional<std::int64_t> bytes;
};

struct SmallBuckets {
  static constexpr int kAdvised = 8;
  Exposure exposure;
};

struct ExposedComm {
  enum class Cause { link_too_slow, between_stages, other_collectives, buckets_start_late, last_bucket };
  Exposure exposure;
  Cause cause = Cause::link_too_slow;
  bool has_all_ranks = false;
};

struct Fp32Gradients {
  Exposure exposure;
  bool on_gpu = false;
};

struct SlowNetwork {
  Exposure exposure;
  double share_of_baseline = 0;
};

struct SuspectVariable {
  enum class Effect {
    launches_block,
    one_hardware_queue,
    host_waits,
    timed_events,
    checks_each_collective,
    no_peer_transfers,
    no_shared_memory,
    no_rdma,
    only_sockets,
  };
  const char* name = "";
  const char* value = "";
  Effect effect = Effect::launches_block;
  Nanoseconds exposed = 0;
};

/// Means a step. The finding's id gives the cause.
struct IdleDevice {
  Nanoseconds step = 0;
  Nanoseconds compute = 0;
  Nanoseconds idle = 0;
};

struct OverlapSlowdown {
  Nanoseconds overlapped = 0;
};

}  // namespace ampscope
