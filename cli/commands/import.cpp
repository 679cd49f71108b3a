#include <memory>

#include "cli/commands/commands.hpp"
#include "cli/options/shared_options.hpp"
#include "cli/output/database_output.hpp"

namespace ampscope::cli {

std::function<int()> define_import(Parser& parser) {
  const auto options = std::make_shared<ConversionOptions>();
  options->add_to(parser, "The database to write");
  return [options] {
    write_database(options->open(), options->output, options->trace.collect_options());
    return kExitDone;
  };
}

}  // namespace ampscope::cli
