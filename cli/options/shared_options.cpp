#include "cli/options/shared_options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <limits>
#include <map>

#include "cli/inputs/inputs.hpp"
#include "cli/inputs/reading.hpp"
#include "cli/inputs/recordings.hpp"
#include "cli/options/step_option.hpp"
#include "cli/output/output_file.hpp"
#include "cli/process/standard_streams.hpp"
#include "reports/formats/csv.hpp"

namespace ampscope::cli {
namespace {

void write_tables(std::ostream& out, const std::vector<reports::DataTable>& tables,
                  const std::string& chosen) {
  if (chosen.empty() && tables.size() > 1) return reports::write_csv(out, tables);
  std::vector<std::string_view> names;
  for (const reports::DataTable& table : tables) {
    if (chosen.empty() || table.name == chosen) return reports::write_csv(out, table);
    names.push_back(table.name);
  }
  throw InputError("--table " + chosen,
                   fmt::format("there is no such table. Choose from {}.", fmt::join(names, ", ")));
}

}  // namespace

reports::TextStyle style_for(const std::string& path) {
  winsize size{};
  if ((!path.empty() && path != "-") || ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return {};
  const char* terminal = std::getenv("TERM");
  const bool plain =
      std::getenv("NO_COLOR") != nullptr || (terminal != nullptr && std::string_view(terminal) == "dumb");
  return {.width = size.ws_col == 0 ? 100 : std::clamp<std::size_t>(size.ws_col, 60, 140), .colour = !plain};
}

void TraceOptions::add_to(Parser& parser) {
  parser
      .add_option("--comm-kernel", comm_kernels,
                  "Also count kernels whose name matches as communication; may be repeated")
      .value_name("REGEX")
      .repeated();
  parser
      .add_option(
          "--step-range", step_range,
          "Treat ranges whose name matches as steps; the first capture group, if any, is the step number")
      .value_name("REGEX");
  const Option window =
      parser
          .add_option("--steps", steps,
                      "Analyze only from step A up to, not including, B; either may be left out")
          .value_name("A:B");
  parser.add_option("--last", last, "Analyze only the last N steps")
      .between(1, std::numeric_limits<int>::max())
      .value_name("N")
      .excludes(window);
}

CollectOptions TraceOptions::collect_options() const { return {Classifier(comm_kernels, step_range)}; }

StepWindow TraceOptions::window() const {
  const StepOption range = steps ? parse_step_option(*steps) : StepOption{};
  return {.from = range.from, .until = range.until, .last = last};
}

std::vector<Source> TraceOptions::open(const std::vector<std::string>& inputs) const {
  const StepWindow wanted = window();
  const Classifier classifier = collect_options().classifier;
  return cut_to_window(open_inputs(with_all_attempts(inputs)), wanted, classifier, read_sources);
}

void ConversionOptions::add_to(Parser& parser, const std::string& output_help) {
  parser.add_option("INPUT", inputs, "The run's databases, spools, traces or logs, or folders of them")
      .required();
  parser.add_option("-o,--output", output, output_help).required().value_name("FILE");
  parser.add_flag("-f,--force", force, "Replace the output if it exists");
  trace.add_to(parser);
}

std::vector<Source> ConversionOptions::open() const {
  check_output_is_free(output, force);
  std::vector<Source> sources = trace.open(inputs);
  check_output_is_no_input(output, paths_of(sources));
  return sources;
}

void OutputOptions::add_format_to(Parser& parser) {
  parser.add_option("--format", format, "The default is text, or what the output file's extension says")
      .one_of({"text", "json", "markdown", "csv", "html"});
  parser.add_option("--table", table, "Write only this table as CSV. A wrong name lists the tables")
      .value_name("NAME");
  parser.add_flag("--full", full, "Show every finding, its evidence and all tables in the text format");
}

void OutputOptions::add_to(Parser& parser) {
  add_format_to(parser);
  parser.add_option("-o,--output", path, "Write to this file instead of standard output").value_name("FILE");
}

void OutputOptions::prepare() {
  if (format.empty()) {
    static const std::map<std::string, std::string> kFormats{
        {".json", "json"}, {".md", "markdown"}, {".csv", "csv"}, {".html", "html"}};
    const auto known = kFormats.find(std::filesystem::path(path).extension());
    format = !table.empty() ? "csv" : known != kFormats.end() ? known->second : "text";
  }
  if (!table.empty() && format != "csv") throw InputError("--table", "goes with --format csv.");
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path, ignored) && is_input_file(path)) {
    throw InputError(path, "is a trace or a database, and would be lost. Choose another name with -o.");
  }
}

void OutputOptions::write(const reports::Document& result) const {
  write_output(path, [&](std::ostream& out) {
    if (format == "json") {
      result.write_json(out);
    } else if (format == "html") {
      reports::write_html(out, result.page(true));
    } else if (format == "csv") {
      write_tables(out, result.tables(), table);
    } else if (format == "markdown") {
      reports::write_markdown(out, result.page(true));
    } else {
      reports::write_text(out, result.page(full), style_for(path));
    }
  });
}

}  // namespace ampscope::cli
