#include "analyzers/replay/link_model.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>

#include "analyzers/base/statistics.hpp"
#include "analyzers/cross_rank/collector.hpp"
#include "tracer/import/readers.hpp"

namespace ampscope {
namespace {

std::vector<BandwidthRow> read_rows(const std::filesystem::path& log) {
  Collector collector;
  import::read_nccl_tests({log, {.source = log, .shows = {.times = false}}}, {collector});
  QualityNotes notes;
  std::vector<BandwidthRow> rows = measure_bandwidth(collector.take_run(), notes);
  std::erase_if(rows, [](const BandwidthRow& row) { return row.bytes == 0; });
  return rows;
}

TEST(LinkModel, FittedOnEveryOtherRowOfH100LogsPredictsTheRest) {
  const char* given = std::getenv("AMPSCOPE_TRACES");  // NOLINT(concurrency-mt-unsafe)
  const auto folder = std::filesystem::path(given != nullptr ? given : DEFAULT_TRACES) / "nccl-tests";
  if (!std::filesystem::is_directory(folder)) GTEST_SKIP() << "no real logs in " << folder;
  for (const char* name : {"h100-collectives/all_reduce.txt", "h100-collectives/all_gather.txt",
                           "h100-collectives/reduce_scatter.txt", "h100-ring-nvls/g4_Ring.log",
                           "h100-ring-nvls/g4_NVLS.log", "h100-ring-nvls/g4_auto.log"}) {
    const std::vector<BandwidthRow> rows = read_rows(folder / name);
    ASSERT_GE(rows.size(), 6) << name;
    const CollectiveOp op = rows.front().op;
    std::vector<double> errors;
    for (const std::size_t parity : {0U, 1U}) {
      std::vector<BandwidthRow> known;
      for (std::size_t index = parity; index < rows.size(); index += 2) known.push_back(rows[index]);
      const LinkModel link = link_of_baseline(known, 4, op).value();
      for (std::size_t index = 1 - parity; index < rows.size(); index += 2) {
        const BandwidthRow& row = rows[index];
        const double predicted = link.time(static_cast<double>(*row.bytes) * *bus_factor(op, row.ranks));
        errors.push_back(std::abs(share(predicted, *row.transfer) - 1));
      }
    }
    std::cout << name << ": median error " << *median(errors) << ", worst " << std::ranges::max(errors)
              << '\n';
    EXPECT_LE(*median(errors), 0.1) << name;
    EXPECT_LE(std::ranges::max(errors), 0.25) << name;
  }
}

TEST(LinkModel, ANewRateLeavesTheLatency) {
  const LinkModel link = LinkModel::straight(1000, 1e9, 2).with_rate(4e9);
  EXPECT_DOUBLE_EQ(link.time(0), 1000);
  EXPECT_DOUBLE_EQ(link.time(4e6), 1000 + 1e6);
}

}  // namespace
}  // namespace ampscope
