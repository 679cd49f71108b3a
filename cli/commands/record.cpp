#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <limits>
#include <memory>

#include "cli/commands/commands.hpp"
#include "cli/machine/linux_counters.hpp"
#include "cli/machine/sampler.hpp"
#include "cli/options/output_pattern.hpp"
#include "cli/options/step_option.hpp"
#include "cli/options/typed_command.hpp"
#include "cli/output/new_attempt.hpp"
#include "cli/output/reducer.hpp"
#include "cli/process/interruption.hpp"
#include "cli/process/job_process.hpp"
#include "cli/process/shared_library.hpp"
#include "cli/process/shell_word.hpp"
#include "cli/process/spawn.hpp"
#include "cli/process/standard_streams.hpp"
#include "tracer/records/text.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/last_words.hpp"
#include "tracer/spool/reader.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

struct RecordOptions {
  std::string output = "run.db";
  std::string detail = "auto";
  std::string steps;
  std::optional<std::string> fingerprint;
  std::string capture_range;
  std::string spool_dir;
  std::string bad_batches;
  std::string max_size = "10GiB";
  bool no_cupti = false;
  bool no_hook = false;
  bool locate_overflow = false;
  bool annotate_only = false;
  bool keep_spool = false;
  bool force = false;
  std::vector<std::string> command;
};

spool::Manifest request_from(const RecordOptions& options) {
  const std::optional<std::int64_t> limit = parse_byte_size(options.max_size);
  if (!limit || *limit <= 0)
    throw InputError("--max-size " + options.max_size, "give a size such as 500MiB or 10GiB.");
  // An empty database takes most of a MiB, and each process's open files some more.
  constexpr std::int64_t kSmallestLimit = 4 << 20;
  if (*limit < kSmallestLimit) say("--max-size is raised to 4 MiB, the least that holds a recording");
  spool::Manifest request{.max_bytes = static_cast<std::uint64_t>(std::max(*limit, kSmallestLimit))};
  if (options.detail == "all") request.window = spool::Window::whole_run;
  if (!options.capture_range.empty()) request.window = spool::Window::cuda_profiler_api;
  if (options.steps.empty()) return request;

  const StepOption steps = parse_step_option(options.steps);
  request.window = spool::Window::steps;
  request.first_step = steps.from.value_or(0);
  request.end_step = steps.until.value_or(std::numeric_limits<std::int64_t>::max());
  return request;
}

std::string output_from(const RecordOptions& options, const Environment& environment) {
  std::string output = expand_output_pattern(options.output, environment);
  if (!fs::path(output).has_filename())
    throw InputError("-o " + output, "give a file's name, such as run.db.");
  return output;
}

std::string way_to_recover(const NewAttempt& attempt) {
  return fmt::format("the recording is safe in its spool. Recover it with: ampscope import {} -o {}",
                     shell_word(attempt.spool()), shell_word(attempt.database()));
}

void say_what_was_saved(std::size_t processes, const std::string& output) {
  if (processes == 0) {
    say(
        fmt::format("{} is empty: no process made an NVTX, CUDA or NCCL call that could be recorded. "
                    "`ampscope doctor` says what can be captured here.",
                    output));
  } else {
    say(fmt::format("recorded {} process{}. Next: ampscope report {}", processes, processes == 1 ? "" : "es",
                    shell_word(output)));
  }
}

/// Turns the spool into the database. If that fails, the user is told, and the spool stays.
void save(NewAttempt& attempt, Reducer& reducer, const std::string& output, bool keep_spool) try {
  const std::string& spool = attempt.spool();
  if (!is_spool(spool)) throw InputError(spool, "was removed while the job ran");
  std::optional<UnfinishedWork> unsaved(way_to_recover(attempt));
  wait_for_orphans(spool);
  const bool still_written = spool::count_writers(spool) > 0;
  attempt.renew_claim();
  const std::size_t processes = reducer.write_database(attempt.database());

  // The database is complete, so ignore signals: one would only leave the spool half deleted.
  const HeldSignals too_late;
  unsaved.reset();
  say_what_was_saved(processes, processes == 0 ? attempt.database() : output);
  if (still_written)
    say(fmt::format("some processes are still recording to {}, so it is not deleted", spool));
  if (!still_written && !keep_spool) spool::remove_spool(spool);
} catch (const std::exception& error) {
  say(error.what());
  if (is_spool(attempt.spool())) say(way_to_recover(attempt));
}

/// Returns its absolute path, or nothing if no batch is to be saved.
std::string make_folder_for_batches(const std::string& folder) {
  if (folder.empty()) return folder;
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && ::access((fs::path(folder) / ".").c_str(), W_OK) == 0)
    return fs::absolute(folder).lexically_normal();
  say(fmt::format("--save-bad-batch {} cannot be written to: {}. The job runs, and no batch is saved.",
                  folder, error ? error.message() : std::strerror(errno)));
  return {};
}

JobRequest job_request_from(const RecordOptions& options) {
  return {.cupti = !options.no_cupti,
          .python_hook = !options.no_hook,
          .locate_overflow = options.locate_overflow,
          .fingerprint = options.fingerprint.value_or(""),
          .bad_batches = make_folder_for_batches(options.bad_batches)};
}

Environment environment_for(const JobRequest& wanted) {
  JobEnvironment job = build_job_environment(current_environment(), wanted);
  for (const std::string& warning : job.warnings) say(warning);
  if (!wanted.spool.empty() && wanted.cupti && !SharedLibrary(kCudaDriver))
    say("no NVIDIA driver here, so only what runs on the CPU is recorded");
  return std::move(job.variables);
}

/// Nothing if the job cannot be recorded.
std::optional<Environment> environment_to_record(const RecordOptions& options,
                                                 const NewAttempt& attempt) try {
  if (!attempt.has_spool()) return std::nullopt;
  JobRequest wanted = job_request_from(options);
  wanted.spool = fs::absolute(attempt.spool());
  return environment_for(wanted);
} catch (const std::exception& error) {
  say(error.what());
  return std::nullopt;
}

/// Starts the job and waits for it. Returns its status from waitpid, with `signals` still held.
int run_job(const std::vector<std::string>& command, const RecordOptions& options, NewAttempt& attempt,
            std::optional<Reducer>& reducer, const HeldSignals& signals) try {
  const std::optional<Environment> environment = environment_to_record(options, attempt);
  if (!environment) {
    say("the job runs without being recorded");
    attempt.give_up_spool();
    attempt.confirm();
    become(command, current_environment(), signals);
  }
  adopt_orphans();
  const std::optional<std::int64_t> kills_before = count_memory_kills();
  const pid_t job = spawn(command, *environment, signals);
  attempt.confirm();
  reducer.emplace(attempt.spool(), attempt.database());
  const MachineSampler sampler(attempt.spool());
  const int status = wait_for_job(job, command, signals, attempt.spool());
  if (const auto kills = count_memory_kills(); kills_before && kills >= kills_before)
    spool::note_memory_kills(attempt.spool(), *kills - *kills_before);
  return status;
} catch (const InputError&) {
  attempt.withdraw();
  throw;
}

int record(const RecordOptions& options) {
  if (options.fingerprint) parse_step_option(*options.fingerprint, "--fingerprint");
  // Ctrl-C on `record ... 2>&1 | tee log` ends tee, and a file size limit is an error like any other.
  survive(SIGPIPE);
  survive(SIGXFSZ);
  // A scheduler's warning may come while the database is written.
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) survive(signal);
  // From here on, a signal is the job's.
  std::optional<HeldSignals> signals(HeldSignals::Which::all);
  const std::vector<std::string> command = command_as_typed(options.command);
  if (options.annotate_only) become(command, environment_for(job_request_from(options)), *signals);
  const spool::Manifest request = request_from(options);
  const std::string output = output_from(options, current_environment());
  NewAttempt attempt(output, options.spool_dir, request, options.force);
  std::optional<Reducer> reducer;
  const int status = run_job(command, options, attempt, reducer, *signals);

  // A sender that goes from process to process may reach this one after its signal has ended the job.
  disregard_interruptions(std::chrono::milliseconds(500));
  signals.reset();
  save(attempt, *reducer, output, options.keep_spool);
  reducer.reset();
  return end_as_job_did(status);
}

}  // namespace

std::function<int()> define_record(Parser& parser) {
  auto options = std::make_shared<RecordOptions>();
  parser
      .add_option("-o,--output", options->output,
                  "The database to write. %h is the host, %r the rank, %p the process id, %q{NAME} an "
                  "environment variable")
      .value_name("FILE")
      .show_default();
  parser.add_flag("-f,--force", options->force, "Delete the earlier attempts; by default they are kept");
  const Option steps = parser
                           .add_option("--steps", options->steps,
                                       "Record kernels and ranges only from step A up to, not including, B")
                           .value_name("A:B");
  const Option detail = parser
                            .add_option("--detail", options->detail,
                                        "Which steps have kernels, ranges and single collectives. auto: the "
                                        "first 200, under 1% of the rest, and some after a change of pace")
                            .one_of({"auto", "all"})
                            .show_default()
                            .excludes(steps);
  const Option no_cupti =
      parser.add_flag("--no-cupti", options->no_cupti, "Leave CUPTI alone, and record no GPU kernels");
  parser
      .add_option("--capture-range", options->capture_range,
                  "Record kernels and ranges only between cudaProfilerStart and cudaProfilerStop")
      .one_of({"cudaProfilerApi"})
      .excludes(steps)
      .excludes(detail)
      .excludes(no_cupti);
  parser
      .add_option(
          "--spool-dir", options->spool_dir,
          "Put the spool (the folder that the running job records into) here, such as on a local disk")
      .value_name("DIR");
  parser.add_flag("--keep-spool", options->keep_spool, "Keep the spool once the database is written");
  parser
      .add_option("--max-size", options->max_size,
                  "Keep the spool and the database within this, by thinning out older windows of detail")
      .value_name("SIZE")
      .show_default();
  parser.add_flag("--locate-overflow", options->locate_overflow,
                  "Find the rank, module and pass of each overflow. This slows a Python job");
  parser
      .add_option(
          "--save-bad-batch", options->bad_batches,
          "Save the first batches that cause a loss spike, Inf or NaN. The files contain your training data")
      .value_name("DIR");
  const Option no_hook = parser.add_flag("--no-hook", options->no_hook, "Do not instrument Python processes");
  parser
      .add_option(
          "--fingerprint", options->fingerprint,
          "For `ampscope diff`, fingerprint every module's tensors from step A up to, not including, B. "
          "This slows those steps")
      .value_name("A:B")
      .excludes(no_hook);
  Option annotate_only = parser.add_flag("--annotate-only", options->annotate_only,
                                         "Only add NVTX annotations, for running under nsys; record nothing");
  for (const char* other : {"--output", "--force", "--detail", "--steps", "--no-cupti", "--capture-range",
                            "--spool-dir", "--keep-spool", "--max-size", "--no-hook"}) {
    annotate_only.excludes(other);
  }
  parser.add_option("COMMAND", options->command, "The job, after --").required();
  return [options] { return record(*options); };
}

}  // namespace ampscope::cli
