#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <memory>
#include <span>
#include <sstream>

#include "analyzers/compare/rounds.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/sweep_plan.hpp"
#include "cli/options/comparison_options.hpp"
#include "cli/options/typed_command.hpp"
#include "cli/output/output_file.hpp"
#include "cli/process/child_process.hpp"
#include "cli/process/shell_word.hpp"
#include "reports/formats/escaping.hpp"
#include "reports/wording/units.hpp"
#include "tracer/records/credentials.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kUsualMaxRepeats = 30;

struct SweepOptions {
  std::string folder;
  std::vector<std::string> lists;
  std::vector<std::string> command;
  int repeats = 3;
  bool until_decided = false;
  std::optional<int> max_repeats;
  double timeout = 0;
  ComparisonOptions shared;
};

/// A folder that belongs to one command, held by one sweep at a time.
class SweepFolder {
 public:
  SweepFolder(const std::string& path, const std::vector<std::string>& command)
      : lock_(nullptr, &std::fclose) {
    std::string line;
    for (const std::string& word : command) line += (line.empty() ? "" : " ") + shell_word(word);
    line = masked(line) + '\n';
    std::error_code error;
    fs::create_directories(path, error);
    if (error)
      throw InputError(
          path, fmt::format("cannot be created ({}). Choose another folder with -o.", error.message()));

    // Hidden, so that the folder's other files stay inputs that `report` knows.
    const std::string note = fs::path(path) / ".sweep-command";
    if (!fs::exists(note)) write_output(note, [&line](std::ostream& out) { out << line; });
    lock_.reset(std::fopen(note.c_str(), "r+e"));
    if (lock_ && flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      throw InputError(
          path, "another sweep is running in it. Wait for that one, or choose another folder with -o.");
    }
    std::ostringstream before;
    before << std::ifstream(note).rdbuf();
    if (masked(before.str()) != line) {
      throw InputError(
          path,
          fmt::format("already holds a sweep of a different command ({}). Choose another folder with -o.",
                      masked(before.str().substr(0, before.str().size() - 1))));
    }
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_;
};

struct Job {
  std::size_t configuration = 0;
  int repeat = 0;
  std::string stem;  ///< With its folder.

  std::string database() const { return stem + ".db"; }
  std::string log() const { return stem + ".log"; }
};

ChildResult run_job(const Job& job, const Configuration& configuration, double timeout) {
  // Only a job that succeeds gets the name that a later sweep takes as done.
  const std::string unfinished = job.stem + ".unfinished.db";
  fs::remove_all(unfinished + ".spool");
  std::string pattern;
  for (const char c : unfinished) pattern.append(c == '%' ? 2 : 1, c);
  std::vector<std::string> command{fs::read_symlink("/proc/self/exe"), "record", "--force",
                                   "--output=" + pattern, "--"};
  command.insert(command.end(), configuration.command.begin(), configuration.command.end());
  Environment environment = current_environment();
  for (const auto& [name, value] : configuration.variables) environment[name] = value;

  ChildResult result = run_child(command, environment, job.log(), timeout);
  if (result.exit_code == 0 && !result.interrupted) {
    std::error_code error;
    // `record` exits with the job's code even if it could not write the database.
    const bool is_written = fs::is_regular_file(unfinished, error);
    if (is_written) fs::rename(unfinished, job.database(), error);
    if (!is_written || error) result.exit_code = kExitBadInput;
  }
  return result;
}

std::string result_text(const RunProfile& profile) {
  if (profile.estimate)
    return duration_text(std::llround(std::exp(profile.estimate->log_time))) + " per step";
  return profile.benchmark.empty() ? "no steps" : counted(std::ssize(profile.benchmark), "size");
}

class Sweep {
 public:
  Sweep(const SweepOptions& options, std::vector<Configuration> configurations)
      : options_(options),
        configurations_(std::move(configurations)),
        most_rounds_(options.until_decided
                         ? options.max_repeats.value_or(std::max(kUsualMaxRepeats, options.repeats))
                         : options.repeats),
        fewest_rounds_(std::min(options.repeats, most_rounds_)),
        standings_(configurations_.size(), Standing::open) {
    for (const Configuration& each : configurations_) contenders_.push_back({each.name});
  }

  /// False if it was interrupted.
  bool run() {
    for (int round = 1; round <= fewest_rounds_; ++round) plan(round);
    const auto done = std::ranges::count_if(jobs_, [](const Job& job) { return fs::exists(job.database()); });
    if (done > 0)
      fmt::print(stderr, "resuming: {} of {} are done\n", done, counted(std::ssize(jobs_), "job"));
    std::size_t next = 0;
    for (int round = fewest_rounds_; next < jobs_.size(); ++round) {
      while (next < jobs_.size()) {
        if (!take(next++)) return false;
      }
      if (round < most_rounds_ && goes_on_after(round)) plan(round + 1);
    }
    return true;
  }

  Comparison comparison() const {
    const std::vector<Contender> entered = with_runs();
    if (entered.empty()) {
      throw InputError(
          failed_.front().log,
          "every job failed, and this is the first one's output. Fix the command, and run the sweep again.");
    }
    Comparison comparison = compare_runs(entered, options_.shared.judging(options_.until_decided));
    comparison.failed = failed_;
    auto run = comparison.runs.begin();
    for (std::size_t index = 0; index < contenders_.size(); ++index) {
      if (!contenders_[index].runs.empty()) run++->dropped = standings_[index] == Standing::dropped;
    }
    return comparison;
  }

 private:
  bool is_running(std::size_t index) const { return standings_[index] <= Standing::decided; }

  std::vector<Contender> with_runs() const {
    std::vector<Contender> entered = contenders_;
    std::erase_if(entered, [](const Contender& each) { return each.runs.empty(); });
    return entered;
  }

  /// Each round starts one configuration later than the round before, so that a machine that warms up or
  /// slows down favours none.
  void plan(int round) {
    std::vector<std::size_t> running;
    for (std::size_t index = 0; index < configurations_.size(); ++index) {
      if (is_running(index)) running.push_back(index);
    }
    for (std::size_t turn = 0; turn < running.size(); ++turn) {
      const std::size_t index = running[(turn + static_cast<std::size_t>(round) - 1) % running.size()];
      jobs_.push_back(
          {index, round,
           fs::path(options_.folder) / fmt::format("{}.{}", configurations_[index].file_stem, round)});
    }
  }

  /// It depends on the runs alone, so a sweep that resumes comes to the same decisions.
  bool goes_on_after(int round) {
    const std::vector<Contender> entered = with_runs();
    if (entered.size() < 2) return false;
    const std::vector<Standing> now = standings_of(entered, options_.shared.judging(true));
    std::vector<Standing> next = standings_;
    auto standing = now.begin();
    for (std::size_t index = 0; index < contenders_.size(); ++index) {
      const Standing own = contenders_[index].runs.empty() ? Standing::unjudged : *standing++;
      if (is_running(index)) next[index] = own;
    }
    const auto open = std::ranges::count(next, Standing::open);
    if (open == 0) return false;
    for (std::size_t index = 0; index < next.size(); ++index) {
      if (is_running(index) && next[index] == Standing::dropped)
        fmt::print(stderr, "dropping {}: it is clearly worse\n",
                   reports::terminal_text(contenders_[index].name));
    }
    fmt::print(stderr, "{} still inconclusive after {} of at most {}\n", counted(open, "configuration"),
               counted(round, "round"), most_rounds_);
    standings_ = std::move(next);
    return true;
  }

  /// Runs the job unless it has already run. False if it was interrupted.
  bool take(std::size_t place) {
    const Job& job = jobs_[place];
    const Configuration& configuration = configurations_[job.configuration];
    if (fs::exists(job.database())) {
      read(job);
      return true;
    }
    fmt::print(stderr, "[{}/{}] {}, repeat {}: ", place + 1, jobs_.size(),
               reports::terminal_text(configuration.name), job.repeat);
    const auto began = std::chrono::steady_clock::now();
    const ChildResult result = run_job(job, configuration, options_.timeout);
    durations_.push_back(std::chrono::nanoseconds(std::chrono::steady_clock::now() - began).count());
    if (result.interrupted) return false;
    if (result.exit_code != 0) {
      failed_.push_back({configuration.name, job.repeat, result.exit_code, job.log()});
      fmt::print(stderr, "failed with exit code {}; see {}\n", result.exit_code,
                 reports::terminal_text(job.log()));
      return true;
    }
    const auto remaining = std::ranges::count_if(
        std::span(jobs_).subspan(place + 1), [](const Job& each) { return !fs::exists(each.database()); });
    fmt::print(stderr, "{}{}\n", result_text(read(job)),
               remaining > 0 ? fmt::format(" ({} {} left)", options_.until_decided ? "at least" : "about",
                                           duration_text(*median(durations_) * remaining))
                             : "");
    return true;
  }

  const RunProfile& read(const Job& job) {
    RunProfile& profile =
        contenders_[job.configuration].runs.emplace_back(options_.shared.profile(job.database()));
    profile.round = job.repeat;
    return profile;
  }

  const SweepOptions& options_;
  std::vector<Configuration> configurations_;
  int most_rounds_;
  int fewest_rounds_;
  std::vector<Standing> standings_;  ///< These two are indexed like the configurations.
  std::vector<Contender> contenders_;
  std::vector<Job> jobs_;
  std::vector<FailedJob> failed_;
  std::vector<Nanoseconds> durations_;
};

int run_sweep(SweepOptions& options) {
  options.command = command_as_typed(options.command);
  options.shared.prepare();
  Sweep sweep(options, plan_sweep(options.lists, options.command));
  const SweepFolder folder(options.folder, options.command);
  if (sweep.run()) return options.shared.present(sweep.comparison());
  fmt::print(stderr, "stopped. Run the same command again to resume.\n");
  constexpr int kInterrupted = 130;
  return kInterrupted;
}

}  // namespace

std::function<int()> define_sweep(Parser& parser) {
  const auto options = std::make_shared<SweepOptions>();
  parser
      .add_option("-o,--output", options->folder,
                  "The folder for each job's database and log; a sweep resumes in it")
      .required()
      .value_name("DIR");
  parser
      .add_option(
          "--vary", options->lists,
          "Values for {NAME} in the command, or else for the environment variable NAME; may be repeated")
      .required()
      .value_name("NAME=A,B,...")
      .repeated();
  parser
      .add_option("--repeats", options->repeats,
                  "How many times to run each configuration; with --until-decided, the minimum")
      .between(1, 1000)
      .show_default();
  const Option until_decided = parser.add_flag(
      "--until-decided", options->until_decided,
      "Keep repeating until no result is inconclusive, and drop configurations that are clearly worse");
  parser
      .add_option(
          "--max-repeats", options->max_repeats,
          fmt::format("The maximum number of repeats with --until-decided (default {})", kUsualMaxRepeats))
      .between(1, 1000)
      .value_name("N")
      .needs(until_decided);
  parser.add_option("--timeout", options->timeout, "End a job after this long, and count it as failed")
      .positive()
      .value_name("SECONDS");
  options->shared.output.add_format_to(parser);
  options->shared.add_to(parser);
  parser.add_option("COMMAND", options->command, "The job, after --").required();
  return [options] { return run_sweep(*options); };
}

}  // namespace ampscope::cli
