#include <fmt/format.h>

#include <exception>
#include <new>

#include "cli/commands.hpp"
#include "reports/escaping.hpp"

namespace {

int refuse(std::string_view message) {
  fmt::print(stderr, "ampscope: {}\n", ampscope::reports::terminal_text(message));
  return ampscope::cli::kExitBadInput;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace ampscope::cli;
  CLI::App app(
      "Where the time of distributed mixed-precision training goes, and which steps were thrown away.",
      "ampscope");
  app.set_version_flag("--version", "ampscope " AMPSCOPE_VERSION);
  app.require_subcommand(0, 1);
  const Command commands[] = {
      add_record_command(app),  add_report_command(app), add_compare_command(app), add_sweep_command(app),
      add_predict_command(app), add_import_command(app), add_export_command(app),  add_doctor_command(app),
  };
  try {
    app.parse(argc, argv);
    for (const Command& command : commands) {
      if (command.parser->parsed()) return command.run();
    }
    fmt::print(stderr, "{}", app.help());
    return kExitBadInput;
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0
               ? app.exit(error)
               : refuse(fmt::format("{}. Run with --help for the options.", error.what()));
  } catch (const std::bad_alloc&) {
    return refuse("out of memory. Give it fewer ranks or a shorter trace.");
  } catch (const std::exception& error) {
    return refuse(error.what());
  }
}
