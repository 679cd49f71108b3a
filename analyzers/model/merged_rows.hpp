// The model as the flat rows that the database and the reports give.
#pragma once

#include "analyzers/model/run.hpp"
#include "tracer/records/merged_records.hpp"

namespace ampscope {

MergedStep merged_step(const Rank& rank, StepIndex index);

/// Makes the rows of a run's collectives. One that only its own rank shows gets a match id of its own.
class CollectiveRows {
 public:
  explicit CollectiveRows(const Run& run) : run_(run), next_lone_(run.matches.size()) {}

  MergedCollective operator()(const Rank& rank, const Collective& collective);

 private:
  const Run& run_;
  std::size_t next_lone_;
};

}  // namespace ampscope
