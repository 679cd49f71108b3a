#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>
#include <thread>

#include "analyzers/diagnosis/failures.hpp"
#include "analyzers/process/calls.hpp"
#include "cli/commands/commands.hpp"
#include "cli/inputs/reading.hpp"
#include "cli/inputs/recordings.hpp"
#include "cli/options/duration_option.hpp"
#include "cli/options/gate.hpp"
#include "cli/options/shared_options.hpp"
#include "cli/output/output_file.hpp"
#include "cli/process/shell_word.hpp"
#include "cli/process/standard_streams.hpp"
#include "reports/live/outputs.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/follower.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

struct WatchOptions {
  std::vector<std::string> spools;
  int last = 100;
  int trace = 0;
  bool once = false;
  std::string prometheus;
  std::string format = "text";
  std::string hang_after;
  Gate<Report> gate;
};

/// A script may start `record` and `watch` together, so a spool gets a moment to appear. Of several names,
/// those of an earlier attempt's hosts have none.
std::vector<std::string> find_spools(const std::vector<std::string>& names, Clock::time_point deadline) {
  for (;; std::this_thread::sleep_for(100ms)) {
    std::vector<std::string> spools;
    std::vector<std::string> ended;
    bool is_awaited = false;
    std::error_code ignored;
    for (const std::string& name : names) {
      const CurrentSpools found = current_spools(name);
      spools.insert(spools.end(), found.paths.begin(), found.paths.end());
      if (found.paths.empty()) ended.push_back(name);
      is_awaited = is_awaited || (!found.is_in_use && found.paths != std::vector{name});
    }
    if (is_awaited && Clock::now() < deadline) continue;
    for (const std::string& name : ended) {
      if (!fs::is_regular_file(name, ignored) && (spools.empty() || !fs::is_symlink(name, ignored))) {
        throw InputError(name,
                         "is not a recording in progress. Give the -o of a running `ampscope record`, or the "
                         "folder under its --spool-dir.");
      }
      if (spools.empty())
        throw InputError(name, "is not being recorded. For a job that has ended, use `ampscope report`.");
      say(name + " is not being recorded on this machine, so it is left out");
    }
    return spools;
  }
}

void check_metrics_file(const std::string& path) {
  std::string first_line;
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored)) std::getline(std::ifstream(path), first_line);
  const bool is_ours = !fs::exists(path, ignored) || fs::file_size(path, ignored) == 0 ||
                       first_line.starts_with(reports::kMetricsBeginWith);
  if (path == "-" || !is_ours)
    throw InputError(
        "--prometheus " + path,
        "is not a file of ampscope's metrics, and would be lost. Choose another name, ending in .prom.");
}

/// Draws over the last screen, which does not flicker as clearing it would.
void draw(const JobStatus& status, const std::string& title, bool is_last) {
  const reports::TextStyle style = style_for({});
  std::stringstream page;
  reports::write_text(page, reports::screen_of(status, title, style.width), style);
  winsize size{};
  const bool is_limited = !is_last && ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 1;
  std::string screen = "\x1b[H";
  int rows = 1;
  for (std::string line; std::getline(page, line) && (!is_limited || rows < size.ws_row); ++rows)
    screen += line + "\x1b[K\n";
  std::cout << screen << "\x1b[J";
}

/// For each process. A large job is followed by its summaries alone.
std::size_t detail_records_for(std::size_t processes) {
  constexpr std::size_t kMostProcesses = 64;
  constexpr std::size_t kInAll = 600'000;
  return processes > kMostProcesses ? 0 : kInAll / std::max<std::size_t>(1, processes);
}

void allow_most_open_files() {
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

class Watcher {
 public:
  explicit Watcher(const WatchOptions& options)
      : options_(options), hang_after_(parse_duration_option("--hang-after", options.hang_after)) {
    allow_most_open_files();
    if (!options.prometheus.empty()) check_metrics_file(options.prometheus);
    const Clock::time_point deadline = Clock::now() + (options.once ? 0s : 5s);
    for (const std::string& path : find_spools(options.spools, deadline)) {
      const fs::path spool = fs::canonical(path);
      followers_.try_emplace(spool, spool, static_cast<std::size_t>(options.last));
    }
  }

  int run() {
    for (;;) {
      const Clock::time_point began = Clock::now();
      const Report report = refresh();
      const bool is_live =
          std::ranges::any_of(followers_, [](const auto& each) { return each.second.is_live(); });
      const bool is_last = options_.once || !is_live || options_.gate.is_sure_to_fail(report);
      title_ = reports::watch_title(report);
      show(status_.update(report, is_live, is_last), is_last);
      if (options_.trace > 0 && !has_asked_ && (status_.progress.step || is_last)) ask_for_detail(is_live);
      if (is_last) return options_.gate.exit_code(report);
      // About once a step, and with most of a core left to the job.
      const Clock::duration step = std::chrono::nanoseconds(status_.progress.step_time.value_or(0));
      std::this_thread::sleep_for(std::max(std::clamp<Clock::duration>(step, 50ms, 1s),
                                           std::min<Clock::duration>(9 * (Clock::now() - began), 10s)));
    }
  }

 private:
  Report refresh() {
    Collector collector;
    std::optional<Nanoseconds> longest;
    std::size_t processes = 0;
    for (auto& [path, follower] : followers_) processes += follower.find_processes();
    for (auto& [path, follower] : followers_) {
      for (const Source& source : with_calls_read(follower.refresh(detail_records_for(processes))))
        source.read({collector});
      longest = std::max(longest, follower.longest_step());
    }
    // As `report` would, which sees every step.
    const auto usual = longest ? std::optional(default_hang_after(*longest)) : std::nullopt;
    return analyze(collector.take_run(), {}, {}, hang_after_ ? hang_after_ : usual);
  }

  /// Every machine's `record` must have seen the request before the first of its steps begins.
  void ask_for_detail(bool is_live) {
    constexpr Nanoseconds kNotice = 2'000'000'000;
    constexpr std::int64_t kRunAhead = 3;
    has_asked_ = true;
    const std::string& name = options_.spools.front();
    if (!is_live) throw InputError(name, "has ended, so --trace comes too late. Use `ampscope report`.");
    const Nanoseconds step_time = std::max<Nanoseconds>(1, status_.progress.step_time.value_or(kNotice));
    const std::int64_t first = status_.progress.step.value_or(0) + kRunAhead + kNotice / step_time;
    for (const auto& [path, follower] : followers_)
      spool::ask_for_detail(path, {first, first + options_.trace});
    say(fmt::format(
        "asked for the detail of steps {0}:{1}. After those: ampscope report {2}{3} --steps {0}:{1}", first,
        first + options_.trace, shell_word(name), options_.spools.size() > 1 ? " ..." : ""));
  }

  void show(const std::vector<LiveChange>& changes, bool is_last) {
    const double time =
        std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
    const bool is_due = is_last || Clock::now() >= next_summary_;
    const bool has_news = !changes.empty();
    if (is_due) next_summary_ = Clock::now() + 1s;
    if (!options_.prometheus.empty() && (is_due || has_news)) {
      const std::string run = followers_.begin()->first.stem();
      write_output(options_.prometheus,
                   [&](std::ostream& out) { reports::write_metrics(out, status_, run, time); });
    }
    if (options_.format == "text" && options_.once && on_terminal_) {
      reports::write_text(std::cout, reports::screen_of(status_, title_, style_for({}).width), style_for({}));
    } else if (options_.format == "text" && on_terminal_) {
      if (is_due || has_news) draw(status_, title_, is_last);
    } else {
      print(changes, is_due || has_news, time);
    }
    std::cout.flush();
  }

  /// Progress changes with every step, and gets a line a second at most unless there is other news.
  void print(const std::vector<LiveChange>& changes, bool with_progress, double time) {
    const auto write =
        options_.format == "json" ? reports::write_change_as_json : reports::write_change_as_text;
    if (with_progress && printed_step_ != status_.progress.step) {
      printed_step_ = status_.progress.step;
      write(std::cout, status_.progress, time);
    }
    for (const LiveChange& change : changes) write(std::cout, change, time);
  }

  const WatchOptions& options_;
  std::optional<Nanoseconds> hang_after_;
  const bool on_terminal_ = ::isatty(STDOUT_FILENO) != 0;
  std::map<fs::path, SpoolFollower> followers_;
  JobStatus status_;
  std::string title_;
  Clock::time_point next_summary_;
  bool has_asked_ = false;
  std::optional<std::int64_t> printed_step_;
};

}  // namespace

std::function<int()> define_watch(Parser& parser) {
  constexpr int kMostSteps = 100'000;
  const auto options = std::make_shared<WatchOptions>();
  parser.add_option("SPOOL", options->spools, "The -o of each running `ampscope record`, or its spool folder")
      .required();
  parser.add_option("--last", options->last, "Analyze the last N steps")
      .between(2, kMostSteps)
      .value_name("N")
      .show_default();
  parser.add_option("--trace", options->trace, "Ask the running job for a window of N steps with detail")
      .between(1, kMostSteps)
      .value_name("N");
  parser.add_flag("--once", options->once, "Print the job's current state and exit");
  parser
      .add_option("--prometheus", options->prometheus,
                  "Keep this file of metrics up to date, for node_exporter")
      .value_name("FILE");
  parser.add_option("--format", options->format, "json prints an object for each change")
      .one_of({"text", "json"});
  options->gate.add_to(parser, report_check,
                       "A failed check also ends the watch. hang, rank_failed, critical, 'step>120ms'");
  add_hang_after(parser, options->hang_after);
  return [options] { return Watcher(*options).run(); };
}

}  // namespace ampscope::cli
