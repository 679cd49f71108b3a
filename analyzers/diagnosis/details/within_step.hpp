// What the findings about exposed communication and idle devices hold.
#pragma once

#include "analyzers/measure/communication.hpp"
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
  enum class Reason {
    // Of whole gradients.
    link_too_slow,
    buckets_start_late,
    last_bucket,
    // Of FSDP's and ZeRO's gathers and reductions.
    one_unit,
    shards_not_overlapped,
    shards_too_slow,
    // Of other purposes.
    activations,
    experts,
    between_stages,
    other_collectives,
  };
  Exposure exposure;
  Reason reason = Reason::link_too_slow;
  bool lacks_ranks = false;
  std::vector<Traffic> traffic;
  std::vector<UnitTraffic> worst_units;
};

struct Fp32Gradients {
  Exposure exposure;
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

/// Medians over steps. The finding's id gives the cause.
struct IdleDevice {
  Nanoseconds step = 0;
  Nanoseconds compute = 0;
  Nanoseconds idle = 0;
};

struct OverlapSlowdown {
  Nanoseconds overlapped = 0;
};

}  // namespace ampscope
