#include "cli/machine/sample_log.hpp"

#include <cmath>
#include <tuple>

#include "analyzers/base/statistics.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::cli {
namespace {

using S = MachineSample;

std::int64_t length_of(const S& sample) { return sample.end - sample.start; }

auto state_of(const S& sample) {
  const auto is_much = [&sample](S::Amount time) { return time > length_of(sample) / 10; };
  return std::tuple(is_much(sample.cpu_wait), is_much(sample.cpu_throttled), sample.swap_faults > 0,
                    sample.port_errors > 0, is_much(sample.gpu_hot), is_much(sample.gpu_braked),
                    is_much(sample.gpu_locked), is_much(sample.gpu_shared), sample.power_limit,
                    sample.pcie_width, sample.gpu_lost);
}

bool has_event(const S& sample) { return sample.xid || sample.ecc_errors > 0 || sample.links_downed > 0; }

S joined(const S& earlier, S later) {
  for (const auto total :
       {&S::cpu_time, &S::cpu_wait, &S::cpu_throttled, &S::swap_faults, &S::port_errors, &S::links_downed,
        &S::gpu_hot, &S::gpu_braked, &S::gpu_locked, &S::gpu_capped, &S::gpu_shared, &S::ecc_errors}) {
    if (earlier.*total) later.*total = saturating_add(*(earlier.*total), (later.*total).value_or(0));
  }
  if (earlier.gpu_clock && later.gpu_clock) {
    later.gpu_clock =
        std::llround(std::lerp(static_cast<double>(*later.gpu_clock), static_cast<double>(*earlier.gpu_clock),
                               share(length_of(earlier), later.end - earlier.start)));
  }
  if (!later.gpu_clock) later.gpu_clock = earlier.gpu_clock;
  if (earlier.xid) later.xid = earlier.xid;
  if (later.rival.empty())
    std::tie(later.rival, later.rival_pid) = std::tie(earlier.rival, earlier.rival_pid);
  if (later.port.empty()) later.port = earlier.port;
  later.start = earlier.start;
  return later;
}

}  // namespace

void SampleLog::add(const MachineSample& sample) {
  constexpr std::int64_t kSamplesSoFar = 500;
  constexpr std::int64_t kFreeChanges = 200;
  constexpr std::int64_t kTimeForAChange = 30'000'000'000;
  if (!began_) began_ = sample.start;
  const std::int64_t age = sample.end - *began_;
  const bool differs = has_event(sample) || (open_ && state_of(*open_) != state_of(sample));
  const bool is_change = differs && changes_ < kFreeChanges + age / kTimeForAChange;
  if (is_change) {
    ++changes_;
    flush();
  }
  open_ = open_ ? joined(*open_, sample) : sample;
  // A change is written at once, since `record` may be killed for what it shows.
  if (is_change || length_of(*open_) >= age / kSamplesSoFar) flush();
}

void SampleLog::flush() {
  if (open_) write_(*open_);
  open_.reset();
}

}  // namespace ampscope::cli
