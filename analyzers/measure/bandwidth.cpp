#include "analyzers/measure/bandwidth.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <filesystem>
#include <map>
#include <set>
#include <tuple>

#include "analyzers/base/quantiles.hpp"
#include "analyzers/base/statistics.hpp"
#include "analyzers/measure/bursts.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

struct Samples {
  Quantiles transfers;
  Quantiles partial_transfers;  ///< With ranks missing.
  Quantiles in_place_transfers;
  Quantiles waits;
  Quantiles combined;
  Quantiles sizes;  ///< Of a row of binned sizes.
  BandwidthRow row;
};

double per_second(double bytes, Nanoseconds time) { return bytes * 1e9 / static_cast<double>(time); }

using Kind = std::pair<CollectiveOp, StringId>;  // With its group.

/// A job with fixed shapes has no more sizes of a kind than a step has collectives of it.
std::set<Kind> kinds_of_varying_size(const Run& run) {
  constexpr std::size_t kFewSizes = 16;
  constexpr std::size_t kMostSweptSizes = 128;
  constexpr std::size_t kManySizes = 1 << 12;
  struct Seen {
    std::set<std::int64_t> sizes;
    std::size_t count = 0;
  };
  std::map<Kind, Seen> kinds;
  run.for_each_match([&](const Match& match) {
    Seen& seen = kinds[{counted_as(match.op), match.group}];
    ++seen.count;
    if (match.bytes && seen.sizes.size() < kManySizes) seen.sizes.insert(*match.bytes);
  });
  std::size_t steps = 0;
  for (const Rank& rank : run.ranks) steps = std::max(steps, rank.steps.size());
  std::set<Kind> varying;
  for (const auto& [kind, seen] : kinds) {
    const std::size_t sizes = seen.sizes.size();
    // A sweep gives each size a few steps. One step cannot show that sizes vary, but those of experts do.
    const bool by_step =
        sizes > kFewSizes && sizes * steps > 2 * seen.count && 2 * sizes > std::min(steps, kMostSweptSizes);
    const bool by_expert = kind.first == CollectiveOp::alltoall && sizes > kFewSizes / 4 &&
                           (2 * sizes > seen.count || sizes * steps > seen.count);
    if (sizes == kManySizes || by_step || by_expert) varying.insert(kind);
  }
  return varying;
}

class Table {
 public:
  explicit Table(const Run& run) : run_(run), binned_(kinds_of_varying_size(run)) {}

  /// `burst` is what it shared the link with, if that is known.
  void add(const Match& match, const Burst* burst) {
    Samples& samples = row_for(match);
    if (!match.bytes && match.op != CollectiveOp::barrier) ++sizeless_;
    if (match.shares_kernel) ++sharing_;
    if (!match.transfer) return;

    (match.complete && !match.shares_kernel ? samples.transfers : samples.partial_transfers)
        .add(static_cast<double>(*match.transfer));
    samples.row.total_transfer = saturating_add(samples.row.total_transfer, *match.transfer);
    if (const auto wait = match.wait_of(match.longest)) samples.waits.add(static_cast<double>(*wait));
    if (burst == nullptr) return;
    if (burst->collectives.size() > 1) ++samples.row.concurrent;
    if (burst->bus_bytes > 0 && burst->time.length() > 0)
      samples.combined.add(per_second(burst->bus_bytes, burst->time.length()));
  }

  /// Collectives with no kernel still show which sizes were sent. The rank with the most stands for all.
  void add_untimed() {
    if (!rows_.empty() || run_.ranks.empty()) return;
    const Rank& fullest =
        *std::ranges::max_element(run_.ranks, {}, [](const Rank& rank) { return rank.collectives.size(); });
    for (const Collective& collective : fullest.collectives) {
      if (!collective.timed) row_for(lone_match(collective, std::nullopt));
    }
  }

  void add_benchmark(const Log& log) {
    const std::string& file = files_.emplace_back(std::filesystem::path(log.process.source).filename());
    for (const BandwidthSample& sample : log.samples) {
      Samples& samples = rows_[{sample.op, sample.bytes, sample.ranks, file}];
      samples.row.dtype = run_.text(sample.dtype);
      (sample.in_place ? samples.in_place_transfers : samples.transfers)
          .add(static_cast<double>(sample.transfer));
      samples.row.count = std::max(samples.transfers.count(), samples.in_place_transfers.count());
    }
  }

  std::vector<BandwidthRow> rows(QualityNotes& notes) {
    std::vector<BandwidthRow> result;
    for (auto& [key, samples] : rows_) {
      BandwidthRow& row = samples.row;
      std::tie(row.op, row.bytes, row.ranks, row.group) = key;
      if (row.sizes) row.bytes = samples.sizes.whole_at(0.5);
      row.in_place_transfer = samples.in_place_transfers.whole_at(0.5);
      row.lower_bound = samples.transfers.empty() && !samples.partial_transfers.empty();
      const Quantiles& transfers = row.lower_bound ? samples.partial_transfers : samples.transfers;
      row.transfer = transfers.empty() ? row.in_place_transfer : transfers.whole_at(0.5);
      row.wait = samples.waits.whole_at(0.5);
      if (row.concurrent > 0) row.combined_busbw = samples.combined.at(0.5);
      if (row.bytes && row.transfer > 0) {
        row.algbw = per_second(static_cast<double>(*row.bytes), *row.transfer);
        if (const auto factor = bus_factor(row.op, row.ranks)) row.busbw = *row.algbw * *factor;
      }
      if (!transfers.is_exact() || !samples.combined.is_exact() || !samples.waits.is_exact())
        notes.add("medians_approximate");
      result.push_back(std::move(row));
    }
    notes.add("collectives_without_size", sizeless_);
    notes.add("collectives_sharing_a_kernel", sharing_);
    return result;
  }

 private:
  using RowKey = std::tuple<CollectiveOp, std::optional<std::int64_t>, std::optional<int>, std::string_view>;

  Samples& row_for(const Match& match) {
    const CollectiveOp op = match.members == 2 ? counted_as(match.op) : match.op;
    std::optional<std::int64_t> size = match.bytes;
    const bool is_binned = size && binned_.contains({counted_as(match.op), match.group});
    if (is_binned) size = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(*size)));
    Samples& samples = rows_[{op, size, match.ranks, (*run_.strings)[match.group]}];
    if (is_binned) {
      samples.sizes.add(static_cast<double>(*match.bytes));
      samples.row.sizes = spanning(samples.row.sizes, {*match.bytes, *match.bytes});
    }
    const auto agree = [&](std::string& shown, StringId id) {
      if (shown != (*run_.strings)[id]) shown = samples.row.count == 0 ? run_.text(id) : "mixed";
    };
    agree(samples.row.dtype, match.dtype);
    agree(samples.row.algorithm, match.algorithm);
    agree(samples.row.protocol, match.protocol);
    ++samples.row.count;
    return samples;
  }

  const Run& run_;
  std::set<Kind> binned_;
  std::deque<std::string> files_;  ///< The keys of benchmarks' rows refer to these.
  std::map<RowKey, Samples> rows_;
  std::int64_t sizeless_ = 0;
  std::int64_t sharing_ = 0;
};

}  // namespace

std::optional<double> bus_factor(CollectiveOp op, std::optional<int> ranks) {
  using enum CollectiveOp;
  if (op == unknown || op == barrier) return std::nullopt;
  if (op == broadcast || op == reduce || op == send || op == recv || op == sendrecv) return 1;
  if (!ranks || *ranks < 1) return std::nullopt;
  return (op == allreduce ? 2 : 1) * share(*ranks - 1, *ranks);
}

std::vector<BandwidthRow> measure_bandwidth(const Run& run, QualityNotes& notes) {
  Table table(run);
  // Each match takes the burst that it has on the first rank that ran it.
  std::vector<bool> counted(run.matches.size());
  const auto is_new = [&](std::optional<MatchIndex> match) { return !match || !counted[match->get()]; };
  for (const Rank& rank : run.ranks) {
    bool adds_any = false;
    for (std::size_t index = 0; index < rank.collectives.size() && !adds_any; ++index)
      adds_any = is_new(rank.collectives.matches()[index]);
    if (!adds_any) continue;
    for_each_burst(
        run, rank,
        [&](const Burst& burst) {
          for (const std::uint32_t index : burst.collectives) {
            const std::optional<MatchIndex> match = rank.collectives.matches()[index];
            if (!is_new(match)) continue;
            if (match) counted[match->get()] = true;
            table.add(*run.match_of(rank.collectives[index]), &burst);
          }
        },
        [&](const Collective& in_no_burst) {
          if (!in_no_burst.match) table.add(*run.match_of(in_no_burst), nullptr);
        });
  }
  for (std::size_t match = 0; match < counted.size(); ++match) {
    if (!counted[match]) table.add(run.matches[match], nullptr);
  }
  table.add_untimed();
  for (const Rank& rank : run.ranks) {
    for (const Log& log : rank.logs) table.add_benchmark(log);
  }
  std::vector<BandwidthRow> rows = table.rows(notes);
  if (run.job.tests_links)
    std::erase_if(rows, [](const BandwidthRow& row) { return !is_swept_by_link_test(row.op, row.bytes); });
  return rows;
}

std::vector<BandwidthRow> with_baseline(std::vector<BandwidthRow> rows,
                                        const std::vector<BandwidthRow>& baseline, QualityNotes& notes) {
  for (BandwidthRow& row : rows) {
    if (!row.busbw || !(row.bytes > 0)) continue;
    const auto usable = [&row](const BandwidthRow& each) { return each.op == row.op && each.busbw > 0.0; };
    const bool same_ranks = std::ranges::any_of(
        baseline, [&](const auto& each) { return usable(each) && each.ranks == row.ranks; });
    std::map<std::int64_t, double> rates;
    for (const BandwidthRow& each : baseline) {
      if (usable(each) && (!same_ranks || each.ranks == row.ranks))
        rates[*each.bytes] = std::max(rates[*each.bytes], *each.busbw);
    }
    const auto above = rates.lower_bound(*row.bytes);
    if (above == rates.end() || (above == rates.begin() && above->first != *row.bytes)) {
      notes.add("outside_baseline");
      continue;
    }
    row.baseline_busbw = above->second;
    if (above->first != *row.bytes) {
      // Time is latency plus size over rate, so it is time that is linear in size.
      const auto below = std::prev(above);
      const double time = std::lerp(share(below->first, below->second), share(above->first, above->second),
                                    share(*row.bytes - below->first, above->first - below->first));
      row.baseline_busbw = share(*row.bytes, time);
    }
    row.baseline_share = *row.busbw / *row.baseline_busbw;
    if (!same_ranks) notes.add("baseline_of_other_size");
  }
  return rows;
}

}  // namespace ampscope
