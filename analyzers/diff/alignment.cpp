#include "analyzers/diff/alignment.hpp"

#include "analyzers/cross_rank/checkpoints.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// A log's steps are the job's own.
std::int64_t start_of(const Run& run) {
  return run.traced_ranks().empty() ? 0 : own_start_of(run.traced_ranks().front().numerics.fingerprints);
}

void shift(Rank& rank, std::int64_t by) {
  for (Step& step : rank.steps) step.number = saturating_add(step.number, by);
  for (Update& update : rank.updates) {
    if (update.step) update.step = saturating_add(*update.step, by);
  }
  const auto shift_all = [by](auto& records) {
    for (auto& record : records) record.step = saturating_add(record.step, by);
  };
  Fingerprints& prints = rank.numerics.fingerprints;
  shift_all(prints.parameters);
  shift_all(prints.weights);
  shift_all(prints.steps);
  shift_all(prints.samples);
  shift_all(rank.numerics.tensors);
}

}  // namespace

void align_steps(Run& first, Run& second) {
  const std::int64_t lead = start_of(second) - start_of(first);
  for (Rank& rank : (lead > 0 ? second : first).ranks) {
    if (lead != 0 && rank.traced) shift(rank, std::abs(lead));
  }
}

}  // namespace ampscope
