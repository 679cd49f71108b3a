#include <memory>

#include "cli/commands.hpp"
#include "cli/database_output.hpp"
#include "cli/shared_options.hpp"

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
