#include <memory>

#include "cli/commands.hpp"
#include "cli/database_output.hpp"
#include "cli/shared_options.hpp"

namespace ampscope::cli {

Command add_import_command(CLI::App& app) {
  const auto options = std::make_shared<ConversionOptions>();
  CLI::App* parser = app.add_subcommand("import", "Turn traces, logs or a spool into an SQLite database");
  options->add_to(*parser, "The database to write");
  return {parser, [options] {
            write_database(options->open(), options->output, options->trace.collect_options());
            return kExitDone;
          }};
}

}  // namespace ampscope::cli
