// What a step's communication is for, and what each part of it costs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// Means a steady step and rank. The times are of the steps that have a split of their time.
struct Traffic {
  Purpose purpose = Purpose::other;
  double count = 0;
  std::optional<std::int64_t> bytes;  ///< Nothing if any size is unknown.
  std::optional<Nanoseconds>
      wait;  ///< For other ranks. Nothing if none was matched: then it is in `transfer`.
  std::optional<Nanoseconds> transfer;
  /// With no compute beside it. That of all purposes adds up to the step's exposed comm.
  std::optional<Nanoseconds> exposed;
  bool guessed = false;
};

/// Why the gathers or the reductions of an FSDP unit are exposed.
enum class ExposureReason {
  hidden,               ///< They hardly are.
  late_rank,            ///< Most of it is waiting for another rank.
  not_overlapped,       ///< No compute runs beside them.
  longer_than_compute,  ///< The compute beside them ends first.
};
template <>
inline constexpr auto kNames<ExposureReason> =
    names("hidden", "late_rank", "not_overlapped", "longer_than_compute");

/// Means over the steps and ranks that have the unit.
struct UnitTraffic : Traffic {
  std::string unit;
  std::optional<ExposureReason> reason;
};

struct Communication {
  std::vector<Traffic> by_purpose;
  std::vector<UnitTraffic> by_unit;  ///< In the order in which they first run.
  /// How many times a rank's own share of the experts' tokens the fullest rank has, on average.
  std::optional<double> expert_imbalance;

  const Traffic* find(Purpose purpose) const;
};

Communication measure_communication(const Run& run, QualityNotes& notes);

}  // namespace ampscope
