#include <algorithm>
#include <map>
#include <set>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/network/network.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

/// The share of its time that a transfer between these ranks would take without the fault.
using Relief = std::function<double(const Operation&, const std::vector<RankNumber>&)>;

std::optional<PredictedGain> gain_with(const Figures& figures, const Relief& relief) {
  if (!figures.forecast) return std::nullopt;
  const Predictor& predictor = figures.forecast->predictor;
  if (!predictor.replays_well() || !predictor.knows_the_link()) return std::nullopt;
  const Nanoseconds time = predictor.gain_if([&](const Operation& operation, const StepGraph& graph) {
    std::vector<RankNumber> ranks;
    ranks.reserve(operation.members.size());
    for (const Member& member : operation.members) ranks.push_back(graph.ranks[member.rank].number);
    return relief(operation, ranks);
  });
  return PredictedGain{std::max<Nanoseconds>(0, time), is_worth_telling(time, predictor.measured())};
}

bool is_at(const Run& run, RankNumber number, const LinkEnd& end) {
  const Rank* rank = run.find_traced(number);
  return rank != nullptr && rank->traced->host == end.host && end.rank.value_or(number) == number;
}

bool may_cross(const Run& run, const std::vector<RankNumber>& ranks, const LinkFault& fault) {
  const auto count_at = [&](const LinkEnd& end) {
    return std::ranges::count_if(ranks, [&](RankNumber rank) { return is_at(run, rank, end); });
  };
  const auto here = count_at(fault.end);
  return here > 0 && (fault.other ? count_at(*fault.other) > 0 : here < std::ssize(ranks));
}

/// A ring need not pass through the slow pair, and a collective's own rate shows whether it did.
double relief_from(const LinkFault& fault, int rails, const Operation& operation) {
  const double ports = fault.rail ? rails : 1;
  const double bytes = operation.bytes * bus_factor(operation.op, operation.ranks).value_or(0);
  const double on_slow_link = 1e9 * bytes / (ports * fault.rate);
  if (operation.transfer <= 0 || operation.transfer * kFasterThanTheLink < on_slow_link) return 1;
  return 1 - std::min(1.0, on_slow_link / operation.transfer) * (1 - fault.rate / fault.usual);
}

Finding timed_link(const Figures& figures, std::vector<LinkFault> faults) {
  const NetworkFigures& network = *figures.network;
  std::set<std::string> hosts;
  std::set<RankNumber> ranks;
  for (const LinkFault& fault : faults) {
    hosts.insert({fault.end.host, fault.other.value_or(fault.end).host});
    if (!network.links_are_the_baselines) ranks.insert(fault.ranks.begin(), fault.ranks.end());
  }
  Finding finding{.id = FindingId::slow_link,
                  .cause = faults.front().other ? Cause::pair : Cause::host,
                  .hosts = {hosts.begin(), hosts.end()}};
  if (network.links_are_the_baselines) {
    // The job may have put other ranks on these hosts than the test did.
    for (const Rank& rank : figures.run.traced_ranks()) {
      const auto is_an_end = [&](const LinkFault& fault) {
        return is_at(figures.run, rank.number, fault.end) ||
               (fault.other && is_at(figures.run, rank.number, *fault.other));
      };
      if (std::ranges::any_of(faults, is_an_end)) ranks.insert(rank.number);
    }
    finding.gain =
        gain_with(figures, [&](const Operation& operation, const std::vector<RankNumber>& members) {
          double relief = 1;
          for (const LinkFault& fault : faults) {
            if (may_cross(figures.run, members, fault))
              relief = std::min(relief, relief_from(fault, network.links.rails, operation));
          }
          return relief;
        });
    if (finding.gain) finding.cost = finding.gain->time;
    if (finding.gain && !finding.gain->worth_it) finding.severity = Severity::info;
  }
  finding.ranks.assign(ranks.begin(), ranks.end());
  if (ranks.size() == 1) finding.rank = *ranks.begin();
  finding.details = SlowLinks{std::move(faults), network.links_are_the_baselines};
  return finding;
}

Findings timed_links(const Figures& figures) {
  constexpr std::size_t kFewPairs = 3;
  const LinkSurvey& survey = figures.network->links;
  // A baseline may have timed hosts that the job did not run on.
  const auto is_in_the_run = [&figures](const LinkFault& fault) {
    const auto has = [&figures](const LinkEnd& end) {
      return std::ranges::any_of(figures.run.traced_ranks(),
                                 [&](const Rank& rank) { return is_at(figures.run, rank.number, end); });
    };
    return !figures.network->links_are_the_baselines ||
           (has(fault.end) && has(fault.other.value_or(fault.end)));
  };
  Findings findings;
  for (const LinkFault& fault : survey.slow_hosts) {
    if (is_in_the_run(fault)) findings.push_back(timed_link(figures, {fault}));
  }
  std::vector<LinkFault> pairs;
  std::ranges::copy_if(survey.slow_pairs, std::back_inserter(pairs), is_in_the_run);
  if (pairs.size() > kFewPairs) {
    findings.push_back(timed_link(figures, std::move(pairs)));
  } else {
    for (const LinkFault& fault : pairs) findings.push_back(timed_link(figures, {fault}));
  }
  return findings;
}

Findings slow_groups(const Figures& figures) {
  const GroupComparison& groups = figures.network->groups;
  if (groups.slow.empty()) return {};
  Finding finding{.id = FindingId::slow_link,
                  .ranks = groups.ranks,
                  .cause = groups.cause,
                  .hosts = groups.hosts,
                  .details = SlowGroups{groups}};
  if (groups.ranks.size() == 1) finding.rank = groups.ranks.front();
  if (!figures.exposure) return {finding};

  const Exposure& exposure = *figures.exposure;
  const auto steps = std::ranges::count(figures.run.ranks.front().steps, true, &Step::has_detail);
  std::map<RankNumber, Nanoseconds> excess;
  Nanoseconds most = 0;
  for (const SlowGroup& group : groups.slow) {
    for (const RankNumber rank : group.ranks) most = std::max(most, excess[rank] += group.excess);
  }
  finding.cost =
      std::min(most / std::max<Nanoseconds>(1, steps), exposure.without_wait() + exposure.wait.value_or(0));
  if (share(*finding.cost, exposure.step) < kLargeShare) finding.severity = Severity::info;
  finding.gain =
      gain_with(figures, [&groups](const Operation& /*operation*/, const std::vector<RankNumber>& ranks) {
        const auto group = std::ranges::find_if(groups.slow, [&ranks](const SlowGroup& each) {
          return std::ranges::is_permutation(ranks, each.ranks);
        });
        return group != groups.slow.end() ? group->rate / group->usual : 1;
      });
  return {finding};
}

/// Many logs of pairs say more together than each benchmark's own error does.
void list_failed_pairs(Findings& findings, const NetworkFigures& network) {
  const LinkSurvey& survey = network.links;
  if (network.links_are_the_baselines || survey.failed_pairs.empty() || survey.pairs < 2) return;
  FailedPairs details{.tried = survey.pairs};
  std::map<std::string, std::int64_t> failures;
  for (const auto& [one, other] : survey.failed_pairs) {
    const auto& pair = details.pairs.emplace_back(survey.ends[one].host, survey.ends[other].host);
    ++failures[pair.first];
    ++failures[pair.second];
  }
  Finding finding{.id = FindingId::benchmark_failed};
  for (const auto& [host, count] : failures) {
    finding.hosts.push_back(host);
    if (count <= details.with_that_host) continue;
    details.commonest_host = host;
    details.with_that_host = count;
  }
  const auto stopped = [](const Finding& each) {
    const auto* failed = std::get_if<FailedBenchmark>(&each.details);
    const bool has_stopped = failed != nullptr && (failed->first.kind == FailureKind::died ||
                                                   failed->first.kind == FailureKind::unfinished);
    return has_stopped ? failed : nullptr;
  };
  std::int64_t runs = 0;
  for (const Finding& each : findings) {
    const FailedBenchmark* failed = stopped(each);
    if (failed == nullptr) continue;
    runs += failed->runs;
    if (details.error.empty()) details.error = failed->first.text;
  }
  if (runs <= survey.failed_tests) std::erase_if(findings, stopped);
  finding.details = std::move(details);
  findings.push_back(std::move(finding));
}

bool blames_transfers(const Finding& finding) {
  return finding.id == FindingId::exposed_comm || finding.id == FindingId::fp32_gradients ||
         finding.id == FindingId::slow_network;
}

/// Containers on several machines may all have one name, and their launcher still knows better.
std::int64_t count_hosts(const Run& run) {
  std::set<std::string> hosts;
  for (const Rank& rank : run.traced_ranks()) hosts.insert(rank.traced->host);
  const auto on_each = parse_number<int>(run.variable("LOCAL_WORLD_SIZE").value_or(""));
  return std::max<std::int64_t>(std::ssize(hosts), on_each > 0 ? run.world_size.value_or(0) / *on_each : 0);
}

}  // namespace

Findings find_slow_links(const Figures& figures) {
  Findings timed = timed_links(figures);
  return timed.empty() ? slow_groups(figures) : timed;
}

Findings with_links(Findings findings, const Figures& figures) {
  list_failed_pairs(findings, *figures.network);
  Nanoseconds explained = 0;
  for (const Finding& each : findings)
    explained += each.id == FindingId::slow_link ? each.cost.value_or(0) : 0;
  std::erase_if(findings, [explained](const Finding& each) {
    return blames_transfers(each) && explained > 0 && 2 * explained >= each.cost;
  });

  // With two hosts there is only one link, and nothing to hold it against.
  const bool is_open = figures.network->links.tests.empty() && count_hosts(figures.run) > 2 &&
                       std::ranges::count(findings, FindingId::slow_link, &Finding::id) == 0;
  const auto costliest = std::ranges::max_element(
      findings, {}, [](const Finding& each) { return blames_transfers(each) ? each.cost : std::nullopt; });
  if (is_open && costliest != findings.end() && blames_transfers(*costliest))
    costliest->hides_slow_link = true;
  return findings;
}

}  // namespace ampscope
