#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <limits>
#include <memory>

#include "cli/commands/commands.hpp"
#include "cli/options/output_pattern.hpp"
#include "cli/options/step_option.hpp"
#include "cli/options/typed_command.hpp"
#include "cli/output/database_output.hpp"
#include "cli/process/interruption.hpp"
#include "cli/process/job_process.hpp"
#include "cli/process/shared_library.hpp"
#include "cli/process/shell_word.hpp"
#include "cli/process/spawn.hpp"
#include "cli/process/standard_streams.hpp"
#include "tracer/records/text.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/reader.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

struct RecordOptions {
  std::string output = "run.db";
  std::string steps;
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
  spool::Manifest request{.max_bytes = static_cast<std::uint64_t>(*limit)};
  if (!options.capture_range.empty()) request.window = spool::Window::cuda_profiler_api;
  if (options.steps.empty()) return request;

  const StepOption steps = parse_step_option(options.steps);
  request.window = spool::Window::steps;
  request.first_step = steps.from.value_or(0);
  request.end_step = steps.until.value_or(std::numeric_limits<std::int64_t>::max());
  return request;
}

std::string spool_for(const std::string& output, const std::string& spool_dir) {
  if (spool_dir.empty()) return output + ".spool";
  std::error_code ignored;  // Making the spool reports it.
  fs::create_directories(spool_dir, ignored);
  return fs::path(spool_dir) / (fs::path(output).filename() += ".spool");
}

/// Checks that the database can be written before the job starts, rather than failing hours later.
void check_folder_is_writable(const std::string& output) {
  if (!fs::path(output).has_filename())
    throw InputError("-o " + output, "give a file's name, such as run.db.");
  const fs::path folder = fs::absolute(output).parent_path();
  if (::access((folder / ".").c_str(), W_OK) != 0) {
    throw InputError(output,
                     fmt::format("cannot write to its folder: {}. Choose another -o.", std::strerror(errno)));
  }
}

std::string way_to_recover(const std::string& spool, const std::string& output, bool force) {
  return fmt::format("the recording is safe in its spool. Recover it with: ampscope import {} -o {}{}",
                     shell_word(spool), shell_word(output), force ? " --force" : "");
}

/// Turns the spool into the database, and returns how many processes it holds. Nothing if that failed.
std::optional<std::size_t> save(const std::string& spool, const std::string& output, bool force) {
  try {
    if (!is_spool(spool)) throw InputError(spool, "was removed while the job ran");
    const std::vector<Source> sources = open_spool(spool);
    // The job may have run for days, and the name may have been taken since.
    check_output_is_free(output, force);
    write_database(sources, output);
    return sources.size();
  } catch (const std::exception& error) {
    say(error.what());
    if (is_spool(spool)) say(way_to_recover(spool, output, force));
    return std::nullopt;
  }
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

/// Returns its absolute path.
std::string make_folder_for_batches(const std::string& folder) {
  if (folder.empty()) return folder;
  std::error_code error;
  fs::create_directories(folder, error);
  if (error || ::access((fs::path(folder) / ".").c_str(), W_OK) != 0) {
    throw InputError("--save-bad-batch " + folder,
                     fmt::format("cannot be written to: {}. Choose another folder.",
                                 error ? error.message() : std::strerror(errno)));
  }
  return fs::absolute(folder).lexically_normal();
}

int record(const RecordOptions& options) {
  // Ctrl-C on `record ... 2>&1 | tee log` ends tee, and a file size limit is an error like any other.
  survive(SIGPIPE);
  survive(SIGXFSZ);
  const std::vector<std::string> command = command_as_typed(options.command);
  const Environment inherited = current_environment();
  JobRequest wanted{.cupti = !options.no_cupti,
                    .python_hook = !options.no_hook,
                    .locate_overflow = options.locate_overflow,
                    .bad_batches = make_folder_for_batches(options.bad_batches)};
  if (options.annotate_only) {
    const JobEnvironment job = build_job_environment(inherited, wanted);
    for (const std::string& warning : job.warnings) say(warning);
    return run_job(command, job.variables, {});
  }
  const spool::Manifest request = request_from(options);
  const std::string output = expand_output_pattern(options.output, inherited);
  check_output_is_free(output, options.force);
  check_folder_is_writable(output);
  const std::string spool = spool_for(output, options.spool_dir);
  wanted.spool = fs::absolute(spool);
  const JobEnvironment job = build_job_environment(inherited, wanted);

  const spool::File in_use = spool::create_spool(spool, request, options.force);
  for (const std::string& warning : job.warnings) say(warning);
  if (!options.no_cupti && !SharedLibrary(kCudaDriver))
    say("no NVIDIA driver here, so only what runs on the CPU is recorded");
  std::optional<UnfinishedWork> recording(way_to_recover(spool, output, options.force));
  int exit_code = 0;
  try {
    exit_code = run_job(command, job.variables, spool);
  } catch (const InputError&) {
    spool::remove_spool(spool);
    throw;
  }
  const bool still_written = spool::count_writers(spool) > 0;
  const std::optional<std::size_t> saved = save(spool, output, options.force);
  if (!saved) return exit_code != 0 ? exit_code : kExitBadInput;

  // The database is complete, so ignore signals: one would only leave the spool half deleted.
  const HeldSignals too_late;
  recording.reset();
  say_what_was_saved(*saved, output);
  if (still_written)
    say(fmt::format("some processes are still recording to {}, so it is not deleted", spool));
  if (!still_written && !options.keep_spool) spool::remove_spool(spool);
  return exit_code;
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
  parser.add_flag("-f,--force", options->force, "Replace the database, and a spool that was left behind");
  const Option steps = parser
                           .add_option("--steps", options->steps,
                                       "Record kernels and ranges only from step A up to, not including, B")
                           .value_name("A:B");
  const Option no_cupti =
      parser.add_flag("--no-cupti", options->no_cupti,
                      "Do not record GPU kernels, for a job that runs torch.profiler itself");
  parser
      .add_option("--capture-range", options->capture_range,
                  "Record kernels and ranges only between cudaProfilerStart and cudaProfilerStop")
      .one_of({"cudaProfilerApi"})
      .excludes(steps)
      .excludes(no_cupti);
  parser
      .add_option(
          "--spool-dir", options->spool_dir,
          "Put the spool (the folder that the running job records into) here, such as on a local disk")
      .value_name("DIR");
  parser.add_flag("--keep-spool", options->keep_spool, "Keep the spool once the database is written");
  parser
      .add_option("--max-size", options->max_size,
                  "Once the spool is this large, record only steps, collectives and loss scaling")
      .value_name("SIZE")
      .show_default();
  parser.add_flag("--locate-overflow", options->locate_overflow,
                  "Find the rank, module and pass of each overflow. This slows a Python job");
  parser
      .add_option(
          "--save-bad-batch", options->bad_batches,
          "Save the first batches that cause a loss spike, Inf or NaN. The files contain your training data")
      .value_name("DIR");
  parser.add_flag("--no-hook", options->no_hook, "Do not instrument Python processes");
  Option annotate_only = parser.add_flag("--annotate-only", options->annotate_only,
                                         "Only add NVTX annotations, for running under nsys; record nothing");
  for (const char* other : {"--output", "--force", "--steps", "--no-cupti", "--capture-range", "--spool-dir",
                            "--keep-spool", "--max-size", "--no-hook"}) {
    annotate_only.excludes(other);
  }
  parser.add_option("COMMAND", options->command, "The job, after --").required();
  return [options] { return record(*options); };
}

}  // namespace ampscope::cli
