// What a rank did in a few chosen steps, piece by piece. The replay is built from it.
#pragma once

#include "analyzers/base/intervals.hpp"
#include "analyzers/base/packed_list.hpp"

namespace ampscope {

enum class Phase;

enum class WorkKind {
  compute,
  copy,
  host,  ///< A GPU has nothing to do until its host launches more. On a CPU, all that is not compute.
  synchronisation,  ///< The same, where the host had first waited for the GPU.
};

/// Pieces come by start. Those of a GPU's streams may overlap, and there may be gaps between them.
struct WorkPiece {
  Interval time;
  WorkKind kind = WorkKind::compute;
  Phase phase{};
  StringId kernel = kNoString;  ///< These ids are in Run::strings.
  StringId module = kNoString;
};

template <>
struct Packing<WorkPiece> {
  static constexpr std::size_t kColumns = 6;
  static void columns(auto& row, auto& column) {
    column(row.time.start);
    column(row.time.end, row.time.start);
    column(row.kind);
    column(row.phase);
    column(row.kernel);
    column(row.module);
  }
};

struct StepWork {
  std::optional<std::int64_t> number;  ///< Nothing for the whole of a trace that has no steps.
  Interval time;                       ///< As in Step.
  Interval host;
  bool in_even_sample = false;  ///< If not, it is kept for its modules, or for the timeline.
  bool has_modules = false;
  std::size_t first_piece = 0;
  std::size_t end_piece = 0;
};

struct WorkSample {
  std::vector<StepWork> steps;  ///< By number.
  PackedList<WorkPiece> pieces;
};

}  // namespace ampscope
