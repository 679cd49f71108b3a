#include <cstdio>

#include "instrumented_trainer/setup/launcher.hpp"
#include "instrumented_trainer/setup/stopping.hpp"
#include "instrumented_trainer/setup/usage_error.hpp"
#include "instrumented_trainer/training/modes.hpp"
#include "instrumented_trainer/workload/corpus.hpp"
#include "instrumented_trainer/workload/images.hpp"

using namespace ampscope::trainer;

int main(int argc, char** argv) {
  stop_on_uncaught_exceptions();
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const auto options = parse_options({argv + 1, argv + argc});
  if (!options) return 0;
  const bool reads_text = options->model.reads_text();
  if (reads_text && !options->data.empty()) check_text_file(options->data, options->model.context);

  const Environment environment = current_environment();
  if (options->nproc && !environment.contains(kStoreSocketVariable)) {
    // A Slurm batch script has these variables too, and may start its ranks with --nproc.
    Environment outer = environment;
    outer.erase("SLURM_PROCID");
    refuse_if(find_placement(outer).world_size > 1, "a launcher has already started the ranks; drop --nproc");
    check_for_ranks(*options, *options->nproc);
    for (int rank = 0; rank < *options->nproc; ++rank) save_path(*options, rank);
    // So that bad data is refused once, and not by every rank.
    if (!reads_text && !options->data.empty()) open_images(*options);
    return launch_local_ranks(*options->nproc, argv);
  }

  const Placement placement = find_placement(environment);
  if (placement.world_size > 1) sign_errors_as_rank(placement.rank);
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
