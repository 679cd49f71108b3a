#include "tracer/records/rank_list.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace ampscope {
namespace {

RankList list_of(const std::vector<int>& ranks) {
  RankList list;
  for (const int rank : ranks) list.append(rank);
  return list;
}

TEST(RankList, WritesRunsShortly) {
  EXPECT_EQ(list_of({0, 1, 2, 3}).text(), "0-3");
  EXPECT_EQ(list_of({1, 5, 9, 13, 2}).text(), "1-13/4,2");
  EXPECT_EQ(RankList::parse("0,1,2-4,5-9"), RankList::parse("0-9"));
  EXPECT_EQ(RankList::parse("0-16383")->size(), 16384);
}

TEST(RankList, KeepsAnyOrderThroughItsText) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<int> ranks(24);
    std::iota(ranks.begin(), ranks.end(), 0);
    std::erase_if(ranks, [&](int) { return random() % 3 == 0; });
    if (trial % 2 == 0) std::ranges::shuffle(ranks, random);
    const RankList list = RankList::parse(list_of(ranks).text()).value();
    ASSERT_EQ(list.all(), ranks);
    for (int position = 0; position < std::ssize(ranks); ++position) {
      EXPECT_EQ(list.member(position), ranks[position]);
      EXPECT_EQ(list.position_of(ranks[position]), position);
    }
    EXPECT_FALSE(list.member(list.size()));
    EXPECT_FALSE(list.position_of(24));
  }
}

TEST(RankList, RefusesOtherText) {
  for (const char* text : {"a", "-1", "3-1", "0-4/0", "1,,2", "0-16777216", "0-16777215,0-5"})
    EXPECT_FALSE(RankList::parse(text)) << text;
}

}  // namespace
}  // namespace ampscope
