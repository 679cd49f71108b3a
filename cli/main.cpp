#include <exception>
#include <new>

#include "cli/commands/commands.hpp"
#include "cli/process/interruption.hpp"
#include "cli/process/standard_streams.hpp"

int main(int argc, char** argv) {
  using namespace ampscope::cli;
  replace_closed_standard_streams();
  handle_interruptions();
  try {
    const Program program{
        .name = "ampscope",
        .summary = "Finds out why distributed mixed-precision training is slow, goes NaN or hangs.",
        .version = AMPSCOPE_VERSION,
        .commands = {
            {"record", "Run a training job and record its steps, kernels and collectives", define_record},
            {"report", "Report what is wrong with a run, and where its time went", define_report},
            {"watch", "Follow a job while it is being recorded", define_watch},
            {"compare", "Rank runs by speed against the first, with confidence intervals", define_compare},
            {"diff", "Say whether two runs computed the same thing, and where they first parted",
             define_diff},
            {"sweep", "Run a job with every combination of settings, and compare the runs", define_sweep},
            {"predict", "Predict the step time with other settings; with no option, find the best ones",
             define_predict},
            {"import", "Convert traces, logs or an unfinished recording into an SQLite database",
             define_import},
            {"export", "Write all ranks as one timeline for Perfetto", define_export},
            {"doctor", "Check what can be recorded on this machine, and how to enable the rest",
             define_doctor},
        }};
    return run_command_line(program, argc, argv);
  } catch (const std::bad_alloc&) {
    say("out of memory. Pass fewer ranks, or fewer steps with --steps A:B or --last N.");
  } catch (const std::exception& error) {
    say(error.what());
  }
  return kExitBadInput;
}
