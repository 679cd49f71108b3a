#include <fmt/format.h>

#include <memory>

#include "analyzers/measure/step_statistics.hpp"
#include "analyzers/replay/forecast.hpp"
#include "cli/commands/commands.hpp"
#include "cli/inputs/reading.hpp"
#include "cli/options/shared_options.hpp"

#include "reports/wording/predictions.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::cli {
namespace {

struct PredictOptions {
  std::vector<std::string> inputs;
  std::string baseline;
  std::optional<std::string> bucket_size;
  std::optional<std::string> link;
  std::vector<std::string> speed_ups;
  Change change;
  TraceOptions trace;
  OutputOptions output;
};

std::int64_t read_bucket_size(const std::string& text) {
  const auto size = parse_byte_size(text);
  if (!(size > 0)) throw InputError("--bucket-size " + text, "is not a size. Write it as 4MiB or 512KiB.");
  // DDP's users think in MiB, and nobody means a bucket of 25 bytes.
  if (*size < 1024 && parse_number<double>(text)) {
    throw InputError("--bucket-size " + text,
                     fmt::format("has no unit. Write {0}MiB for bucket_cap_mb={0}.", text));
  }
  return *size;
}

/// In bytes a second. The unit is required, since "100G" is bits to some and bytes to others.
double read_link_rate(const std::string& text) {
  std::string_view rest = text;
  const auto strip = [&rest](std::string_view suffix) {
    const bool found = rest.ends_with(suffix);
    if (found) rest.remove_suffix(suffix.size());
    return found;
  };
  if (!strip("/s")) strip("ps");
  double unit = strip("bit") || strip("b") ? 1.0 / 8 : strip("B") ? 1 : 0;
  for (const auto& [prefix, factor] : {std::pair("k", 1e3), {"m", 1e6}, {"g", 1e9}, {"t", 1e12}}) {
    if (!lower_case(rest).ends_with(prefix)) continue;
    rest.remove_suffix(1);
    unit *= factor;
    break;
  }
  strip(" ");
  const double rate = parse_number<double>(rest).value_or(0) * unit;
  if (!(rate >= 125 && rate <= 125e12)) {
    throw InputError("--link " + text,
                     "is not a rate from 1kbit to 1000Tbit. Write it as 100Gbit, 250Mbit or 450GB/s.");
  }
  return rate;
}

struct AskedSpeedUp {
  std::string pattern;
  double factor = 1;
};

/// Splits at the last `=`, because the pattern may contain one too.
AskedSpeedUp read_speed_up(const std::string& text) {
  const std::size_t equals = text.rfind('=');
  std::string_view number = equals != std::string::npos ? std::string_view(text).substr(equals + 1) : "";
  if (number.ends_with('x')) number.remove_suffix(1);
  const auto factor = parse_number<double>(number);
  if (equals == 0 || !(factor >= 0.001)) {
    throw InputError(
        "--speed-up " + text,
        "is not REGEX=FACTOR with a factor of 0.001 or more. Write 'attention=2' for twice as fast.");
  }
  return {text.substr(0, equals), *factor};
}

SpeedUp find_speed_up(const Run& run, const std::string& name, const AskedSpeedUp& asked) {
  if (auto found = speed_up_matching(run, asked.pattern, asked.factor)) return std::move(*found);
  throw InputError(name, fmt::format("has no module, compute kernel or phase that matches --speed-up {}. "
                                     "`ampscope report --full` lists them. For collectives, use --link.",
                                     asked.pattern));
}

int run_predict(PredictOptions& options) {
  options.output.prepare();
  Change& change = options.change;
  if (options.bucket_size) change.bucket_size = read_bucket_size(*options.bucket_size);
  if (options.link) change.link_rate = read_link_rate(*options.link);
  std::vector<AskedSpeedUp> speed_ups(options.speed_ups.size());
  std::ranges::transform(options.speed_ups, speed_ups.begin(), read_speed_up);
  std::vector<BandwidthRow> baseline = read_baseline(options.baseline).bandwidth;
  const Run run = read_run(options.trace.open(options.inputs), options.trace.collect_options());

  warn_of_damage(run);
  const std::string& name = options.inputs.front();
  QualityNotes unused;
  const Layout layout = find_layout(run);
  auto workload =
      extract_workload(run, layout, analyze_exposure(run, unused), analyze_pipeline(run, layout, unused));
  if (!workload) {
    throw InputError(name,
                     "has no timed step to predict from. Record the job with `ampscope record`, or name its "
                     "steps with --step-range REGEX.");
  }
  for (const AskedSpeedUp& each : speed_ups) change.speed_ups.push_back(find_speed_up(run, name, each));
  const Nanoseconds measured = summarize_steps(run).step_time().value_or(workload->usual_step().measured);
  Predictor predictor(std::move(*workload), measured, std::move(baseline));
  if (const auto gap = predictor.gap_for(change))
    throw InputError(name, fmt::format("does not support {}. {}", reports::option_of(gap->question),
                                       reports::reason_text(gap->reason)));

  const Forecast forecast = make_forecast(std::move(predictor), change);
  options.output.write(reports::document_of(forecast));
  return kExitDone;
}

}  // namespace

std::function<int()> define_predict(Parser& parser) {
  const auto options = std::make_shared<PredictOptions>();
  Change& change = options->change;
  parser.add_option("RUN", options->inputs, "The run's databases or traces, or folders of them").required();
  parser.add_option("--bucket-size", options->bucket_size, "DDP's bucket size (bucket_cap_mb), such as 4MiB")
      .value_name("SIZE");
  parser.add_option("--comm-dtype", change.comm_dtype, "The dtype that gradients are sent in")
      .one_of({"fp32", "fp16", "bf16"});
  const Option link =
      parser
          .add_option("--link", options->link,
                      "The network's nominal rate in each direction, such as 100Gbit or 450GB/s")
          .value_name("RATE");
  parser
      .add_option(
          "--link-efficiency", change.link_efficiency,
          fmt::format("The share of that rate that an allreduce reaches (default {})", kLinkEfficiency))
      .positive_between(0.01, 1.0)
      .value_name("SHARE")
      .needs(link);
  constexpr int kMost = 1 << 20;
  parser.add_option("--ranks", change.ranks, "The number of ranks, each with the recorded batch size")
      .between(1, kMost);
  parser
      .add_option("--accumulate", change.accumulate,
                  "Gradient accumulation steps, each with the recorded micro-batch size")
      .between(1, kMost);
  parser.add_flag("--no-straggler", change.without_straggler, "Assume that no rank is a straggler");
  parser.add_flag("--no-reshard", change.without_resharding,
                  "Keep sharded weights gathered between forward and backward");
  parser.add_option("--chunks", change.chunks, "Split a pipeline's batch into this many micro-batches")
      .between(1, 4096);
  parser
      .add_option("--speed-up", options->speed_ups,
                  "Assume that matching modules or kernels run this many times as fast; may be repeated")
      .value_name("REGEX=FACTOR")
      .repeated();
  parser
      .add_option("--baseline", options->baseline,
                  "Take the network's speed from this nccl-tests output or recorded allreduce sweep")
      .value_name("FILE");
  options->output.add_to(parser);
  options->trace.add_to(parser);
  return [options] { return run_predict(*options); };
}

}  // namespace ampscope::cli
