// The subcommands, one file each.
#pragma once

#include "cli/options/arguments.hpp"

namespace ampscope::cli {

inline constexpr int kExitDone = 0;
inline constexpr int kExitCheckFailed = 1;
/// Also for any exception that leaves a command.
inline constexpr int kExitBadInput = 2;

// Each is a Command::define.
std::function<int()> define_record(Parser& parser);
std::function<int()> define_doctor(Parser& parser);
std::function<int()> define_report(Parser& parser);
std::function<int()> define_watch(Parser& parser);
std::function<int()> define_import(Parser& parser);
std::function<int()> define_compare(Parser& parser);
std::function<int()> define_diff(Parser& parser);
std::function<int()> define_sweep(Parser& parser);
std::function<int()> define_predict(Parser& parser);
std::function<int()> define_export(Parser& parser);

}  // namespace ampscope::cli
