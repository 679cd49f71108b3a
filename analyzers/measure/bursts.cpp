#include "analyzers/measure/bursts.hpp"

#include <algorithm>
#include <span>

#include "analyzers/measure/bandwidth.hpp"

namespace ampscope {
namespace {

struct Transfer {
  Interval time;
  double bus_bytes = 0;
  std::uint32_t collective = 0;
};

class BurstJoiner {
 public:
  explicit BurstJoiner(const std::function<void(const Burst&)>& visit) : visit_(visit) {}

  /// Takes transfers by start.
  void add(const Transfer& transfer) {
    // Times rounded to microseconds make neighbours on one stream overlap by that much.
    constexpr Nanoseconds kRounding = 2'000;
    if (transfer.time.start + kRounding >= burst_.time.end && transfer.time != burst_.time) finish();
    if (burst_.collectives.empty()) {
      burst_.time = transfer.time;
      burst_.bus_bytes = transfer.bus_bytes;
    } else {
      burst_.time.end = std::max(burst_.time.end, transfer.time.end);
      burst_.bus_bytes =
          burst_.bus_bytes > 0 && transfer.bus_bytes > 0 ? burst_.bus_bytes + transfer.bus_bytes : 0;
    }
    burst_.collectives.push_back(transfer.collective);
  }

  void finish() {
    if (!burst_.collectives.empty()) visit_(burst_);
    burst_.collectives.clear();
  }

 private:
  const std::function<void(const Burst&)>& visit_;
  Burst burst_;
};

}  // namespace

void for_each_burst(const Run& run, const Rank& rank, const std::function<void(const Burst&)>& visit,
                    const std::function<void(const Collective&)>& leave_out) {
  // Collectives come by launch, and no transfer overtakes this many that were launched before it.
  constexpr std::size_t kMostInFlight = 1 << 14;
  BurstJoiner joiner(visit);
  std::vector<Transfer> waiting;
  const auto pass_on = [&](std::size_t count) {
    std::ranges::stable_sort(waiting, {}, [](const Transfer& each) { return each.time.start; });
    for (const Transfer& each : std::span(waiting).first(count)) joiner.add(each);
    waiting.erase(waiting.begin(), waiting.begin() + static_cast<std::ptrdiff_t>(count));
  };

  const Lane* lane = rank.main_lane();
  for (std::size_t index = 0; index < rank.collectives.size(); ++index) {
    const Collective each = rank.collectives[index];
    const std::optional<Match> match = run.match_of(each);
    if (!match) continue;
    if (!match->transfer || (each.device && lane != nullptr && each.device != lane->device)) {
      if (leave_out) leave_out(each);
      continue;
    }
    const double bus_bytes =
        static_cast<double>(match->bytes.value_or(0)) * bus_factor(each.op, match->ranks).value_or(0);
    const Nanoseconds start = std::max(each.time.start, each.time.end - *match->transfer);
    waiting.push_back({{start, each.time.end}, bus_bytes, static_cast<std::uint32_t>(index)});
    if (waiting.size() == 4 * kMostInFlight) pass_on(3 * kMostInFlight);
  }
  pass_on(waiting.size());
  joiner.finish();
}

}  // namespace ampscope
