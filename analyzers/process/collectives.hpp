#pragma once

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

template <>
struct Packing<CollectiveCall> {
  static constexpr std::size_t kColumns = 19;
  static void columns(auto& row, auto& column) {
    column(row.start);
    column(row.end, row.start);
    column(row.thread);
    column(row.witness);
    column(row.timing);
    column(row.open);
    column(row.correlation);
    column(row.op);
    column(row.bytes);
    column(row.dtype);
    column(row.group);
    column(row.sequence);
    column(row.ranks);
    column(row.bucket);
    column(row.algorithm);
    column(row.protocol);
    column(row.peer);
    column(row.purpose);
    column(row.unit);
  }
};

/// All sightings of a process's collectives, as they are read.
struct Sightings {
  StartOrder<CollectiveCall> on_host;
  /// These name their launch, and may have their kernel's times. They are no more than the kernels.
  std::vector<CollectiveCall> by_correlation;

  void add(const CollectiveCall& call);
};

/// The process's collectives by launch, each with its step. It merges the sightings some steps at a time, and
/// frees them as it goes. The strings are still the process's own. `groups` gains one for each of NCCL's
/// communicators that the job has described.
PackedList<Collective> find_collectives(Sightings sightings, const ProcessTrace& trace,
                                        const std::vector<Step>& steps, std::vector<Group>& groups,
                                        QualityNotes& notes);

}  // namespace ampscope
