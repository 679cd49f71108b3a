#include "reports/report_data.hpp"

#include "analyzers/model/merged_rows.hpp"
#include "reports/pipeline_output.hpp"
#include "reports/wording/findings.hpp"
#include "reports/wording/names.hpp"

namespace ampscope::reports {
namespace {

Fields distribution_fields(const Distribution& each) {
  return {{"mean", each.mean}, {"min", each.min}, {"p50", each.p50},
          {"p90", each.p90},   {"p99", each.p99}, {"max", each.max}};
}

Fields lane_fields(const LaneResult& result) {
  static const Lane kNone;
  const Lane& lane = result.lane != nullptr ? *result.lane : kNone;
  const Split& total = lane.total;
  return {{"rank", result.rank != nullptr ? result.rank->number : RankNumber{}},
          {"device", lane.device},
          {"kernels", lane.kernels},
          {"compute_ns", total.compute},
          {"comm_ns", total.comm()},
          {"overlapped_ns", total.overlapped},
          {"exposed_comm_ns", total.exposed_comm},
          {"copy_ns", lane.copy},
          {"exposed_copy_ns", total.exposed_copy},
          {"idle_ns", total.idle},
          {"overlap_share", total.comm() > 0 ? Value(share(total.overlapped, total.comm())) : Value()},
          {"overlap_slowdown", lane.overlap_slowdown},
          {"device_name", lane.device_name}};
}

Fields step_fields(RankNumber rank, const MergedStep& step) {
  return {{"rank", rank},
          {"step", step.step},
          {"duration_ns", step.end - step.start},
          {"outcome", step.outcome},
          {"replays", step.replays},
          {"loss_scale", step.loss_scale},
          {"loss", step.loss},
          {"steady", step.steady},
          {"compute_ns", step.compute},
          {"exposed_comm_ns", step.exposed_comm},
          {"exposed_copy_ns", step.exposed_copy},
          {"idle_ns", step.idle},
          {"overlapped_ns", step.overlapped}};
}

Fields bandwidth_fields(const BandwidthRow& row) {
  return {{"op", row.op},
          {"bytes", row.bytes},
          {"ranks", row.ranks},
          {"count", row.count},
          {"transfer_ns", row.transfer},
          {"algbw_bytes_per_s", row.algbw},
          {"busbw_bytes_per_s", row.busbw},
          {"lower_bound", row.lower_bound},
          {"wait_ns", row.wait},
          {"concurrent", row.concurrent},
          {"combined_busbw_bytes_per_s", row.combined_busbw},
          {"baseline_busbw_bytes_per_s", row.baseline_busbw},
          {"baseline_share", row.baseline_share},
          {"in_place_transfer_ns", row.in_place_transfer},
          {"group", row.group},
          {"dtype", row.dtype},
          {"algorithm", row.algorithm},
          {"protocol", row.protocol}};
}

Fields finding_fields(const Finding& finding, const Wording& wording) {
  const bool phase_unknown = finding.id == FindingId::straggler && !finding.phase;
  return {{"id", finding.id},
          {"severity", finding.severity},
          {"rank", finding.rank},
          {"cost_ns", finding.cost},
          {"message", wording.message},
          {"advice", wording.advice},
          {"phase", phase_unknown ? Value("unknown") : Value(finding.phase)},
          {"step", finding.step},
          {"predicted_gain_ns", finding.gain ? Value(finding.gain->time) : Value()}};
}

Fields overflow_fields(const OverflowEvent& event) {
  const auto origin = [&](auto Origin::* member) {
    return event.origin ? Value(*event.origin.*member) : Value();
  };
  return {{"step", event.step},
          {"rank", event.rank},
          {"module", origin(&Origin::module)},
          {"pass", origin(&Origin::pass)},
          {"value", origin(&Origin::value)},
          {"cause", event.cause},
          {"dtype", origin(&Origin::dtype)},
          {"op", origin(&Origin::op)},
          {"compiled", origin(&Origin::compiled)},
          {"micro_batch", origin(&Origin::micro_batch)},
          {"largest_before", event.before.empty() ? Value() : Value(event.before.front().largest)},
          {"attempt", event.attempt},
          {"scaler", event.scaler},
          {"count", event.count},
          {"outcome", event.outcome},
          {"kind", event.kind},
          {"scale", event.scale},
          {"next_scale", event.next_scale},
          {"loss_finite", event.loss_finite}};
}

Fields magnitude_fields(const Magnitude& each) {
  return {{"module", each.module}, {"largest", each.largest}};
}

void write_overflows(JsonWriter& json, const AmpResult& amp) {
  json.array("overflows", [&] {
    for (const OverflowEvent& event : amp.overflows) {
      json.object({}, [&] {
        json.fields(overflow_fields(event));
        json.values("ranks", event.ranks);
        json.table(table_of("before", event.before, magnitude_fields));
      });
    }
  });
}

Fields layer_fields(const LayerResult& layer) {
  return {{"module", layer.module},
          {"samples", layer.samples},
          {"largest_activation", layer.activation},
          {"activation_headroom", layer.activation_headroom},
          {"largest_gradient", layer.gradient},
          {"gradient_headroom", layer.gradient_headroom},
          {"underflow_share", layer.underflow_share},
          {"zero_share", layer.zero_share}};
}

Fields optimizer_fields(const OptimizerSkips& each) {
  return {{"optimizer", each.name}, {"scaler", each.scaler}, {"skipped", each.skipped}};
}

Fields amp_fields(const AmpResult& amp) {
  return {{"verdict", amp.verdict},
          {"reason", reason_text(amp.reason)},
          {"applied", amp.applied},
          {"skipped", amp.skipped},
          {"replays", amp.replays},
          {"unknown", amp.unknown},
          {"initial_scale", amp.initial_scale},
          {"min_scale", amp.min_scale},
          {"final_scale", amp.final_scale},
          {"skipped_ns", amp.skipped_time},
          {"replay_ns", amp.replay_time},
          {"lost_share", amp.lost_share}};
}

Fields scaler_fields(const ScalerResult& scaler) {
  return {{"scaler", scaler.scaler},
          {"verdict", scaler.verdict},
          {"reason", reason_text(scaler.reason)},
          {"applied", scaler.applied},
          {"skipped", scaler.skipped},
          {"replays", scaler.replays},
          {"min_scale", scaler.min_scale},
          {"final_scale", scaler.final_scale}};
}

Fields scale_fields(const ScalePoint& point) {
  return {{"scaler", point.scaler}, {"step", point.step}, {"scale", point.scale}};
}

Fields hotspot_fields(const Hotspot& hotspot) {
  return {{"name", hotspot.name},
          {"count", hotspot.total.count},
          {"total_ns", hotspot.total.time},
          {"share", hotspot.share},
          {"is_comm", hotspot.is_comm}};
}

Fields source_fields(RankNumber rank, const Process& process, const ClockFit& clock,
                     Nanoseconds reference_offset) {
  return {{"rank", rank},
          {"rank_source", process.rank_source},
          {"source", process.source},
          {"format", process.format},
          {"host", process.host},
          {"pid", process.pid},
          {"state", process.state},
          {"clock_offset_ns",
           clock.uncertainty ? Value(clock.offset + process.clock_offset - reference_offset) : Value()},
          {"clock_drift_ppm", clock.uncertainty ? Value(clock.drift * 1e6) : Value()},
          {"clock_uncertainty_ns", clock.uncertainty}};
}

/// A row for each source: first the traces, and then the logs.
DataTable ranks_table(const Run& run) {
  return {
      "ranks", source_fields({}, {}, {}, 0), [&run](const auto& take) {
        for (const Rank& rank : run.traced_ranks())
          take(source_fields(rank.number, *rank.traced, rank.clock, run.ranks.front().traced->clock_offset));
        for (const Rank& rank : run.ranks) {
          for (const Log& log : rank.logs)
            take(source_fields(rank.number, log.process,
                               &log.process == &rank.process() ? rank.clock : ClockFit{}, 0));
        }
      }};
}

Fields standing_fields(const RankStanding& standing) {
  const std::optional<CollectiveName>& last = standing.last_collective;
  return {{"rank", standing.rank},
          {"state", standing.state},
          {"still_ns", standing.still_for},
          {"last_collective", last ? collective_text(*last) : ""},
          {"last_sequence", last ? last->sequence : std::nullopt},
          {"open_ranges", open_ranges_text(standing)}};
}

Fields exposure_fields(const Exposure& exposure) {
  return {{"wait_ns", exposure.wait},
          {"tail_ns", exposure.tail},
          {"recoverable_ns", exposure.recoverable},
          {"other_ns", exposure.other},
          {"backward_ns", exposure.backward_assumed ? Value() : Value(exposure.backward)},
          {"gradient_transfer_ns", exposure.gradient_transfer}};
}

DataTable buckets_table(const Report& report) {
  static const std::vector<BucketTimes> kNone;
  return table_of("buckets", report.exposure ? report.exposure->buckets : kNone,
                  [](const BucketTimes& bucket) -> Fields {
                    return {{"bucket", bucket.position},     {"bytes", bucket.bytes},
                            {"ready_ns", bucket.ready},      {"launched_ns", bucket.launched},
                            {"started_ns", bucket.started},  {"finished_ns", bucket.finished},
                            {"overlapped_ns", bucket.hidden}};
                  });
}

Fields summary_fields(const Report& report) {
  const StepSummary& summary = report.summary;
  return {{"step_ns", summary.step_time()},
          {"step_count", summary.steps},
          {"warm_up_steps", summary.warm_up},
          {"step_source", summary.source},
          {"world_size", report.run.world_size},
          {"useful_samples_per_s", summary.useful_samples_per_second},
          {"reduced_precision_share", report.hotspots.reduced_precision_share}};
}

DataTable single_row(std::string_view name, const Fields& row) {
  return {name, row, [row](const auto& take) { take(row); }};
}

DataTable steps_table(const Run& run) {
  return {"steps", step_fields({}, {}), [&run](const auto& take) {
            for (const Rank& rank : run.ranks) {
              for (std::size_t step = 0; step < rank.steps.size(); ++step)
                take(step_fields(rank.number, merged_step(rank, StepIndex(step))));
            }
          }};
}

DataTable open_ranges_table(const Run& run) {
  const auto fields = [](RankNumber rank, const OpenRange& range) -> Fields {
    return {{"rank", rank}, {"thread", range.thread}, {"name", range.name}, {"open_ns", range.time.length()}};
  };
  return {"open_ranges", fields({}, {}), [&run, fields](const auto& take) {
            for (const Rank& rank : run.ranks) {
              for (const OpenRange& range : rank.open_ranges) take(fields(rank.number, range));
            }
          }};
}

DataTable quality_table(const Run& run) {
  const auto fields = [](const QualityNote& note) -> Fields {
    return {{"id", note.id}, {"count", note.count}, {"message", note.message}};
  };
  return {"data_quality", fields({}), [&run, fields](const auto& take) {
            for (const auto& [id, note] : run.notes.by_id()) take(fields(note));
          }};
}

void write_split(JsonWriter& json, const std::optional<SplitStatistics>& split) {
  if (!split) return json.value("per_step", {});
  json.object("per_step", [&] {
    json.value("steps", split->steps);
    json.row("duration_ns", distribution_fields(split->duration));
    json.row("compute_ns", distribution_fields(split->compute));
    json.row("exposed_comm_ns", distribution_fields(split->exposed_comm));
    json.row("exposed_copy_ns", distribution_fields(split->exposed_copy));
    json.row("idle_ns", distribution_fields(split->idle));
    json.row("overlapped_ns", distribution_fields(split->overlapped));
  });
}

void write_lanes(JsonWriter& json, const Report& report) {
  json.array("lanes", [&] {
    for (const LaneResult& result : report.lanes) {
      json.object({}, [&] {
        json.fields(lane_fields(result));
        write_split(json, result.steps);
        const Lane& lane = *result.lane;
        if (lane.idle_steps == 0) return json.value("idle_ns_per_step", {});
        json.object("idle_ns_per_step", [&] {
          for (std::size_t cause = 0; cause < lane.idle.times.size(); ++cause) {
            json.value(kNames<IdleCause>[cause], lane.idle.times[cause] / lane.idle_steps);
          }
        });
      });
    }
  });
}

void write_findings(JsonWriter& json, const Report& report) {
  json.array("findings", [&] {
    for (const Finding& finding : report.findings) {
      const Wording wording = word(finding, report.run.job);
      json.object({}, [&] {
        json.fields(finding_fields(finding, wording));
        json.values("evidence", wording.evidence);
      });
    }
  });
}

void write_settings(JsonWriter& json, std::string_view key, const Run& run,
                    std::map<std::string, std::string> Rank::* settings) {
  json.object(key, [&] {
    if (run.ranks.empty()) return;
    for (const auto& [name, value] : run.ranks.front().*settings) json.value(name, value);
  });
}

}  // namespace

std::vector<DataTable> report_tables(const Report& report) {
  return {
      single_row("summary", summary_fields(report)),
      table_of("findings", report.findings,
               [&report](const Finding& each) { return finding_fields(each, word(each, report.run.job)); }),
      table_of("lanes", report.lanes, lane_fields),
      steps_table(report.run),
      single_row("amp", amp_fields(report.amp)),
      table_of("overflows", report.amp.overflows, overflow_fields),
      table_of("layers", report.amp.layers, layer_fields),
      table_of("scale_history", report.amp.scale_history, scale_fields),
      table_of("bandwidth", report.bandwidth, bandwidth_fields),
      table_of("top_kernels", report.hotspots.kernels, hotspot_fields),
      table_of("top_ranges", report.hotspots.ranges, hotspot_fields),
      buckets_table(report),
      stages_table(report),
      ranks_table(report.run),
      table_of("unfinished", report.unfinished, standing_fields),
      open_ranges_table(report.run),
      quality_table(report.run)};
}

void write_json(std::ostream& out, const Report& report) {
  JsonWriter json(out);
  json.object({}, [&] {
    json.value("schema_version", kSchemaVersion);
    json.fields(summary_fields(report));
    write_findings(json, report);
    const auto& duration = report.summary.duration;
    duration ? json.row("slowest_rank_step_ns", distribution_fields(*duration))
             : json.value("slowest_rank_step_ns", {});
    write_split(json, report.summary.split);
    report.exposure ? json.row("exposure", exposure_fields(*report.exposure)) : json.value("exposure", {});
    json.table(buckets_table(report));
    write_pipeline(json, report);
    json.table(ranks_table(report.run));
    write_lanes(json, report);
    json.object("amp", [&] {
      json.fields(amp_fields(report.amp));
      json.table(table_of("scalers", report.amp.scalers, scaler_fields));
      write_overflows(json, report.amp);
      json.table(table_of("optimizer_skips", report.amp.optimizer_skips, optimizer_fields));
      json.table(table_of("layers", report.amp.layers, layer_fields));
      json.table(table_of("scale_history", report.amp.scale_history, scale_fields));
    });
    json.table(table_of("bandwidth", report.bandwidth, bandwidth_fields));
    json.table(table_of("top_kernels", report.hotspots.kernels, hotspot_fields));
    json.table(table_of("top_ranges", report.hotspots.ranges, hotspot_fields));
    json.object("matrix_ns", [&] {
      for (std::size_t index = 0; index < kNames<Precision>.size(); ++index) {
        json.value(kNames<Precision>[index], report.hotspots.matrix_time.times[index]);
      }
    });
    write_settings(json, "config", report.run, &Rank::config);
    write_settings(json, "environment", report.run, &Rank::environment);
    json.table(table_of("unfinished", report.unfinished, standing_fields));
    json.table(open_ranges_table(report.run));
    json.table(quality_table(report.run));
    json.table(steps_table(report.run));
  });
}

}  // namespace ampscope::reports
