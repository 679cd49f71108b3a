// The model as the flat rows that the database and the reports give.
#pragma once

#include "analyzers/model/run.hpp"
#include "tracer/records/merged_records.hpp"

namespace ampscope {

MergedStep merged_step(const Rank& rank, StepIndex index);

/// Makes the rows of a run's collectives. One that only its own rank shows gets a match id of its own.
class CollectiveRows {
 public:
  CollectiveRows(const Run& run, std::int64_t first_match_id)
      : run_(run), first_match_id_(first_match_id), next_lone_(run.matches.size()) {}

  MergedCollective operator()(const Rank& rank, const Collective& collective);
  std::int64_t next_match_id() const { return first_match_id_ + static_cast<std::int64_t>(next_lone_); }

 private:
  const Run& run_;
  std::int64_t first_match_id_;
  std::size_t next_lone_;
};

}  // namespace ampscope
