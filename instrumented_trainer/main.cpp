#include <cstdio>
#include <cstdlib>
#include <exception>

#include "instrumented_trainer/setup/launcher.hpp"
#include "instrumented_trainer/setup/usage_error.hpp"
#include "instrumented_trainer/training/modes.hpp"
#include "instrumented_trainer/workload/corpus.hpp"

namespace {

using namespace ampscope::trainer;

std::string speaker = "ampscope-trainer";

/// Errors end the process where they arise, on any thread. Unwinding would wait for collectives that may
/// never end, and would close the ranges that tell a recording where this rank stood.
[[noreturn]] void report_and_exit() {
  int code = 1;
  std::string message = "stopped for an unknown reason";
  try {
    if (const auto error = std::current_exception()) std::rethrow_exception(error);
  } catch (const UsageError& error) {
    code = 2;
    message = error.what();
  } catch (const std::exception& error) {
    message = error.what();
  } catch (...) {
    message = "stopped by an exception of an unknown type";
  }
  if (std::getenv("TORCH_SHOW_CPP_STACKTRACES") == nullptr) {
    message = message.substr(0, message.find("\nException raised from"));
  }
  std::fprintf(stderr, "%s: %s\n", speaker.c_str(), message.c_str());
  std::fflush(stdout);
  std::_Exit(code);
}

}  // namespace

int main(int argc, char** argv) {
  std::set_terminate(report_and_exit);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const auto options = parse_options({argv + 1, argv + argc});
  if (!options) return 0;
  if (!options->data.empty()) check_text_file(options->data, options->model.context);

  const Environment environment = current_environment();
  if (options->nproc && !environment.contains(kStoreSocketVariable)) {
    // A Slurm batch script has these variables too, and may start its ranks with --nproc.
    Environment outer = environment;
    outer.erase("SLURM_PROCID");
    refuse_if(find_placement(outer).world_size > 1, "a launcher has already started the ranks; drop --nproc");
    check_for_ranks(*options, *options->nproc);
    for (int rank = 0; rank < *options->nproc; ++rank) save_path(*options, rank);
    return launch_local_ranks(*options->nproc, argv);
  }

  const Placement placement = find_placement(environment);
  if (placement.world_size > 1) speaker += ": rank " + std::to_string(placement.rank);
  check_for_ranks(*options, placement.world_size);
  switch (options->mode) {
    case Mode::train:
      return train(*options, placement);
    case Mode::allreduce_sweep:
      return sweep_allreduce(*options, placement);
    case Mode::race_test:
      return test_for_races(*options, placement);
  }
}
