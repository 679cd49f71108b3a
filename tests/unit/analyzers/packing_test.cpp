#include <gtest/gtest.h>

#include <random>

#include "analyzers/base/packed_intervals.hpp"
#include "analyzers/base/quantiles.hpp"
#include "analyzers/base/sorting.hpp"
#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

struct Row {
  std::int64_t start = 0;
  std::optional<std::int64_t> wide;
  int arrival = 0;
  std::optional<double> real;

  bool operator==(const Row&) const = default;
};

}  // namespace

template <>
struct Packing<Row> {
  static constexpr std::size_t kColumns = 4;
  static void columns(auto& row, auto& column) {
    column(row.start);
    column(row.wide);
    column(row.arrival);
    column(row.real);
  }
};

namespace {

TEST(PackedList, GivesBackValuesOfEveryWidth) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int bits = 1; bits <= 64; ++bits) {
    std::vector<Row> rows(700);
    PackedList<Row> packed;
    for (Row& row : rows) {
      row.start = static_cast<std::int64_t>(random()) >> (64 - bits);
      if (bits % 3 == 0 || (bits % 3 == 1 && random() % 2 == 0))
        row.wide = static_cast<std::int64_t>(random() | 1) >> (64 - bits);
      packed.push_back(row);
    }
    ASSERT_TRUE(std::ranges::equal(packed, rows)) << bits;
  }
}

TEST(PackedList, GivesBackRealNumbersExactly) {
  using Limits = std::numeric_limits<double>;
  const std::vector<std::optional<double>> values{
      0.1, -0.0, std::nullopt, 0.0, Limits::denorm_min(), Limits::lowest(), Limits::infinity()};
  std::vector<Row> rows(700);
  PackedList<Row> packed;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    rows[index].real = values[index % values.size()];
    packed.push_back(rows[index]);
  }
  EXPECT_TRUE(std::ranges::equal(packed, rows));
}

TEST(StartOrder, SortsAsAStableSortDoes) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  for (const std::int64_t disorder : {1, 1000, 1'000'000}) {
    std::vector<Row> rows;
    StartOrder<Row> order;
    for (int index = 0; index < 70'000; ++index)
      order.add(
          rows.emplace_back(Row{index / 4 + static_cast<std::int64_t>(random()) % disorder, {}, index, {}}));
    std::ranges::stable_sort(rows, {}, &Row::start);
    std::vector<Row> drained;
    std::move(order).drain([&](const Row& row) { drained.push_back(row); });
    ASSERT_TRUE(drained == rows) << disorder;
  }
}

TEST(PackedIntervals, AreTheSameUnionAsAnIntervalSet) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  std::vector<Interval> intervals(5000);
  StartOrder<Interval> order;
  for (Interval& each : intervals) {
    each.start = static_cast<Nanoseconds>(random() % 100'000);
    each.end = each.start + static_cast<Nanoseconds>(random() % 30);
    order.add(each);
  }
  const PackedIntervals packed(std::move(order));
  const IntervalSet plain(intervals);
  for (Nanoseconds start = -50; start < 100'100; start += 997)
    ASSERT_EQ(packed.within({start, start + 1500}).parts(), plain.within({start, start + 1500}).parts());
}

TEST(Quantiles, AreExactForFewValuesAndWithinTheirErrorForMany) {
  std::mt19937 random(4);  // NOLINT(bugprone-random-generator-seed)
  std::lognormal_distribution<double> times(14, 2);
  for (const std::size_t count : {Quantiles::kExactValues, 10 * Quantiles::kExactValues}) {
    Quantiles quantiles;
    std::vector<double> values(count);
    for (double& value : values) quantiles.add(value = times(random));
    std::ranges::sort(values);
    ASSERT_EQ(quantiles.is_exact(), count == Quantiles::kExactValues);
    for (const double fraction : {0.0, 0.1, 0.5, 0.99, 1.0}) {
      const double exact = quantile_of_sorted(values, fraction);
      EXPECT_NEAR(*quantiles.at(fraction), exact,
                  quantiles.is_exact() ? 0 : exact * Quantiles::kRelativeError);
    }
  }
}

TEST(Sorting, MergingRunsGivesTheOrderOfAStableSort) {
  const auto key = [](std::pair<int, int> row) { return row.first; };
  for (int runs = 0; runs < 8; ++runs) {
    std::vector<std::pair<int, int>> rows;
    for (int run = 0; run < runs; ++run) {
      for (int value = run % 3; value < 20; value += 1 + run % 2) rows.emplace_back(value, run);
    }
    auto expected = rows;
    std::ranges::stable_sort(expected, {}, key);
    sort_by_merging_runs(rows, key);
    EXPECT_EQ(rows, expected) << runs;
  }
}

}  // namespace
}  // namespace ampscope
