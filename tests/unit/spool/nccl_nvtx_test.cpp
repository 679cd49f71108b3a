#include "tracer/records/nccl_nvtx.hpp"

#include <gmock/gmock.h>

#include "support/memory_sink.hpp"

namespace ampscope {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

template <typename Struct>
PayloadFields decoded(const PayloadSchema& schema, const Struct& payload,
                      std::size_t bytes = sizeof(Struct)) {
  PayloadFields fields;
  decode_payload(schema, {reinterpret_cast<const char*>(&payload), bytes}, fields);
  return fields;
}

TEST(Payload, FollowsTheCompilersAlignmentWhenOffsetsAreLeftOut) {
  const struct {
    std::int8_t a = -3;
    std::uint64_t b = 1ULL << 40;
    std::uint16_t c = 65535;
    int d = -5;
  } payload;
  const PayloadSchema schema{{"a", 11}, {"b", 22}, {"c", 14}, {"d", 5}};
  EXPECT_THAT(decoded(schema, payload),
              ElementsAre(Pair("a", -3), Pair("b", 1LL << 40), Pair("c", 65535), Pair("d", -5)));
  EXPECT_THAT(decoded(schema, payload, 15), ElementsAre(Pair("a", -3)));
}

TEST(Payload, DoesNotGuessWhatFollowsATypeOfUnknownSize) {
  const int payload[] = {1, 2, 3};
  EXPECT_THAT(decoded({{"enum", (1 << 24) + 11}, {"lost", 5}, {"placed", 5, 8}, {"far", 5, ~0ULL}}, payload),
              ElementsAre(Pair("placed", 3)));
}

class Ranges : public ::testing::Test {
 protected:
  void add(std::string_view name, Nanoseconds start, const PayloadFields& fields = {}, ThreadId thread = 1) {
    ranges_.add({.domain = "NCCL", .text = name, .thread = thread, .start = start, .end = start + 5}, fields);
  }
  static PayloadFields sized(std::int64_t communicator, std::int64_t bytes) {
    return {{"NCCL communicator ID", communicator}, {"Message size [bytes]", bytes}};
  }
  std::vector<CollectiveCall> calls() {
    ranges_.finish();
    writer_.finish();
    return sink_.processes[0].all<CollectiveCall>();
  }

 private:
  testing::MemorySink sink_;
  ProcessWriter writer_{sink_, {}};
  NcclRanges ranges_{writer_};
};

TEST_F(Ranges, AGroupedCallLastsUntilItsThreadsOutermostGroupEnds) {
  add("ncclGroupStart", 0);
  add("ncclGroupStart", 10);
  add("ncclSend", 20);
  add("ncclGroupEnd", 30);
  add("ncclAllReduce", 35, {}, 2);
  add("ncclRecv", 40);
  add("ncclGroupEnd", 50);
  add("ncclGroupEnd", 60);
  add("ncclBroadcast", 70);
  std::vector<std::pair<CollectiveOp, Nanoseconds>> ends;
  for (const CollectiveCall& call : calls()) ends.emplace_back(call.op, call.end);
  using enum CollectiveOp;
  EXPECT_THAT(ends, ElementsAre(Pair(allreduce, 40), Pair(send, 55), Pair(recv, 55), Pair(broadcast, 75)));
}

TEST_F(Ranges, AGatherIsSizedByACommunicatorThatIsDescribedLater) {
  add("ncclAllGather", 10, sized(7, 100));
  add("ncclCommInitRankConfig", 0, {{"NCCL communicator ID", 7}, {"No. of ranks", 4}}, 2);
  const CollectiveCall call = calls().at(0);
  EXPECT_EQ(call.bytes, 400);
  EXPECT_EQ(call.ranks, 4);
}

TEST_F(Ranges, ASplitDoesNotLendItsParentsSize) {
  add("ncclCommSplit", 0, {{"NCCL communicator ID", 7}, {"No. of ranks", 8}});
  add("ncclReduceScatter", 10, sized(7, 100));
  add("ncclAllReduce", 20, sized(7, 100));
  const auto found = calls();
  EXPECT_EQ(found.at(0).bytes, std::nullopt);
  EXPECT_EQ(found.at(1).bytes, 100);
  EXPECT_EQ(found.at(1).ranks, std::nullopt);
}

TEST_F(Ranges, AGroupThatNeverEndsLeavesItsCallsOpen) {
  add("ncclGroupStart", 0);
  add("ncclBroadcast", 10, {{"Bytes", 64}});
  add("ncclRedOpCreatePreMulSum", 20);
  const auto found = calls();
  ASSERT_EQ(found.size(), 1U);
  EXPECT_TRUE(found[0].open);
  EXPECT_EQ(found[0].bytes, 64);
}

}  // namespace
}  // namespace ampscope
