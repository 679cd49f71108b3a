#include "cli/output/pending_records.hpp"

#include <gtest/gtest.h>

#include "tracer/records/shelves.hpp"

namespace ampscope::cli {
namespace {

constexpr Nanoseconds kStepNs = 100'000'000;
constexpr ThreadId kMain = 1;
constexpr ThreadId kBackward = 2;

class Pending : public testing::Test {
 protected:
  void add_steps(int first, int end) {
    for (int step = first; step < end; ++step) {
      pending_.add(Range{.start = step * kStepNs,
                         .end = (step + 1) * kStepNs - 1,
                         .thread = kMain,
                         .name = strings_.intern("step"),
                         .domain = strings_.intern(kAnnotationDomain),
                         .value = step});
    }
  }

  void hand_over_buffer(ThreadId thread, int first, int end) {
    for (int step = first; step < end; ++step) {
      const Nanoseconds launch = step * kStepNs + 10;
      pending_.add(ApiCall{.start = launch, .end = launch + 1, .thread = thread});
      pending_.add(Kernel{.start = launch + 2, .end = launch + 3});
    }
  }

  StringPool strings_;
  PendingRecords pending_{strings_};
};

TEST_F(Pending, StepsWaitForTheBufferOfEveryThread) {
  add_steps(0, 20);
  hand_over_buffer(kBackward, 0, 6);
  hand_over_buffer(kMain, 0, 16);
  EXPECT_EQ(pending_.first_incomplete_step(), 4);
  hand_over_buffer(kBackward, 6, 16);
  EXPECT_EQ(pending_.first_incomplete_step(), 14);
}

TEST_F(Pending, StepsWaitForTheFirstBufferOfAThreadWithCollectives) {
  add_steps(0, 20);
  CollectiveCall call;
  call.thread = kBackward;
  pending_.add(call);
  hand_over_buffer(kMain, 0, 16);
  EXPECT_EQ(pending_.first_incomplete_step(), 0);
}

TEST_F(Pending, StepsWaitForTheFirstBufferOfALaterWindow) {
  hand_over_buffer(kMain, 0, 5);
  add_steps(1000, 1010);
  EXPECT_EQ(pending_.first_incomplete_step(), 1000);
}

TEST_F(Pending, AThreadThatHasStoppedHoldsUpOnlyThreeSeconds) {
  add_steps(0, 100);
  hand_over_buffer(kBackward, 0, 1);
  hand_over_buffer(kMain, 0, 100);
  EXPECT_EQ(pending_.first_incomplete_step(), 69);
}

}  // namespace
}  // namespace ampscope::cli
