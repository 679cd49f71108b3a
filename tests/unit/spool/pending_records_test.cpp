#include "cli/output/pending_records.hpp"

#include <gtest/gtest.h>

#include "tracer/records/shelves.hpp"

namespace ampscope::cli {
namespace {

constexpr Nanoseconds kStepNs = 100'000'000;

class Pending : public testing::Test {
 protected:
  void add_steps(int first, int end) {
    for (int step = first; step < end; ++step) {
      pending_.add(Range{.start = step * kStepNs,
                         .end = (step + 1) * kStepNs - 1,
                         .name = strings_.intern("step"),
                         .domain = strings_.intern(kAnnotationDomain),
                         .value = step});
    }
  }

  void hand_over_buffer(int first, int end) {
    for (int step = first; step < end; ++step) {
      const Nanoseconds launch = step * kStepNs + 10;
      pending_.add(Kernel{.start = launch + 2, .end = launch + 3});
    }
  }

  StringPool strings_;
  PendingRecords pending_{strings_};
};

TEST_F(Pending, StepsWaitForABufferThatLaterOnesHaveOvertaken) {
  add_steps(0, 60);
  hand_over_buffer(0, 10);
  hand_over_buffer(40, 60);
  pending_.expect_kernels_from(10 * kStepNs);
  EXPECT_EQ(pending_.first_incomplete_step(), 9);
  hand_over_buffer(10, 40);
  pending_.expect_kernels_from(std::nullopt);
  EXPECT_EQ(pending_.first_incomplete_step(), 58);
}

TEST_F(Pending, StepsWaitForTheFirstBufferOfALaterWindow) {
  hand_over_buffer(0, 5);
  add_steps(1000, 1010);
  pending_.expect_kernels_from(1000 * kStepNs);
  EXPECT_EQ(pending_.first_incomplete_step(), 1000);
}

TEST_F(Pending, ABufferThatNeverComesHoldsUpOnlyThirtySeconds) {
  add_steps(0, 400);
  pending_.expect_kernels_from(0);
  EXPECT_EQ(pending_.first_incomplete_step(), 99);
}

TEST_F(Pending, WithoutAGpuOnlyLateValuesAreAwaited) {
  add_steps(0, 10);
  EXPECT_EQ(pending_.first_incomplete_step(), 8);
}

}  // namespace
}  // namespace ampscope::cli
