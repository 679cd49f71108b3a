// Whether ranks that should hold the same weights do.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/measure/layout.hpp"

namespace ampscope {

struct ReplicasDiffer {
  /// The first to differ, in the model's order. If some of those are not reduced, only they are here.
  std::vector<std::string> parameters;
  std::int64_t differing = 0;  ///< By the end of the run, of `compared`.
  std::int64_t compared = 0;
  /// It began in one of the steps from this to the one before `found_in`. Nothing if they were never equal.
  std::optional<std::int64_t> equal_in;
  std::int64_t found_in = 0;
  std::vector<std::vector<RankNumber>> sides;  ///< Those that agree on the first parameter, the most first.
  std::optional<bool> is_reduced;              ///< Whether its gradients are equal from `found_in` on.
  bool was_reduced = false;                    ///< They were equal at some time.
  bool is_trainable = false;
  /// No wrapper calls the ranks replicas and they reduce nothing, so the job may mean them to differ.
  bool is_presumed = false;
  bool is_between_groups = false;  ///< Each of the wrappers' groups agrees within itself.
  std::optional<std::int64_t> rates_differ_from;

  /// The ranks that stand against a majority.
  std::vector<RankNumber> odd_ranks() const;
};

struct ReplicaCheck {
  std::int64_t parameters = 0;  ///< That several ranks hold.
  std::optional<std::int64_t> last_step;
  bool has_digests = false;
  std::optional<ReplicasDiffer> difference;
};

ReplicaCheck compare_replicas(const Run& run, const Layout& layout);

}  // namespace ampscope
