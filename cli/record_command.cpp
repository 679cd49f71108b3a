#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <memory>

#include "cli/commands.hpp"
#include "cli/database_output.hpp"
#include "cli/job_process.hpp"
#include "cli/output_pattern.hpp"
#include "cli/shared_library.hpp"
#include "cli/shell_word.hpp"
#include "cli/typed_command.hpp"
#include "reports/escaping.hpp"
#include "tracer/capture/spool_directory.hpp"
#include "tracer/capture/spool_reader.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

struct RecordOptions {
  std::string output = "run.db";
  std::string steps;
  std::string capture_range;
  std::string spool_dir;
  std::string max_size = "10GiB";
  bool no_cupti = false;
  bool no_hook = false;
  bool locate_overflow = false;
  bool annotate_only = false;
  bool keep_spool = false;
  bool force = false;
  std::vector<std::string> command;
};

/// Never throws: a closed terminal must not cost the recording.
void say(const std::string& message) {
  std::fprintf(stderr, "ampscope: %s\n", reports::terminal_text(message).c_str());
}

spool::Manifest request_from(const RecordOptions& options) {
  const std::optional<std::int64_t> limit = parse_byte_size(options.max_size);
  if (!limit || *limit <= 0)
    throw InputError("--max-size " + options.max_size, "give a size such as 500MiB or 10GiB.");
  spool::Manifest request{.max_bytes = static_cast<std::uint64_t>(*limit)};
  if (!options.capture_range.empty()) request.window = spool::Window::cuda_profiler_api;
  if (options.steps.empty()) return request;

  const std::size_t colon = options.steps.find(':');
  const auto first = parse_number<std::int64_t>(options.steps.substr(0, colon));
  const auto end = parse_number<std::int64_t>(options.steps.substr(colon + 1));
  if (!first || !end || *first < 0 || *end <= *first) {
    throw InputError("--steps " + options.steps,
                     "give A:B, the steps from A up to and not including B, such as 10:20.");
  }
  request.window = spool::Window::steps;
  request.first_step = *first;
  request.end_step = *end;
  return request;
}

std::string spool_for(const std::string& output, const std::string& spool_dir) {
  if (spool_dir.empty()) return output + ".spool";
  std::error_code ignored;  // Making the spool reports it.
  fs::create_directories(spool_dir, ignored);
  return fs::path(spool_dir) / (fs::path(output).filename() += ".spool");
}

/// Finds out before the job, and not hours later, that its database has nowhere to go.
void check_folder_is_writable(const std::string& output) {
  if (!fs::path(output).has_filename())
    throw InputError("-o " + output, "give a file's name, such as run.db.");
  const fs::path folder = fs::absolute(output).parent_path();
  if (::access((folder / ".").c_str(), W_OK) != 0) {
    throw InputError(output,
                     fmt::format("cannot write to its folder: {}. Choose another -o.", std::strerror(errno)));
  }
}

bool save(const std::string& spool, const std::string& output, const RecordOptions& options) {
  const bool unfinished = spool::count_writers(spool) > 0;
  std::vector<Source> sources;
  try {
    if (!is_spool(spool)) throw InputError(spool, "was removed while the job ran");
    sources = open_spool(spool);
    // The job may have run for days, and the name may have been taken since.
    check_output_is_free(output, options.force);
    write_database(sources, output);
  } catch (const std::exception& error) {
    say(error.what());
    if (is_spool(spool)) {
      say(fmt::format("the recording is safe in its spool. Recover it with: ampscope import {} -o {}",
                      shell_word(spool), shell_word(output)));
    }
    return false;
  }
  if (sources.empty()) {
    say(
        fmt::format("{} is empty: no process made an NVTX, CUDA or NCCL call that could be recorded. "
                    "`ampscope doctor` says what can be captured here.",
                    output));
  } else {
    say(fmt::format("recorded {} process{}. Next: ampscope report {}", sources.size(),
                    sources.size() == 1 ? "" : "es", shell_word(output)));
  }
  if (unfinished) say(fmt::format("some processes are still recording to {}, so it stays", spool));
  if (!unfinished && !options.keep_spool) spool::remove_spool(spool);
  return true;
}

int record(const RecordOptions& options) {
  const std::vector<std::string> command = command_as_typed(options.command);
  const Environment inherited = current_environment();
  JobRequest wanted{.cupti = !options.no_cupti,
                    .python_hook = !options.no_hook,
                    .locate_overflow = options.locate_overflow};
  if (options.annotate_only) {
    const JobEnvironment job = build_job_environment(inherited, wanted);
    for (const std::string& warning : job.warnings) say(warning);
    return run_job(command, job.variables, [] { return 0; });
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
  int exit_code = 0;
  try {
    exit_code = run_job(command, job.variables, [&spool] { return spool::count_writers(spool); });
  } catch (const InputError&) {
    spool::remove_spool(spool);
    throw;
  }
  // Ctrl-C on `record ... 2>&1 | tee log` ends tee, and a file size limit is an error like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return save(spool, output, options) || exit_code != 0 ? exit_code : kExitBadInput;
}

}  // namespace

Command add_record_command(CLI::App& app) {
  auto options = std::make_shared<RecordOptions>();
  CLI::App* parser =
      app.add_subcommand("record", "Run a command and record its ranges, kernels and collectives");
  parser
      ->add_option("-o,--output", options->output,
                   "The database. %h is the host, %r the rank, %p the process id, %q{NAME} a variable")
      ->type_name("FILE")
      ->capture_default_str();
  parser->add_flag("-f,--force", options->force, "Replace the database, and a spool that was left behind");
  CLI::Option* steps = parser
                           ->add_option("--steps", options->steps,
                                        "Record kernels and ranges only from step A up to, not including, B")
                           ->type_name("A:B");
  CLI::Option* no_cupti = parser->add_flag("--no-cupti", options->no_cupti,
                                           "Leave CUPTI to the job, which runs torch.profiler itself");
  parser
      ->add_option("--capture-range", options->capture_range,
                   "Record kernels and ranges only between cudaProfilerStart and cudaProfilerStop")
      ->check(CLI::IsMember({"cudaProfilerApi"}))
      ->excludes(steps)
      ->excludes(no_cupti);
  parser->add_option("--spool-dir", options->spool_dir, "Keep the spool in this folder, such as a local disk")
      ->type_name("DIR");
  parser->add_flag("--keep-spool", options->keep_spool, "Keep the spool once the database is written");
  parser
      ->add_option("--max-size", options->max_size,
                   "Past this size of spool, keep only steps, collectives and AMP records")
      ->type_name("SIZE")
      ->capture_default_str();
  parser->add_flag("--locate-overflow", options->locate_overflow,
                   "Find the rank, module and pass of each overflow. This slows a Python job");
  parser->add_flag("--no-hook", options->no_hook, "Leave Python processes as they are");
  CLI::Option* annotate_only = parser->add_flag("--annotate-only", options->annotate_only,
                                                "Record nothing, and only hook the job, for nsys to record");
  for (const char* other : {"--output", "--force", "--steps", "--no-cupti", "--capture-range", "--spool-dir",
                            "--keep-spool", "--max-size", "--no-hook"}) {
    annotate_only->excludes(other);
  }
  parser->add_option("COMMAND", options->command, "The job, after --")->required();
  return {parser, [options] { return record(*options); }};
}

}  // namespace ampscope::cli
