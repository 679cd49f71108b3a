#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>

#include "cli/child_process.hpp"
#include "cli/commands.hpp"
#include "cli/comparison_options.hpp"
#include "cli/output_file.hpp"
#include "cli/shell_word.hpp"
#include "cli/sweep_plan.hpp"
#include "cli/typed_command.hpp"
#include "reports/formats/escaping.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

struct SweepOptions {
  std::string folder;
  std::vector<std::string> lists;
  std::vector<std::string> command;
  int repeats = 3;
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
    line += '\n';
    std::error_code error;
    fs::create_directories(path, error);
    if (error)
      throw InputError(path,
                       fmt::format("cannot be made ({}). Choose another folder with -o.", error.message()));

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
    if (before.str() != line) {
      throw InputError(path,
                       fmt::format("holds a sweep of another command ({}). Choose another folder with -o.",
                                   before.str().substr(0, before.str().size() - 1)));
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

/// Each round runs every configuration, starting one later than the round before, so that a machine
/// that warms up or slows down favours none.
std::vector<Job> interleaved(const SweepOptions& options, const std::vector<Configuration>& configurations) {
  std::vector<Job> jobs;
  for (int repeat = 1; repeat <= options.repeats; ++repeat) {
    for (std::size_t turn = 0; turn < configurations.size(); ++turn) {
      const std::size_t index = (turn + static_cast<std::size_t>(repeat) - 1) % configurations.size();
      jobs.push_back(
          {index, repeat,
           fs::path(options.folder) / fmt::format("{}.{}", configurations[index].file_stem, repeat)});
    }
  }
  return jobs;
}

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
    fs::rename(unfinished, job.database(), error);
    if (error) result.exit_code = kExitBadInput;
  }
  return result;
}

int run_sweep(SweepOptions& options) {
  options.command = command_as_typed(options.command);
  options.shared.output.prepare();
  options.shared.trace.collect_options();
  options.shared.trace.window();
  const std::vector<Configuration> configurations = plan_sweep(options.lists, options.command);
  const SweepFolder folder(options.folder, options.command);
  const std::vector<Job> jobs = interleaved(options, configurations);
  auto remaining = std::ranges::count_if(jobs, [](const Job& job) { return !fs::exists(job.database()); });
  if (remaining < std::ssize(jobs))
    fmt::print(stderr, "resuming: {} of {} are done\n", std::ssize(jobs) - remaining,
               counted(std::ssize(jobs), "job"));

  std::vector<Contender> contenders(configurations.size());
  std::vector<FailedJob> failed;
  std::vector<Nanoseconds> durations;
  for (const Job& job : jobs) {
    const Configuration& configuration = configurations[job.configuration];
    Contender& contender = contenders[job.configuration];
    contender.name = configuration.name;
    if (fs::exists(job.database())) {
      contender.runs.push_back(options.shared.profile(job.database()));
      continue;
    }
    fmt::print(stderr, "[{}/{}] {}, repeat {}: ", &job - jobs.data() + 1, jobs.size(),
               reports::terminal_text(configuration.name), job.repeat);
    const auto began = std::chrono::steady_clock::now();
    const ChildResult result = run_job(job, configuration, options.timeout);
    durations.push_back(std::chrono::nanoseconds(std::chrono::steady_clock::now() - began).count());
    --remaining;
    if (result.interrupted) {
      fmt::print(stderr, "stopped. Run the same command again to resume.\n");
      constexpr int kInterrupted = 130;
      return kInterrupted;
    }
    if (result.exit_code != 0) {
      failed.push_back({configuration.name, job.repeat, result.exit_code, job.log()});
      fmt::print(stderr, "failed with exit code {}; see {}\n", result.exit_code,
                 reports::terminal_text(job.log()));
      continue;
    }
    const auto& estimate = contender.runs.emplace_back(options.shared.profile(job.database())).estimate;
    fmt::print(
        stderr, "{}{}\n",
        estimate ? duration_text(std::llround(std::exp(estimate->log_time))) + " a step" : "no steps",
        remaining > 0 ? fmt::format(" (about {} left)", duration_text(*median(durations) * remaining)) : "");
  }

  std::erase_if(contenders, [](const Contender& each) { return each.runs.empty(); });
  if (contenders.empty())
    throw InputError(
        failed.front().log,
        "every job failed, and this is the first one's output. Mend the command, and run the sweep again.");
  Comparison comparison = compare_runs(contenders);
  comparison.failed = std::move(failed);
  return options.shared.present(comparison);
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
  parser.add_option("--repeats", options->repeats, "Runs of each configuration")
      .between(1, 1000)
      .show_default();
  parser.add_option("--timeout", options->timeout, "End a job after this long, and count it as failed")
      .positive()
      .value_name("SECONDS");
  options->shared.output.add_format_to(parser);
  options->shared.add_to(parser);
  parser.add_option("COMMAND", options->command, "The job, after --").required();
  return [options] { return run_sweep(*options); };
}

}  // namespace ampscope::cli
