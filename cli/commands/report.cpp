#include <memory>

#include "analyzers/diagnosis/report.hpp"
#include "cli/commands/commands.hpp"
#include "cli/inputs/reading.hpp"
#include "cli/options/duration_option.hpp"
#include "cli/options/gate.hpp"
#include "cli/options/shared_options.hpp"
#include "reports/charts/figures.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::cli {
namespace {

struct ReportOptions {
  std::vector<std::string> inputs;
  std::string baseline;
  std::string peak_tflops;
  std::string hang_after;
  TraceOptions trace;
  OutputOptions output;
  Gate<Report> gate;
};

std::optional<double> parse_peak(const std::string& text) {
  if (text.empty()) return std::nullopt;
  const auto peak = parse_number<double>(text);
  constexpr double kMost = 1e6;
  if (!(peak > 0 && peak <= kMost))
    throw InputError(
        "--peak-tflops " + text,
        "is not a valid peak. Give one device's dense TFLOPS in the dtype that the job uses, such as 989.");
  return peak;
}

int run_report(ReportOptions& options) {
  options.output.prepare();
  const std::optional<double> peak_tflops = parse_peak(options.peak_tflops);
  const auto hang_after = parse_duration_option("--hang-after", options.hang_after);
  CollectOptions collect = options.trace.collect_options();
  const Baseline baseline = read_baseline(options.baseline);
  const std::vector<Source> sources = options.trace.open(options.inputs);
  if (options.output.format == "html") {
    // Which steps are typical and worst is known only after all ranks, whose detail is gone by then.
    const Run run = read_run(sources, collect);
    collect.timeline.steps = reports::timeline_steps(summarize_steps(run));
    collect.timeline.segments = reports::timeline_segments(run.ranks.size());
  }
  const Report report =
      analyze(read_run(sources, collect), baseline.bandwidth, peak_tflops, hang_after, baseline.links);

  options.output.write(reports::document_of(report));
  return options.gate.exit_code(report);
}

}  // namespace

std::function<int()> define_report(Parser& parser) {
  const auto options = std::make_shared<ReportOptions>();
  parser
      .add_option("INPUT", options->inputs,
                  "The run's databases, spools, traces, logs or dumps, or folders of them")
      .required();
  options->output.add_to(parser);
  options->trace.add_to(parser);
  options->gate.add_to(parser, report_check, "warning, collapsed, straggler, 'skipped>1%', 'step>120ms'");
  parser
      .add_option("--baseline", options->baseline,
                  "Compare bandwidth with this nccl-tests output, recorded link test or allreduce sweep")
      .value_name("FILE");
  parser
      .add_option("--peak-tflops", options->peak_tflops,
                  "One device's peak TFLOPS, for MFU (default: looked up by GPU model and dtype)")
      .value_name("X");
  add_hang_after(parser, options->hang_after);
  return [options] { return run_report(*options); };
}

}  // namespace ampscope::cli
