// Links that were timed in pairs: which are slow, and whether a host or a path is to blame.
//
// Each link is held against the usual one of its test. A host whose links to most of its peers are slow is
// named, and its links are set aside. The slow links that remain are named as pairs.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// A host or, where all ranks are on one host, a rank.
struct LinkEnd {
  std::string host;
  std::optional<RankNumber> rank;

  auto operator<=>(const LinkEnd&) const = default;
};

struct LinkRate {
  std::size_t from = 0;  ///< These two are places in LinkSurvey::ends.
  std::size_t to = 0;
  double rate = 0;
  bool is_slow = false;
  std::vector<RankNumber> senders;
  std::vector<RankNumber> receivers;
};

struct LinkTest {
  std::string name;
  /// Set for one of several ranks on each host. The test without it has their sum.
  std::optional<int> rail;
  bool is_directed = false;
  bool on_cpu = false;
  double usual = 0;
  std::vector<LinkRate> links;
};

enum class LinkDirection { both, sends, receives };

struct LinkFault {
  LinkEnd end;
  std::optional<LinkEnd> other;                   ///< Of a pair.
  LinkDirection direction = LinkDirection::both;  ///< As `end` sees it.
  double rate = 0;
  double usual = 0;
  std::string test;
  std::optional<int> rail;
  bool is_directed = false;
  int slow_peers = 1;
  int peers = 1;
  std::vector<RankNumber> ranks;
};

struct LinkSurvey {
  std::vector<LinkEnd> ends;
  std::vector<LinkTest> tests;  ///< Those with two links or more.
  /// Each the slowest first.
  std::vector<LinkFault> slow_hosts;
  std::vector<LinkFault> slow_pairs;
  std::set<std::pair<std::size_t, std::size_t>> failed_pairs;
  std::int64_t failed_tests = 0;
  std::int64_t pairs = 0;  ///< That were tried.
  int rails = 1;
};

std::vector<LinkSample> link_samples_of(const Run& run);

LinkSurvey survey_links(const std::vector<LinkSample>& samples);

}  // namespace ampscope
