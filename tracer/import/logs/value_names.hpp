// The names that training programs give to a step's number, loss, norm, time and throughput.
#pragma once

#include <string_view>

#include "tracer/import/logs/progress.hpp"

namespace ampscope::import {

struct ValueName {
  enum class Kind { unknown, step, loss, policy_loss, time, other };

  Kind kind = Kind::unknown;
  std::optional<double> Progress::* member = nullptr;
  double unit = 1;          ///< Of a value that is printed without one.
  int priority = 0;         ///< Of two names for one thing, the lower counts. It also tells the names apart.
  bool is_partial = false;  ///< Only its last words are a known name, as in "mtp loss".
  bool is_of_evaluation = false;
};

/// Case and punctuation do not matter, nor does a folder such as "train/".
ValueName value_named(std::string_view name);

/// Whether one of its words is "val", "eval", "test" or the like.
bool speaks_of_evaluation(std::string_view text);

}  // namespace ampscope::import
