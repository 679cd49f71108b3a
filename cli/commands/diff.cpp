#include "analyzers/diff/diff.hpp"

#include <memory>

#include "analyzers/diff/alignment.hpp"
#include "cli/commands/commands.hpp"
#include "cli/inputs/reading.hpp"
#include "cli/options/shared_options.hpp"
#include "reports/wording/diffs.hpp"

namespace ampscope::cli {
namespace {

struct DiffOptions {
  Both<std::string> runs;
  TraceOptions trace;
  OutputOptions output;
};

int run_diff(DiffOptions& options) {
  options.output.prepare();
  const auto read = [&options](const std::string& input) {
    return read_run(options.trace.open({input}), options.trace.collect_options());
  };
  Run first = read(options.runs[0]);
  Run second = read(options.runs[1]);
  align_steps(first, second);
  const Diff diff = diff_runs({&first, &second}, options.runs);
  if (!diff.verdict) throw InputError(reports::why_no_verdict(diff));
  options.output.write(reports::document_of(diff));
  return diff.verdict == DiffVerdict::different ? kExitCheckFailed : kExitDone;
}

}  // namespace

std::function<int()> define_diff(Parser& parser) {
  const auto options = std::make_shared<DiffOptions>();
  parser.add_option("A", options->runs[0], "A database, log or folder of one run").required();
  parser.add_option("B", options->runs[1], "The run to hold against it").required();
  options->output.add_to(parser);
  options->trace.add_to(parser);
  return [options] { return run_diff(*options); };
}

}  // namespace ampscope::cli
