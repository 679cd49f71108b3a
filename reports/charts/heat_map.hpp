// Ranks by steps. Neighbouring steps share a cell, which keeps their highest time, so one slow step stays
// visible and the figure's size does not grow with the run. Each rank also has its mean, which shows a rank
// that is a little slow all the time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/ids.hpp"
#include "reports/formats/page.hpp"
#include "tracer/records/records.hpp"

namespace ampscope {
struct Report;
}

namespace ampscope::reports {

class HeatMap {
 public:
  /// Both lists are in order, and neither is empty. A reader chooses among the `measures`.
  HeatMap(std::vector<RankNumber> ranks, std::vector<std::int64_t> steps,
          const std::vector<std::string>& measures);

  /// The first three are places in the constructor's lists. Only steady steps count toward a rank's mean.
  void add(std::size_t measure, std::size_t rank, std::size_t step, Nanoseconds time, bool is_steady);
  /// As figures.js reads it. A measure that has no time is left out.
  void write(JsonWriter& json) const;

 private:
  /// Splits `count` things into at most `most` equal runs.
  struct Bins {
    std::size_t count;
    std::size_t width;

    Bins(std::size_t things, std::size_t most) : count(things), width((things + most - 1) / most) {}
    std::size_t size() const { return (count + width - 1) / width; }
    std::size_t first(std::size_t bin) const { return bin * width; }
    std::size_t last(std::size_t bin) const { return std::min(count, (bin + 1) * width) - 1; }
  };

  struct Sum {
    double time = 0;
    std::int64_t steps = 0;
  };

  struct Layer {
    std::string measure;
    std::vector<std::optional<Nanoseconds>> cells;  ///< Row by row.
    std::vector<Sum> sums;                          ///< By rank.
  };

  void write_layer(JsonWriter& json, const Layer& layer) const;

  std::vector<RankNumber> ranks_;
  std::vector<std::int64_t> steps_;
  Bins rows_;
  Bins columns_;
  std::vector<Layer> layers_;
};

/// It refers to the report.
std::optional<Figure> heat_map(const Report& report);

}  // namespace ampscope::reports
