#include "analyzers/network/link_survey.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;
using Pair = std::pair<std::size_t, std::size_t>;

Pair unordered(std::size_t one, std::size_t other) { return std::minmax(one, other); }

std::vector<RankNumber> ranks_of(std::optional<int> rank) {
  return rank ? std::vector{RankNumber{*rank}} : std::vector<RankNumber>();
}

void append(std::vector<RankNumber>& ranks, const std::vector<RankNumber>& more) {
  for (const RankNumber rank : more) {
    const auto place = std::ranges::lower_bound(ranks, rank);
    if (place == ranks.end() || *place != rank) ranks.insert(place, rank);
  }
}

/// Among few ends, the links of one slow host are half or more of all.
double usual_rate(const std::vector<LinkRate>& links, bool has_few_ends) {
  std::vector<double> rates;
  rates.reserve(links.size());
  for (const LinkRate& link : links) rates.push_back(link.rate);
  std::ranges::sort(rates);
  return rates[static_cast<std::size_t>(
      std::ceil((has_few_ends ? 0.75 : 0.5) * static_cast<double>(rates.size() - 1)))];
}

/// The links of a few slow hosts can be most of all, and then their rate passes for the usual one. The other
/// hosts show it, if they are half of all and much faster among themselves. Hosts that are faster only within
/// their racks are not such a set.
std::optional<double> rate_among_fast_hosts(const LinkTest& test) {
  constexpr double kMuchFaster = 1.6;
  std::set<std::size_t> all;
  std::set<std::size_t> send_fast;
  std::set<std::size_t> receive_fast;
  const auto is_fast = [&test](const LinkRate& link) { return link.rate >= kMuchFaster * test.usual; };
  for (const LinkRate& link : test.links) {
    all.insert({link.from, link.to});
    if (!is_fast(link)) continue;
    send_fast.insert(link.from);
    (test.is_directed ? receive_fast : send_fast).insert(link.to);
  }
  const auto is_of_them = [&](std::size_t end) {
    return send_fast.contains(end) && (!test.is_directed || receive_fast.contains(end));
  };
  if (2 * std::ranges::count_if(all, is_of_them) < std::ssize(all)) return std::nullopt;
  std::size_t among_them = 0;
  std::vector<double> fast_rates;
  for (const LinkRate& link : test.links) {
    if (!is_of_them(link.from) || !is_of_them(link.to)) continue;
    ++among_them;
    if (is_fast(link)) fast_rates.push_back(link.rate);
  }
  return share(fast_rates.size(), among_them) >= kMostPeers ? median(fast_rates) : std::nullopt;
}

class Surveyor {
 public:
  explicit Surveyor(const std::vector<LinkSample>& samples)
      : on_one_host_(
            std::ranges::all_of(samples, [](const auto& each) { return each.from_host == each.to_host; })) {
    std::set<LinkEnd> ends;
    for (const LinkSample& each : samples)
      ends.insert({end_of(each.from_host, each.from_rank), end_of(each.to_host, each.to_rank)});
    survey_.ends.assign(ends.begin(), ends.end());
    std::set<Pair> tried;
    for (const LinkSample& each : samples) {
      const Pair pair{place_of(each.from_host, each.from_rank), place_of(each.to_host, each.to_rank)};
      if (pair.first == pair.second) continue;
      tried.insert(unordered(pair.first, pair.second));
      take(each, pair);
    }
    survey_.pairs = std::ssize(tried);
  }

  LinkSurvey finish() && {
    for (const auto& [name, rails] : timed_) add_tests(rails);
    for (const LinkTest& test : survey_.tests) find_hosts(test);
    for (const LinkTest& test : survey_.tests) find_pairs(test);
    for (auto& [end, fault] : hosts_) survey_.slow_hosts.push_back(std::move(fault));
    for (auto& [pair, fault] : pairs_) survey_.slow_pairs.push_back(std::move(fault));
    for (auto* faults : {&survey_.slow_hosts, &survey_.slow_pairs})
      std::ranges::stable_sort(*faults, {}, [](const LinkFault& each) { return each.rate / each.usual; });
    return std::move(survey_);
  }

 private:
  using Links = std::map<Pair, LinkRate>;
  struct Rails {
    LinkTest kind;
    std::map<int, Links> by_rail;
    /// Ranks that share a port share it differently each time, so only the rates of one timing add up.
    std::map<Pair, std::vector<double>> sums_by_timing;
    std::map<std::pair<int, Pair>, std::size_t> timings;
  };

  LinkEnd end_of(const std::string& host, std::optional<int> rank) const {
    return {host, on_one_host_ && rank ? std::optional(RankNumber{*rank}) : std::nullopt};
  }
  std::size_t place_of(const std::string& host, std::optional<int> rank) const {
    return static_cast<std::size_t>(std::ranges::lower_bound(survey_.ends, end_of(host, rank)) -
                                    survey_.ends.begin());
  }

  /// Whatever else runs can only slow a link down, so of several timings the best counts.
  void take(const LinkSample& sample, Pair pair) {
    if (!sample.rate) {
      survey_.failed_pairs.insert(unordered(pair.first, pair.second));
      ++survey_.failed_tests;
    }
    if (!(sample.rate > 0 && sample.rate < 1e18)) return;
    Rails& rails = timed_[sample.test];
    rails.kind = {.name = sample.test, .is_directed = sample.from_rank.has_value(), .on_cpu = sample.on_cpu};
    std::vector<double>& sums = rails.sums_by_timing[pair];
    const std::size_t timing = rails.timings[{sample.rail, pair}]++;
    if (timing == sums.size()) sums.push_back(0);
    sums[timing] += *sample.rate;
    LinkRate& link = rails.by_rail[sample.rail][pair];
    link = {.from = pair.first,
            .to = pair.second,
            .rate = std::max(link.rate, *sample.rate),
            .senders = ranks_of(sample.from_rank),
            .receivers = ranks_of(sample.to_rank)};
  }

  void add_tests(const Rails& rails) {
    Links sums;
    std::map<Pair, std::size_t> counts;
    for (const auto& [rail, links] : rails.by_rail) {
      for (const auto& [pair, link] : links) {
        LinkRate& sum = sums.try_emplace(pair, LinkRate{link.from, link.to}).first->second;
        sum.rate = std::ranges::max(rails.sums_by_timing.at(pair));
        append(sum.senders, link.senders);
        append(sum.receivers, link.receivers);
        ++counts[pair];
      }
    }
    // A rank whose recording is missing must not make its host look slow.
    std::erase_if(sums, [&](const auto& each) { return counts[each.first] < rails.by_rail.size(); });
    add_test(rails.kind, std::nullopt, sums);
    survey_.rails = std::max(survey_.rails, static_cast<int>(rails.by_rail.size()));
    if (rails.by_rail.size() == 1) return;
    for (const auto& [rail, links] : rails.by_rail) add_test(rails.kind, rail, links);
  }

  void add_test(LinkTest test, std::optional<int> rail, const Links& links) {
    if (links.size() < 2) return;
    test.rail = rail;
    for (const auto& [pair, link] : links) test.links.push_back(link);
    // Within a host, a few pairs of GPUs may have NVLink and the others none.
    test.usual = usual_rate(test.links, survey_.ends.size() <= (on_one_host_ ? 3U : 4U));
    if (!on_one_host_ && !rail) test.usual = rate_among_fast_hosts(test).value_or(test.usual);
    const double limit = rail ? kSlowRail : kSlowLink.on(!test.on_cpu);
    for (LinkRate& link : test.links) link.is_slow = link.rate <= limit * test.usual;
    survey_.tests.push_back(std::move(test));
  }

  static LinkFault fault_in(const LinkTest& test, const LinkEnd& end) {
    return {.end = end,
            .usual = test.usual,
            .test = test.name,
            .rail = test.rail,
            .is_directed = test.is_directed};
  }

  /// What all of a host's ranks achieve together says more than what one does.
  template <typename Key>
  static void keep_the_worse(std::map<Key, LinkFault>& faults, const Key& key, const LinkFault& fault) {
    const auto order = [](const LinkFault& each) {
      return std::pair(each.rail.has_value(), each.rate / each.usual);
    };
    LinkFault& kept = faults.try_emplace(key, fault).first->second;
    if (order(fault) < order(kept)) kept = fault;
  }

  /// An end's links in one direction.
  struct Side {
    int peers = 0;
    std::vector<double> slow_rates;
    std::vector<RankNumber> ranks;

    double slow_share() const { return slow_rates.size() < 2 ? 0 : share(slow_rates.size(), peers); }
    void add(const LinkRate& link, const std::vector<RankNumber>& own) {
      ++peers;
      if (!link.is_slow) return;
      slow_rates.push_back(link.rate);
      append(ranks, own);
    }
  };

  /// The clearest host goes first, and its links then no longer count against its peers.
  void find_hosts(const LinkTest& test) {
    constexpr std::size_t kMostHosts = 256;
    std::set<std::size_t> named;
    while (named.size() < kMostHosts) {
      std::map<std::size_t, std::pair<Side, Side>> sides;
      for (const LinkRate& link : test.links) {
        if (named.contains(link.from) || named.contains(link.to)) continue;
        sides[link.from].first.add(link, link.senders);
        (test.is_directed ? sides[link.to].second : sides[link.to].first).add(link, link.receivers);
      }
      const auto clarity = [](const auto& each) {
        const auto& [out, in] = each.second;
        return std::pair(std::max(out.slow_share(), in.slow_share()),
                         out.slow_rates.size() + in.slow_rates.size());
      };
      const auto clearest = std::ranges::max_element(sides, {}, clarity);
      if (clearest == sides.end() || clarity(*clearest).first < kMostPeers) return;
      const auto& [out, in] = clearest->second;
      const bool sends = out.slow_share() >= kMostPeers;
      const bool receives = in.slow_share() >= kMostPeers;
      const Side& side = sends ? out : in;
      LinkFault fault = fault_in(test, survey_.ends[clearest->first]);
      if (test.is_directed && sends != receives)
        fault.direction = sends ? LinkDirection::sends : LinkDirection::receives;
      fault.rate = *median(side.slow_rates);
      if (sends && receives) fault.rate = std::min(fault.rate, *median(in.slow_rates));
      fault.slow_peers = static_cast<int>(side.slow_rates.size());
      fault.peers = side.peers;
      fault.ranks = side.ranks;
      keep_the_worse(hosts_, clearest->first, fault);
      named.insert(clearest->first);
    }
  }

  void find_pairs(const LinkTest& test) {
    std::map<std::size_t, std::set<std::size_t>> peers;
    for (const LinkRate& link : test.links) {
      peers[link.from].insert(link.to);
      peers[link.to].insert(link.from);
    }
    std::map<Pair, LinkFault> found;
    for (const LinkRate& link : test.links) {
      if (!link.is_slow || hosts_.contains(link.from) || hosts_.contains(link.to)) continue;
      const auto [place, is_new] =
          found.try_emplace(unordered(link.from, link.to), fault_in(test, survey_.ends[link.from]));
      LinkFault& fault = place->second;
      if (is_new) fault.other = survey_.ends[link.to];
      fault.peers = static_cast<int>(std::min(peers[link.from].size(), peers[link.to].size()));
      fault.direction = is_new && test.is_directed ? LinkDirection::sends : LinkDirection::both;
      fault.rate = is_new ? link.rate : std::min(fault.rate, link.rate);
      append(fault.ranks, link.senders);
      append(fault.ranks, link.receivers);
    }
    for (const auto& [pair, fault] : found) keep_the_worse(pairs_, pair, fault);
  }

  bool on_one_host_;
  LinkSurvey survey_;
  std::map<std::string, Rails> timed_;
  std::map<std::size_t, LinkFault> hosts_;
  std::map<Pair, LinkFault> pairs_;
};

}  // namespace

std::vector<LinkSample> link_samples_of(const Run& run) {
  std::vector<LinkSample> samples;
  for (const Rank& rank : run.ranks) {
    std::ranges::copy(rank.network.links, std::back_inserter(samples));
    for (const Log& log : rank.logs) std::ranges::copy(log.network.links, std::back_inserter(samples));
  }
  return samples;
}

LinkSurvey survey_links(const std::vector<LinkSample>& samples) { return Surveyor(samples).finish(); }

}  // namespace ampscope
