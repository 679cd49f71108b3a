// The subcommands, one file each.
#pragma once

#include <functional>

#include <CLI/CLI.hpp>

namespace ampscope::cli {

inline constexpr int kExitDone = 0;
inline constexpr int kExitCheckFailed = 1;
inline constexpr int kExitBadInput = 2;

struct Command {
  const CLI::App* parser;
  /// Called once the arguments are parsed. Returns the exit code; an InputError gives kExitBadInput.
  std::function<int()> run;
};

Command add_record_command(CLI::App& app);
Command add_doctor_command(CLI::App& app);
Command add_report_command(CLI::App& app);
Command add_import_command(CLI::App& app);
Command add_compare_command(CLI::App& app);
Command add_sweep_command(CLI::App& app);
Command add_predict_command(CLI::App& app);
Command add_export_command(CLI::App& app);

}  // namespace ampscope::cli
