#include "cli/machine/sampler.hpp"

#include <fmt/format.h>
#include <sched.h>

#include <bit>
#include <filesystem>
#include <list>

#include "cli/machine/gpu_watch.hpp"
#include "cli/machine/linux_counters.hpp"
#include "cli/machine/sample_log.hpp"
#include "cli/process/standard_streams.hpp"
#include "tracer/records/text.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/machine_files.hpp"
#include "tracer/spool/segments.hpp"

namespace ampscope::cli {
namespace {

using namespace std::chrono_literals;
using Amount = MachineSample::Amount;
using Processes = std::map<std::int64_t, ProcessStatus>;

/// Replaces a counter's last reading, and returns its rise. A counter that was reset has none.
Amount rise_of(Amount& last, Amount now) {
  const Amount before = std::exchange(last, now);
  return before && now >= before ? Amount(*now - *before) : std::nullopt;
}

/// What all ranks of the machine have in common, since the round before.
class HostWatch {
 public:
  HostWatch() {
    for (const std::string& port : ports_) port_counters_.push_back(counters_of_port(port));
  }

  const std::vector<std::string>& ports() const { return ports_; }
  Amount swapped_in() const { return swapped_in_; }

  /// Returns a sample that has only the ports' figures.
  MachineSample begin_round() {
    swapped_in_ = rise_of(all_swapped_in_, pages_swapped_in());
    earlier_processes_ = std::exchange(processes_, {});
    MachineSample sample;
    std::pair<std::int64_t, std::int64_t> worst;
    for (std::size_t index = 0; index < ports_.size(); ++index) {
      const PortCounters now = counters_of_port(ports_[index]);
      const PortCounters before = std::exchange(port_counters_[index], now);
      const std::int64_t downs = std::max<std::int64_t>(0, now.downs - before.downs);
      const std::int64_t errors = std::max<std::int64_t>(0, now.errors - before.errors);
      sample.links_downed = saturating_add(sample.links_downed.value_or(0), downs);
      sample.port_errors = saturating_add(sample.port_errors.value_or(0), errors);
      if (std::pair(downs, errors) > worst) sample.port = ports_[index];
      worst = std::max(worst, {downs, errors});
    }
    return sample;
  }

  /// Reading every process is dear, so it is done only in rounds that ask, and it takes two in a row.
  void name_rival_of(std::int64_t pid, MachineSample& sample) {
    if (processes_.empty()) processes_ = all_processes();
    cpu_set_t cores;
    if (::sched_getaffinity(static_cast<pid_t>(pid), sizeof cores, &cores) != 0) return;
    std::map<std::string, std::int64_t> ticks_by_name;
    std::int64_t most = 0;
    for (const auto& [other, now] : processes_) {
      const auto before = earlier_processes_.find(other);
      if (other == pid || before == earlier_processes_.end() || now.ticks <= before->second.ticks ||
          !CPU_ISSET(now.core, &cores))
        continue;
      const std::int64_t ticks = ticks_by_name[now.name] += now.ticks - before->second.ticks;
      if (ticks <= most) continue;
      most = ticks;
      sample.rival = now.name;
      sample.rival_pid = other;
    }
  }

 private:
  std::vector<std::string> ports_ = active_rdma_ports();
  std::vector<PortCounters> port_counters_;
  Amount all_swapped_in_;
  Amount swapped_in_;
  Processes processes_;
  Processes earlier_processes_;
};

class RankWatch {
 public:
  RankWatch(std::string spool, const std::string& events, const spool::ProcessHeader& header)
      : spool_(std::move(spool)),
        host_(spool::host_of(header)),
        pid_(header.pid),
        cpu_stat_files_(cpu_stat_files(pid_)),
        log_([events](const MachineSample& sample) { spool::append_sample(events, sample); }) {}

  std::int64_t pid() const { return pid_; }
  void flush() { log_.flush(); }

  /// `sample` has the host's figures. Returns whether the process still runs.
  bool add(MachineSample sample, HostWatch& host, const std::set<std::int64_t>& job) {
    sample.end = spool::read_clock(CLOCK_MONOTONIC);
    sample.start = std::exchange(last_time_, sample.end);
    const std::optional<ProcessStatus> status = status_of(pid_);
    // A job starts its threads and takes its GPU early, so these are looked for ever more rarely.
    if (status && std::has_single_bit(++rounds_)) look_around();
    if (status) fill_cpu(sample, *status, host);
    if (sample.start == 0) return status.has_value();
    if (gpu_) gpu_->fill(sample, job);
    if (!status) log_.flush();
    log_.add(sample);
    if (!status) log_.flush();
    return status.has_value();
  }

 private:
  void look_around() {
    for (const std::int64_t thread : training_threads(pid_)) threads_.try_emplace(thread);
    if (!gpu_) gpu_ = GpuWatch::find(spool::announced_gpu(spool_, host_, pid_), pid_);
  }

  void fill_cpu(MachineSample& sample, const ProcessStatus& status, HostWatch& host) {
    for (auto& [thread, last] : threads_) {
      const std::optional<ThreadTimes> before = std::exchange(last, times_of_thread(pid_, thread));
      if (!before || !last) continue;
      sample.cpu_time = sample.cpu_time.value_or(0) + last->running - before->running;
      sample.cpu_wait = sample.cpu_wait.value_or(0) + last->waiting - before->waiting;
    }
    const std::int64_t length = sample.end - sample.start;
    // The kernel adds up the time of all cores.
    if (const Amount time = rise_of(throttled_, throttled_time(cpu_stat_files_)))
      sample.cpu_throttled = std::min(*time, length);
    // A major fault may as well read a mapped file, and a page from swap may be another process's.
    sample.swap_faults = std::min(rise_of(major_faults_, status.major_faults), host.swapped_in());
    if (sample.cpu_wait > length / 10) host.name_rival_of(pid_, sample);
  }

  std::string spool_;
  std::string host_;
  std::int64_t pid_;
  std::vector<std::string> cpu_stat_files_;
  SampleLog log_;
  std::uint64_t rounds_ = 0;
  std::int64_t last_time_ = 0;
  std::map<std::int64_t, std::optional<ThreadTimes>> threads_;
  Amount throttled_;
  Amount major_faults_;
  std::unique_ptr<GpuWatch> gpu_;
};

class Rounds {
 public:
  explicit Rounds(std::string spool) : spool_(std::move(spool)) {}

  void take_one() {
    find_ranks();
    if (ranks_.empty()) return;
    std::set<std::int64_t> job;
    for (const RankWatch& rank : ranks_) job.insert(rank.pid());
    const MachineSample of_host = host_.begin_round();
    ranks_.remove_if([&](RankWatch& rank) { return !rank.add(of_host, host_, job); });
  }

  void flush() {
    for (RankWatch& rank : ranks_) rank.flush();
  }

 private:
  void find_ranks() {
    for (const std::string& path : spool::process_files(spool_)) {
      spool::ProcessHeader header;
      if (settled_.contains(path) || !spool::File(path, O_RDONLY).read_at(0, header) || header.pid <= 0)
        continue;
      // Launchers and data loaders have no steps.
      const bool has_steps = spool::segment_count(header, spool::Shelf::steps) > 0;
      if (!has_steps && header.exited == 0 && status_of(header.pid)) continue;
      settled_.insert(path);
      // A pid from a container or from another host may be that of some other process here.
      if (!has_steps || !contains(spool::read_small_file(fmt::format("/proc/{}/maps", header.pid)),
                                  std::filesystem::path(path).filename().native()))
        continue;
      ranks_.emplace_back(spool_, path, header);
      spool::append_active_ports(path, host_.ports());
    }
  }

  std::string spool_;
  HostWatch host_;
  std::set<std::string> settled_;
  std::list<RankWatch> ranks_;
};

void sample_until(const std::future<void>& stop, const std::string& spool) try {
  // On a machine where a round is dear, rounds become rarer, and take at most this part of one core.
  constexpr int kRestFactor = 50;
  Rounds rounds(spool);
  for (std::chrono::nanoseconds rest = 1s; stop.wait_for(rest) == std::future_status::timeout;) {
    const std::int64_t before = spool::read_clock(CLOCK_THREAD_CPUTIME_ID);
    rounds.take_one();
    const std::chrono::nanoseconds cost(spool::read_clock(CLOCK_THREAD_CPUTIME_ID) - before);
    rest = std::clamp<std::chrono::nanoseconds>(kRestFactor * cost, 1s, 10s);
  }
  rounds.take_one();
  rounds.flush();
} catch (const std::exception& error) {
  say(fmt::format("the machine is no longer sampled: {}", error.what()));
}

}  // namespace

MachineSampler::MachineSampler(const std::string& spool) {
  std::packaged_task<void()> task([stop = stop_.get_future(), spool] { sample_until(stop, spool); });
  stopped_ = task.get_future();
  try {
    thread_ = std::thread(std::move(task));
  } catch (const std::system_error& error) {
    say(fmt::format("the machine is not sampled: {}", error.what()));
  }
}

MachineSampler::~MachineSampler() {
  if (!thread_.joinable()) return;
  stop_.set_value();
  // A call into the driver of a GPU that has failed may never return.
  stopped_.wait_for(3s) == std::future_status::ready ? thread_.join() : thread_.detach();
}

}  // namespace ampscope::cli
