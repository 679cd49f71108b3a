#include <algorithm>
#include <memory>

#include "cli/commands/commands.hpp"
#include "cli/inputs/reading.hpp"
#include "cli/options/shared_options.hpp"
#include "cli/output/gzip_output.hpp"
#include "cli/output/output_file.hpp"
#include "reports/export/timeline_export.hpp"

namespace ampscope::cli {
namespace {

int run_export(const ConversionOptions& options) {
  const std::vector<Source> sources = options.open();
  const Run run = read_run(sources, options.trace.collect_options());
  warn_of_damage(run);
  if (std::ranges::none_of(run.ranks, [](const Rank& rank) { return rank.span.has_value(); })) {
    throw InputError(options.inputs.front(),
                     "has no timed event, so there is no timeline. Use `ampscope report` on logs.");
  }
  const auto write = [&](std::ostream& out) {
    reports::TimelineExport::write(out, run, [&](Sink& sink) { read_sources(sources, sink); });
  };
  write_output(options.output, [&](std::ostream& out) {
    options.output.ends_with(".gz") ? write_gzipped(out, write) : write(out);
  });
  return kExitDone;
}

}  // namespace

std::function<int()> define_export(Parser& parser) {
  const auto options = std::make_shared<ConversionOptions>();
  options->add_to(parser, "The JSON file to write; gzipped if its name ends in .gz");
  return [options] { return run_export(*options); };
}

}  // namespace ampscope::cli
