#include "cli/inputs/reading.hpp"

#include <fmt/format.h>
#include <malloc.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/network/link_survey.hpp"
#include "cli/inputs/inputs.hpp"
#include "cli/inputs/recordings.hpp"
#include "cli/process/standard_streams.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::cli {
namespace {

unsigned usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return static_cast<unsigned>(CPU_COUNT(&allowed));
  return std::max(1U, std::thread::hardware_concurrency());
}

/// By default glibc gives blocks from 128 KiB back to the kernel, and the analysis, which makes and drops
/// many such lists, then takes a page fault for each of their pages again.
void reuse_freed_memory() {
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
}

class ProgressBar {
 public:
  explicit ProgressBar(std::uint64_t total) : total_(total) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (drawn_) std::fputs("\r\x1b[K", stderr);
  }

  void advance(std::uint64_t bytes) {
    if (!on_terminal_) return;
    const std::scoped_lock lock(mutex_);
    done_ = std::min(done_ + bytes, total_);
    const auto now = Clock::now();
    if (now < next_drawing_ || total_ == 0) return;
    next_drawing_ = now + std::chrono::milliseconds(100);
    constexpr std::uint64_t kWidth = 30;
    fmt::print(stderr, "\rreading [{:<{}}] {:3}% of {}", std::string(kWidth * done_ / total_, '#'), kWidth,
               100 * done_ / total_, bytes_text(static_cast<std::int64_t>(total_)));
    drawn_ = true;
  }

 private:
  using Clock = std::chrono::steady_clock;

  const std::uint64_t total_;
  const bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  std::mutex mutex_;
  std::uint64_t done_ = 0;
  bool drawn_ = false;
  /// No progress bar is shown for work that finishes quickly.
  Clock::time_point next_drawing_ = Clock::now() + std::chrono::milliseconds(250);
};

}  // namespace

void read_sources(const std::vector<Source>& sources, Sink& sink) {
  if (sources.empty()) return;
  std::uint64_t total = 0;
  for (const Source& source : sources) total += source.bytes;
  ProgressBar bar(total);

  // Each source in progress holds one rank's kernels, so the number of them bounds memory. The other
  // cores work inside the sources.
  constexpr unsigned kMostSourcesAtOnce = 16;
  const unsigned cores = usable_cores();
  const auto workers =
      static_cast<unsigned>(std::min<std::size_t>(sources.size(), std::min(cores, kMostSourcesAtOnce)));
  std::vector<std::exception_ptr> errors(sources.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t index = 0; (index = next++) < sources.size();) {
      std::atomic<std::uint64_t> reported = 0;
      try {
        sources[index].read({sink, cores / workers, [&](std::uint64_t bytes) {
                               reported += bytes;
                               bar.advance(bytes);
                             }});
        bar.advance(sources[index].bytes - std::min(sources[index].bytes, reported.load()));
      } catch (...) {
        errors[index] = std::current_exception();
        next = sources.size();
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    for (unsigned worker = 1; worker < workers; ++worker) threads.emplace_back(work);
    work();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  // Reading leaves the heap full of holes, which are too small for the lists that follow. After a small
  // input, faulting them in again would cost more than they are worth.
  constexpr std::uint64_t kSmallInput = 8 << 20;
  if (total > kSmallInput) malloc_trim(0);
}

Run read_run(const std::vector<Source>& sources, const CollectOptions& options) {
  reuse_freed_memory();
  Collector collector(options);
  read_sources(sources, collector);
  return collector.take_run();
}

void warn_of_damage(const Run& run) {
  if (const QualityNote* damage = run.notes.damage_to_records())
    say(fmt::format("{} {}.", damage->count, damage->message));
}

Baseline read_baseline(const std::string& path) {
  if (path.empty()) return {};
  QualityNotes ignored;
  const Run run = read_run(open_inputs(with_all_attempts({path})));
  std::vector<BandwidthRow> rows = measure_bandwidth(run, ignored);
  std::erase_if(rows, [](const BandwidthRow& row) { return !(row.busbw > 0) || row.lower_bound; });
  if (rows.empty()) {
    throw InputError(
        path,
        "holds no bandwidth to compare with. Give --baseline the output of nccl-tests, or a "
        "recording of `python -m ampscope.links` or of the trainer's allreduce sweep with all its ranks.");
  }
  if (!failed_benchmarks(run).empty())
    say(path +
        " comes from a benchmark that failed, so it is a poor baseline. `ampscope report` on it says how.");
  return {std::move(rows), link_samples_of(run)};
}

}  // namespace ampscope::cli
