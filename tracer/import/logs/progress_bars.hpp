// tqdm's bars, which are all that tells the step and the time of the Hugging Face Trainer's lines.
#pragma once

#include <vector>

#include "tracer/import/logs/log_facts.hpp"

namespace ampscope::import {

struct Bar {
  std::int64_t line = 0;
  bool has_title = false;  ///< The Trainer's has none, unlike those of loading and tokenizing.
  std::int64_t done = 0;
  std::int64_t total = 0;
  double seconds = 0;  ///< Since it began, in whole seconds.
  std::optional<double> steps_per_second;
};

/// The first in the text.
std::optional<Bar> bar_in(std::string_view text);

void take_times(const Bar& bar, Progress& row);

/// The jumps of the training bar's clock up to this line, as pauses for compiling.
std::vector<PauseLine> compilations_in(const std::vector<Bar>& bars, std::int64_t last_line);

/// Gives steps to rows that have none: by the bars beside them, or else by their epochs and the run's length.
/// Failing both it counts the rows from 1, and returns false.
bool number_rows(std::vector<Progress>& rows, const std::vector<Bar>& bars, const JobFacts& facts);

}  // namespace ampscope::import
