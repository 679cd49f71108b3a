#include "analyzers/bandwidth.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <tuple>

#include "analyzers/statistics.hpp"

namespace ampscope {
namespace {

struct Samples {
  std::vector<Nanoseconds> transfers;
  std::vector<Nanoseconds> partial_transfers;  ///< With ranks missing.
  std::vector<Nanoseconds> in_place_transfers;
  std::vector<Nanoseconds> waits;
  std::vector<double> combined;
  BandwidthRow row;
};

using RowKey = std::tuple<CollectiveOp, std::optional<std::int64_t>, std::optional<int>, std::string>;

double per_second(double bytes, Nanoseconds time) { return bytes * 1e9 / static_cast<double>(time); }

std::optional<std::int64_t> bytes_of(const Run& run, const Match& match) {
  std::optional<std::int64_t> bytes;
  for (const Match::Member member : match.members) bytes = std::max(bytes, run[member].bytes);
  return bytes;
}

class Table {
 public:
  explicit Table(const Run& run) : run_(run) {}

  Samples& row_for(const Collective& collective, std::optional<std::int64_t> bytes,
                   std::optional<int> ranks) {
    const bool pair = collective.match && run_.match_of(collective)->members.size() == 2 &&
                      (collective.op == CollectiveOp::send || collective.op == CollectiveOp::recv);
    Samples& samples =
        rows_[{pair ? CollectiveOp::sendrecv : collective.op, bytes, ranks, run_.text(collective.group)}];
    const auto agree = [&](std::string& shown, StringId id) {
      shown = samples.row.count == 0 || shown == (*run_.strings)[id] ? run_.text(id) : "mixed";
    };
    agree(samples.row.dtype, collective.dtype);
    agree(samples.row.algorithm, collective.algorithm);
    agree(samples.row.protocol, collective.protocol);
    ++samples.row.count;
    return samples;
  }

  void add_benchmark(const Rank& rank) {
    const std::string file = std::filesystem::path(rank.process.source).filename();
    for (const BandwidthSample& sample : rank.samples) {
      Samples& samples = rows_[{sample.op, sample.bytes, sample.ranks, file}];
      samples.row.dtype = run_.text(sample.dtype);
      (sample.in_place ? samples.in_place_transfers : samples.transfers).push_back(sample.transfer);
      samples.row.count =
          static_cast<std::int64_t>(std::max(samples.transfers.size(), samples.in_place_transfers.size()));
    }
  }

  std::vector<BandwidthRow> rows() {
    std::vector<BandwidthRow> result;
    for (auto& [key, samples] : rows_) {
      BandwidthRow& row = samples.row;
      std::tie(row.op, row.bytes, row.ranks, row.group) = key;
      row.in_place_transfer = median(samples.in_place_transfers);
      row.lower_bound = samples.transfers.empty() && !samples.partial_transfers.empty();
      row.transfer = median(row.lower_bound ? samples.partial_transfers : samples.transfers);
      if (!row.transfer) row.transfer = row.in_place_transfer;
      row.wait = median(samples.waits);
      if (row.concurrent > 0) row.combined_busbw = median(samples.combined);
      if (row.bytes && row.transfer > 0) {
        row.algbw = per_second(static_cast<double>(*row.bytes), *row.transfer);
        if (const auto factor = bus_factor(row.op, row.ranks)) row.busbw = *row.algbw * *factor;
      }
      result.push_back(std::move(row));
    }
    return result;
  }

 private:
  const Run& run_;
  std::map<RowKey, Samples> rows_;
};

/// Collectives with no kernel still show which sizes were sent. The rank with the most stands for all.
void add_untimed(const Run& run, Table& table) {
  const auto untimed = [](const Rank& rank) {
    return std::ranges::count(rank.collectives, false, &Collective::timed);
  };
  if (run.ranks.empty() || !run.matches.empty()) return;
  for (const Collective& collective : std::ranges::max_element(run.ranks, {}, untimed)->collectives) {
    if (!collective.timed) table.row_for(collective, collective.bytes, collective.ranks);
  }
}

}  // namespace

std::optional<double> bus_factor(CollectiveOp op, std::optional<int> ranks) {
  using enum CollectiveOp;
  if (op == unknown || op == barrier) return std::nullopt;
  if (op == broadcast || op == reduce || op == send || op == recv || op == sendrecv) return 1;
  if (!ranks || *ranks < 1) return std::nullopt;
  return (op == allreduce ? 2 : 1) * share(*ranks - 1, *ranks);
}

std::vector<Burst> find_bursts(const Run& run, const Rank& rank) {
  std::vector<Burst> transfers;
  const Lane* lane = rank.main_lane();
  for (const Collective& collective : rank.collectives) {
    if (!collective.match || (collective.device && lane != nullptr && collective.device != lane->device))
      continue;
    const Match& match = *run.match_of(collective);
    if (!match.transfer) continue;
    const double bus_bytes = static_cast<double>(bytes_of(run, match).value_or(0)) *
                             bus_factor(collective.op, match.ranks).value_or(0);
    const Nanoseconds start = std::max(collective.time.start, collective.time.end - *match.transfer);
    transfers.push_back({{start, collective.time.end}, bus_bytes, {*collective.match}});
  }
  std::ranges::stable_sort(transfers, {}, [](const Burst& each) { return each.time.start; });

  std::vector<Burst> bursts;
  for (Burst& transfer : transfers) {
    // Times rounded to microseconds make neighbours on one stream overlap by that much.
    constexpr Nanoseconds kRounding = 2'000;
    const bool together = !bursts.empty() && (transfer.time.start + kRounding < bursts.back().time.end ||
                                              transfer.time == bursts.back().time);
    if (!together) {
      bursts.push_back(std::move(transfer));
      continue;
    }
    Burst& burst = bursts.back();
    burst.time.end = std::max(burst.time.end, transfer.time.end);
    burst.bus_bytes =
        burst.bus_bytes > 0 && transfer.bus_bytes > 0 ? burst.bus_bytes + transfer.bus_bytes : 0;
    burst.matches.push_back(transfer.matches.front());
  }
  return bursts;
}

std::vector<BandwidthRow> measure_bandwidth(const Run& run, QualityNotes& notes) {
  // Each collective takes the burst that it has on the first rank that ran it.
  struct Company {
    std::size_t size = 0;
    std::optional<double> rate;
  };
  std::vector<Company> company(run.matches.size());
  for (const Rank& rank : run.ranks) {
    for (const Burst& burst : find_bursts(run, rank)) {
      for (const int match : burst.matches) {
        Company& own = company[static_cast<std::size_t>(match)];
        if (own.size > 0) continue;
        own.size = burst.matches.size();
        if (burst.bus_bytes > 0 && burst.time.length() > 0)
          own.rate = per_second(burst.bus_bytes, burst.time.length());
      }
    }
  }

  Table table(run);
  std::int64_t sizeless = 0;
  std::int64_t sharing = 0;
  for (std::size_t index = 0; index < run.matches.size(); ++index) {
    const Match& match = run.matches[index];
    const auto named = std::ranges::max_element(
        match.members, {}, [&](auto each) { return run[each].op != CollectiveOp::unknown; });
    const Collective& collective = run[*named];
    const auto bytes = bytes_of(run, match);
    Samples& samples = table.row_for(collective, bytes, match.ranks);
    if (!bytes && collective.op != CollectiveOp::barrier) ++sizeless;
    if (collective.sharing > 1) ++sharing;
    if (!match.transfer) continue;

    (match.complete && collective.sharing == 1 ? samples.transfers : samples.partial_transfers)
        .push_back(*match.transfer);
    samples.row.total_transfer += *match.transfer;
    std::optional<Nanoseconds> longest_wait;
    for (const Match::Member member : match.members)
      longest_wait = std::max(longest_wait, run.wait_in(run[member]));
    if (longest_wait) samples.waits.push_back(*longest_wait);
    if (company[index].size > 1) ++samples.row.concurrent;
    if (company[index].rate) samples.combined.push_back(*company[index].rate);
  }
  add_untimed(run, table);
  for (const Rank& rank : run.ranks) table.add_benchmark(rank);

  notes.add(
      "collectives_without_size", sizeless,
      "collectives have no message size, and so no bandwidth. Use `ampscope record`, torch.profiler with "
      "record_shapes=True, or `nsys export --include-blobs=true`");
  notes.add("collectives_sharing_a_kernel", sharing,
            "collectives share a kernel with others. Each has the whole kernel's time, so its own bandwidth "
            "is a lower "
            "bound; the combined rate is exact");
  return table.rows();
}

void apply_baseline(std::vector<BandwidthRow>& rows, const std::vector<BandwidthRow>& baseline,
                    QualityNotes& notes) {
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
      notes.add("outside_baseline", 1,
                "bandwidth rows have an operation or size that the baseline does not cover");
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
    notes.add("baseline_of_other_size", same_ranks ? 0 : 1,
              "bandwidth rows are compared with a baseline of another number of ranks, by bus bandwidth");
  }
}

}  // namespace ampscope
