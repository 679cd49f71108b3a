#include "cli/machine/sample_log.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

namespace ampscope::cli {
namespace {

constexpr std::int64_t kSecond = 1'000'000'000;
constexpr std::int64_t kDay = 86'400;

std::vector<MachineSample> written_in_a_day(auto wait_in_second) {
  std::vector<MachineSample> written;
  SampleLog log([&written](const MachineSample& sample) { written.push_back(sample); });
  for (std::int64_t second = 0; second < kDay; ++second)
    log.add({.start = second * kSecond, .end = (second + 1) * kSecond, .cpu_wait = wait_in_second(second)});
  log.flush();
  return written;
}

TEST(SampleLog, KeepsOneBadSecondOfAQuietDayApart) {
  const auto written =
      written_in_a_day([](std::int64_t second) { return second == 80'000 ? kSecond / 2 : 1; });
  EXPECT_LT(written.size(), 3500U);
  const MachineSample worst = std::ranges::max(written, {}, &MachineSample::cpu_wait);
  EXPECT_EQ(std::pair(worst.start, worst.end), std::pair(80'000 * kSecond, 80'001 * kSecond));
}

TEST(SampleLog, StaysSmallAndLosesNothingIfTheStateChangesEverySecond) {
  const auto written = written_in_a_day([](std::int64_t second) { return second % 2 * kSecond; });
  EXPECT_LT(written.size(), 10'000U);
  std::int64_t wait = 0;
  for (const MachineSample& each : written) wait += *each.cpu_wait;
  EXPECT_EQ(wait, kDay / 2 * kSecond);
}

}  // namespace
}  // namespace ampscope::cli
