#include <memory>

#include "cli/commands.hpp"
#include "cli/database_output.hpp"
#include "cli/inputs.hpp"
#include "cli/shared_options.hpp"

namespace ampscope::cli {
namespace {

struct ImportOptions {
  std::vector<std::string> inputs;
  std::string output;
  bool force = false;
  TraceOptions trace;
};

int run_import(const ImportOptions& options) {
  check_output_is_free(options.output, options.force);
  const std::vector<Source> sources = open_inputs(options.inputs);
  check_output_is_no_input(options.output, paths_of(sources));
  write_database(sources, options.output, options.trace.collect_options());
  return kExitDone;
}

}  // namespace

Command add_import_command(CLI::App& app) {
  const auto options = std::make_shared<ImportOptions>();
  CLI::App* parser = app.add_subcommand("import", "Turn traces, logs or a spool into an SQLite database");
  parser
      ->add_option("INPUT", options->inputs,
                   "The run's traces, logs, spools or databases, or folders of them")
      ->required();
  parser->add_option("-o,--output", options->output, "The database to write")->required()->type_name("FILE");
  parser->add_flag("-f,--force", options->force, "Replace the database if it exists");
  options->trace.add_to(*parser);
  return {parser, [options] { return run_import(*options); }};
}

}  // namespace ampscope::cli
