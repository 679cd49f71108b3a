#include "tracer/capture/library/cupti_clock.hpp"

#include <gtest/gtest.h>

#include "tracer/spool/correlation.hpp"

namespace ampscope::capture {
namespace {

constexpr std::int64_t kSecond = 1'000'000'000;
constexpr std::int64_t kWall = 1'700'000'000 * kSecond;

TEST(CuptiClock, FollowsADriftBetweenItsReadings) {
  CuptiClock clock;
  EXPECT_TRUE(clock.add({kWall, kSecond}));
  EXPECT_TRUE(clock.add({kWall + kSecond, 2 * kSecond + 400'000}));
  EXPECT_EQ(clock.convert(kWall + kSecond / 4), kSecond + kSecond / 4 + 100'000);
  EXPECT_EQ(clock.convert(0), 0);
}

TEST(CuptiClock, SaysWhenTheWallClockWasSetAndKeepsDurations) {
  for (const std::int64_t step : {3600 * kSecond, -3600 * kSecond}) {
    CuptiClock clock;
    clock.add({kWall, kSecond});
    EXPECT_FALSE(clock.add({kWall + kSecond + step, 2 * kSecond}));
    EXPECT_EQ(clock.convert(kWall + kSecond + step - 1000), 2 * kSecond - 1000);
    EXPECT_TRUE(clock.add({kWall + 2 * kSecond + step, 3 * kSecond}));
  }
}

TEST(CorrelationWidener, KeepsOrderAcrossAWrapInEitherDirection) {
  constexpr std::int64_t kLap = std::int64_t{1} << 32;
  CorrelationWidener widen;
  EXPECT_EQ(widen(0xfffffffe), kLap - 2);
  EXPECT_EQ(widen(3), kLap + 3);
  EXPECT_EQ(widen(0xffffffff), kLap - 1);
  EXPECT_EQ(widen(0), 0);
}

}  // namespace
}  // namespace ampscope::capture
