// Options that several commands have.
#pragma once

#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "analyzers/cross_rank/collector.hpp"
#include "analyzers/process/step_window.hpp"
#include "cli/options/arguments.hpp"
#include "reports/documents.hpp"

namespace ampscope::cli {

/// For text that goes to this path, or to standard output if it is empty.
reports::TextStyle style_for(const std::string& path);

/// --comm-kernel, --step-range, --steps and --last
struct TraceOptions {
  std::vector<std::string> comm_kernels;
  std::string step_range;
  std::optional<std::string> steps;
  std::optional<int> last;

  void add_to(Parser& parser);
  /// These throw InputError for a bad pattern or window.
  CollectOptions collect_options() const;
  StepWindow window() const;
  /// The inputs' sources, cut to the window.
  std::vector<Source> open(const std::vector<std::string>& inputs) const;
};

/// What `import` and `export` take.
struct ConversionOptions {
  std::vector<std::string> inputs;
  std::string output;
  bool force = false;
  TraceOptions trace;

  void add_to(Parser& parser, const std::string& output_help);
  /// Opens the inputs, once it is sure that the output will replace nothing that it should not.
  std::vector<Source> open() const;
};

/// --format, -o, --table and --full
struct OutputOptions {
  std::string format;
  std::string path;
  std::string table;
  bool full = false;

  void add_format_to(Parser& parser);
  void add_to(Parser& parser);
  /// Settles the format, and refuses to write over a trace or a database. Call before the work.
  void prepare();
  void write(const reports::Document& result) const;
};

}  // namespace ampscope::cli
