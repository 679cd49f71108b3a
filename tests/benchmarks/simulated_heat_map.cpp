// simulated_heat_map RANKS STEPS: prints the page's heat map of a made-up run, as JSON. The steps are made
// one at a time, so the run may be larger than `report` could hold. Two thirds of the way down, a rank is
// always 10% slower, and a third of the way down, a rank takes three times as long in the middle step.
#include <iostream>
#include <numeric>
#include <random>

#include "reports/charts/heat_map.hpp"
#include "reports/formats/json_writer.hpp"

int main(int /*argc*/, char** argv) {
  using namespace ampscope;
  const std::size_t rank_count = std::stoul(argv[1]);
  std::vector<RankNumber> ranks(rank_count);
  for (std::size_t rank = 0; rank < rank_count; ++rank) ranks[rank] = RankNumber{static_cast<int>(rank)};
  std::vector<std::int64_t> steps(std::stoul(argv[2]));
  std::iota(steps.begin(), steps.end(), 0);
  // A report has at most four measures.
  const std::vector<std::string> measures{"first", "second", "third", "fourth"};

  reports::HeatMap map(ranks, steps, measures);
  for (std::size_t rank = 0; rank < rank_count; ++rank) {
    std::minstd_rand random(rank + 1);
    for (std::size_t step = 0; step < steps.size(); ++step) {
      auto time = static_cast<Nanoseconds>(900'000'000 + random() % 100'000'000);
      if (rank == 2 * rank_count / 3) time += time / 10;
      if (rank == rank_count / 3 && step == steps.size() / 2) time *= 3;
      for (std::size_t measure = 0; measure < measures.size(); ++measure)
        map.add(measure, rank, step, time, /*is_steady=*/true);
    }
  }
  reports::JsonWriter json(std::cout, reports::JsonWriter::Layout::compact);
  json.object({}, [&] { map.write(json); });
}
