#include <exception>
#include <new>

#include "cli/commands.hpp"
#include "cli/interruption.hpp"
#include "cli/standard_streams.hpp"

int main(int argc, char** argv) {
  using namespace ampscope::cli;
  replace_closed_standard_streams();
  handle_interruptions();
  try {
    const Program program{
        .name = "ampscope",
        .summary =
            "Where the time of distributed mixed-precision training goes, and which steps were thrown away.",
        .version = AMPSCOPE_VERSION,
        .commands = {
            {"record", "Run a command and record its ranges, kernels and collectives", define_record},
            {"report", "Report on overlap, overflows and bandwidth in one run", define_report},
            {"watch", "Follow a job while it is being recorded", define_watch},
            {"compare", "Rank runs by step time against the first, with intervals", define_compare},
            {"sweep", "Record a command in every configuration, and compare them", define_sweep},
            {"predict", "Say what a step would take in another configuration; with no change, find the best",
             define_predict},
            {"import", "Turn traces, logs or a spool into an SQLite database", define_import},
            {"export", "Write all ranks as one timeline for Perfetto", define_export},
            {"doctor", "Say what can be recorded on this machine, and how to get the rest", define_doctor},
        }};
    return run_command_line(program, argc, argv);
  } catch (const std::bad_alloc&) {
    say("out of memory. Give it fewer ranks, or fewer steps with --steps A:B or --last N.");
  } catch (const std::exception& error) {
    say(error.what());
  }
  return kExitBadInput;
}
