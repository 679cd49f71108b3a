#include "tracer/import/benchmarks/benchmark_runs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "tracer/import/readers.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope::import {
namespace {

/// Someone may have left out the summary, but hardly the largest sizes.
bool stops_early(const BenchmarkRun& run) {
  if (run.has_ended || run.largest_size == 0) return false;
  // A pair of hosts that cannot reach each other hangs before its first row.
  if (run.samples.empty()) return run.is_between_two_hosts();
  const auto last = static_cast<double>(run.samples.back().bytes);
  const double next =
      std::max(last * static_cast<double>(run.size_factor), last + static_cast<double>(run.size_step));
  return next > last && next <= static_cast<double>(run.largest_size);
}

}  // namespace

void BenchmarkWriter::add_result(const BenchmarkResult& result, BenchmarkRun& run) {
  run.reduces = result.reduces;
  if (result.is_wrong) run.wrong_sizes.insert(result.bytes);
  double transfer = result.microseconds * 1e3;
  if (result.is_cpu_time) {
    writer_.note("time_from_bandwidth",
                 "nccl-tests results give the CPU's time, so the transfer time comes from the rounded "
                 "algbw, or is left out where that is 0. Run without --report_cputime");
    if (!(result.algbw >= 0.01)) return;
    transfer = static_cast<double>(result.bytes) / result.algbw;
  }
  const auto dtype = canonical_dtype(result.dtype);
  run.samples.push_back({.bytes = result.bytes,
                         .transfer = std::llround(transfer),
                         .dtype = writer_.intern(dtype ? dtype->name : result.dtype),
                         .in_place = result.in_place});
  if (result.algbw > run.largest_algbw) {
    run.largest_algbw = result.algbw;
    run.bus_factor = result.busbw / result.algbw;
  }
}

/// Older releases do not name their operation.
CollectiveOp BenchmarkWriter::infer_op(const BenchmarkRun& run) {
  using enum CollectiveOp;
  const CollectiveOp named =
      collective_op_in(std::filesystem::path(writer_.process().source).filename().string());
  const double share = run.ranks ? (*run.ranks - 1.0) / *run.ranks : 0;
  const auto near = [&run](double factor) {
    return std::abs(run.bus_factor - factor) < 0.01 + 0.01 / run.largest_algbw;
  };
  std::vector<CollectiveOp> possible;
  if (run.reduces && near(2 * share)) possible.push_back(allreduce);
  if (near(1)) possible.insert(possible.end(), {run.reduces ? reduce : broadcast, sendrecv});
  if (near(share))
    possible.insert(possible.end(), {run.reduces ? reducescatter : allgather, alltoall, gather, scatter});
  if (possible.empty() || std::ranges::count(possible, named) > 0) {
    writer_.note("operation_from_file_name",
                 "nccl-tests runs do not name their operation, so it is taken from the file name");
    return named;
  }
  writer_.note("operation_inferred",
               "nccl-tests runs do not name their operation, so the commonest one that fits their columns "
               "is assumed. Put it in the file name");
  return possible.front();
}

void BenchmarkWriter::write_failures(const BenchmarkRun& run) {
  const auto add = [&](FailureKind kind, std::int64_t count, std::optional<std::int64_t> bytes,
                       std::string text = {}) {
    writer_.add(LoggedFailure{.order = ++records_,
                              .kind = kind,
                              .op = run.op,
                              .count = count,
                              .bytes = bytes,
                              .text = std::move(text)});
  };
  if (!run.wrong_sizes.empty()) {
    add(FailureKind::wrong_values, std::ssize(run.wrong_sizes), *run.wrong_sizes.begin());
  } else if (run.failed_checks > 0) {
    add(FailureKind::wrong_values, run.failed_checks, std::nullopt);
  }
  // A test that found wrong values reports a failure as it ends.
  const bool has_told = run.has_ended && run.failed_checks > 0;
  if ((run.error && !has_told) || stops_early(run)) {
    constexpr std::size_t kLongestText = 200;
    add(run.error ? FailureKind::died : FailureKind::unfinished, 1,
        run.samples.empty() ? std::nullopt : std::optional(run.samples.back().bytes),
        run.error.value_or("").substr(0, kLongestText));
  }
  if (run.ranks == 1) add(FailureKind::ran_alone, std::max(1, run.copies), std::nullopt);
}

/// The link's rate is the best bus bandwidth of any size.
void BenchmarkWriter::write_link(const BenchmarkRun& run) {
  const bool has_failed = run.error || stops_early(run) || !run.wrong_sizes.empty() || run.failed_checks > 0;
  if (!run.is_between_two_hosts() || !(has_failed || run.largest_algbw > 0)) return;
  const std::string sizes = run.largest_size > 0 ? fmt::format(", up to {} bytes", run.largest_size) : "";
  writer_.add(LinkSample{
      .from_host = *run.hosts.begin(),
      .to_host = *run.hosts.rbegin(),
      .test = fmt::format("{} on {} ranks{}", name_of(run.op), run.ranks.value_or(0), sizes),
      .rate = has_failed ? std::nullopt : std::optional(run.largest_algbw * run.bus_factor * 1e9)});
}

void BenchmarkWriter::write(BenchmarkRun run) {
  if (run.op == CollectiveOp::unknown && !run.samples.empty()) run.op = infer_op(run);
  writer_.note("ranks_unknown",
               "nccl-tests runs do not list their devices, so their bus bandwidth is unknown",
               run.ranks || run.samples.empty() ? 0 : 1);
  for (BandwidthSample& sample : run.samples) {
    sample.op = run.op;
    sample.ranks = run.ranks;
    writer_.add(sample);
    ++records_;
  }
  write_failures(run);
  write_link(run);
}

void BenchmarkWriter::finish(const ByteStream& stream) {
  if (records_ == 0) {
    throw InputError(
        stream.path(),
        "is nccl-tests output with no whole result row. Let the test finish, and save all of its output.");
  }
  note_if_cut_off(stream, writer_);
  writer_.finish();
}

}  // namespace ampscope::import
