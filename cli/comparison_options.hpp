// What `compare` and `sweep` share.
#pragma once

#include "analyzers/compare/comparison.hpp"
#include "cli/gate.hpp"
#include "cli/reading.hpp"
#include "cli/shared_options.hpp"

namespace ampscope::cli {

struct ComparisonOptions {
  TraceOptions trace;
  OutputOptions output;
  Gate<Comparison> gate;

  void add_to(Parser& parser) {
    trace.add_to(parser);
    gate.add_to(parser, comparison_check, "slower, different, 'slower>5%'");
  }

  RunProfile profile(const std::string& input) const {
    return profile_of(analyze(read_run(trace.open({input}), trace.collect_options())));
  }

  /// Returns the exit code.
  int present(const Comparison& comparison) const {
    output.write(reports::document_of(comparison));
    return gate.exit_code(comparison);
  }
};

}  // namespace ampscope::cli
