#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzers/model/merged_rows.hpp"
#include "reports/charts/figures.hpp"
#include "reports/charts/heat_map.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/units.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::reports {
namespace {

/// A part of a step's time, and its distribution over steps.
struct Part {
  const char* key;
  const char* name;
  Distribution times;
};

std::vector<Part> parts_of(const SplitStatistics& split) {
  return {{"duration_ns", "duration", split.duration},
          {"compute_ns", "compute", split.compute},
          {"exposed_comm_ns", "exposed comm", split.exposed_comm},
          {"overlapped_ns", "overlapped comm", split.overlapped},
          {"exposed_copy_ns", "exposed copies", split.exposed_copy},
          {"idle_ns", "idle", split.idle}};
}

Table<Distribution> distribution_table() {
  return {{},
          {{"mean", &Distribution::mean, "mean", Unit::time},
           {"min", &Distribution::min, "min", Unit::time},
           {"p50", &Distribution::p50, "p50", Unit::time},
           {"p90", &Distribution::p90, "p90", Unit::time},
           {"p99", &Distribution::p99, "p99", Unit::time},
           {"max", &Distribution::max, "max", Unit::time}}};
}

void write_split(JsonWriter& json, const std::optional<SplitStatistics>& split) {
  if (!split) return json.value("per_step", {});
  static const Table<Distribution> kTable = distribution_table();
  json.object("per_step", [&] {
    json.value("steps", split->steps);
    for (const Part& part : parts_of(*split)) json.row(part.key, kTable.fields(part.times));
  });
}

void write_lane_by_step(JsonWriter& json, const LaneResult& result) {
  write_split(json, result.steps);
  const Lane& lane = *result.lane;
  if (lane.idle.empty() || !result.steps) return json.value("idle_ns_per_step", {});
  json.object("idle_ns_per_step", [&] {
    for (std::size_t cause = 0; cause < kNames<IdleCause>.size(); ++cause)
      json.value(kNames<IdleCause>[cause],
                 idle_time(*result.rank, lane, static_cast<IdleCause>(cause))->mean);
  });
}

/// Nothing for a lane that has no steps where others have.
std::optional<Split> split_of(const LaneResult& result, bool per_step) {
  if (!per_step) return result.lane->total;
  if (!result.steps) return std::nullopt;
  const SplitStatistics& steps = *result.steps;
  return Split{steps.compute.mean, steps.exposed_comm.mean, steps.exposed_copy.mean, steps.idle.mean,
               steps.overlapped.mean};
}

Value hidden_share(const std::optional<Split>& split) {
  return split && split->comm() > 0 ? Value(share(split->overlapped, split->comm())) : Value();
}

/// JSON and CSV get a lane's totals. The text report shows its mean step, if the run has steps.
Table<LaneResult> lanes_table(bool per_step) {
  using R = const LaneResult&;
  const auto part = [per_step](std::string_view key, Nanoseconds Split::* member, std::string_view heading) {
    return Column<LaneResult>{key, [member](R each) { return each.lane->total.*member; }, heading, Unit::time,
                              [=](R each) -> std::string {
                                const std::optional<Split> split = split_of(each, per_step);
                                if (!split) return "-";
                                return fmt::format("{} {:>5}", duration_text(*split.*member),
                                                   percent_text(share(*split.*member, split->duration())));
                              }};
  };
  return {"lanes",
          {{"rank", [](R each) { return each.rank->number; }},
           {"device", [](R each) { return each.lane->device; }, "device", Unit::text,
            [](R each) { return each.lane->device ? fmt::format("GPU {}", *each.lane->device) : "CPU"; }},
           {"kernels", [](R each) { return each.lane->kernels; }},
           part("compute_ns", &Split::compute, "compute"),
           {"comm_ns", [](R each) { return each.lane->total.comm(); }},
           part("overlapped_ns", &Split::overlapped, "overlapped comm"),
           part("exposed_comm_ns", &Split::exposed_comm, "exposed comm"),
           {"copy_ns", [](R each) { return each.lane->copy; }},
           part("exposed_copy_ns", &Split::exposed_copy, "exposed copies"),
           part("idle_ns", &Split::idle, "idle"),
           {"overlap_share", [](R each) { return hidden_share(each.lane->total); }, "comm overlapped",
            Unit::share,
            [per_step](R each) { return cell_text(hidden_share(split_of(each, per_step)), Unit::share); }},
           {"overlap_slowdown", [](R each) { return each.lane->overlap_slowdown; }},
           {"device_name", [](R each) { return each.lane->device_name; }}},
          write_lane_by_step};
}

struct StepRow : MergedStep {
  RankNumber rank;
  Usage usage;
  std::optional<double> gradient_norm;
  bool is_timed = true;
  bool has_detail = true;
  StepClock clock = StepClock::own;
  std::optional<double> learning_rate;
  std::optional<std::int64_t> job_step;
  std::size_t attempt = 0;
};

StepRow row_of(const Rank& rank, std::size_t place, std::size_t attempt, const Resumes& resumes) {
  const Step& step = rank.steps[place];
  // A log's steps are the job's own.
  const std::optional<std::int64_t> start = rank.traced ? resumes.starts[attempt] : 0;
  return {merged_step(rank, StepIndex(place)),
          rank.number,
          rank.usage_in(place),
          std::nullopt,
          rank.traced || !step.cut_short,
          rank.traced && step.has_detail,
          step.clock,
          step.learning_rate,
          start ? std::optional(saturating_add(*start, step.number)) : std::nullopt,
          attempt};
}

DataTable steps_data(const Report& report) {
  const Table<StepRow> table{
      "steps",
      {{"rank", &StepRow::rank},
       {"step", &StepRow::step},
       {"duration_ns",
        [](const StepRow& step) { return step.is_timed ? Value(step.end - step.start) : Value(); }},
       {"outcome", &StepRow::outcome},
       {"replays", &StepRow::replays},
       {"loss_scale", &StepRow::loss_scale},
       {"loss", &StepRow::loss},
       {"steady", &StepRow::steady},
       {"compute_ns", &StepRow::compute},
       {"exposed_comm_ns", &StepRow::exposed_comm},
       {"exposed_copy_ns", &StepRow::exposed_copy},
       {"idle_ns", &StepRow::idle},
       {"overlapped_ns", &StepRow::overlapped},
       {"peak_memory_bytes", [](const StepRow& step) { return step.usage.peak_memory; }},
       {"allocator_retries", [](const StepRow& step) { return step.usage.allocator_retries; }},
       {"tokens", [](const StepRow& step) { return step.usage.tokens; }},
       {"gradient_norm", &StepRow::gradient_norm},
       {"has_detail", &StepRow::has_detail},
       {"clock", &StepRow::clock},
       {"learning_rate", &StepRow::learning_rate},
       {"job_step", &StepRow::job_step},
       {"attempt", [](const StepRow& step) { return static_cast<std::int64_t>(step.attempt); }}}};
  return table.data([&report](const auto& take) {
    const Resumes& resumes = report.correctness.resumes;
    const auto& earlier = report.run.earlier_attempts;
    for (std::size_t attempt = 0; attempt < earlier.size(); ++attempt) {
      const std::int64_t kept = resumes.steps_kept_of(attempt);
      for (const Rank& rank : earlier[attempt]) {
        for (std::size_t step = 0; step < rank.steps.size() && rank.steps[step].number < kept; ++step)
          take(row_of(rank, step, attempt, resumes));
      }
    }
    for (const Rank& rank : report.run.ranks) {
      for (std::size_t step = 0; step < rank.steps.size(); ++step) {
        StepRow row = row_of(rank, step, earlier.size(), resumes);
        row.gradient_norm = report.learning.norm_of(rank.number, row.step);
        take(row);
      }
    }
  });
}

Table<Exposure> exposure_table() {
  return {"exposure",
          {{"wait_ns", &Exposure::wait},
           {"tail_ns", &Exposure::tail},
           {"recoverable_ns", &Exposure::recoverable},
           {"other_ns", &Exposure::other},
           {"backward_ns",
            [](const Exposure& each) { return each.backward_assumed ? Value() : Value(each.backward); }},
           {"gradient_transfer_ns", &Exposure::gradient_transfer}}};
}

std::vector<DataTable> tables(const Report& report) {
  return {lanes_table(false).data(report.lanes), steps_data(report)};
}

void write_json(JsonWriter& json, const Report& report) {
  const auto& duration = report.summary.duration;
  duration ? json.row("slowest_rank_step_ns", distribution_table().fields(*duration))
           : json.value("slowest_rank_step_ns", {});
  write_split(json, report.summary.split);
  report.exposure ? json.row("exposure", exposure_table().fields(*report.exposure))
                  : json.value("exposure", {});
  for (const DataTable& table : tables(report)) json.table(table);
}

std::optional<Figure> lane_bars(const Report& report, bool per_step) {
  std::vector<std::pair<std::string, Split>> rows;
  for (const LaneResult& each : report.lanes) {
    const std::string device = each.rank->lanes.size() > 1 ? fmt::format(", GPU {}", *each.lane->device) : "";
    if (const auto split = split_of(each, per_step))
      rows.emplace_back(fmt::format("rank {}{}", each.rank->number.value, device), *split);
  }
  // Every rank's step is equally long, so what tells them apart is the time that is not spent waiting.
  std::ranges::stable_sort(rows, std::greater(),
                           [](const auto& row) { return row.second.duration() - row.second.exposed_comm; });
  std::string caption = per_step ? "Mean time per step" : "Total time over the whole trace";
  if (rows.size() > 1) caption += ", sorted by time outside exposed comm";
  constexpr std::ptrdiff_t kAtEachEnd = 8;
  if (std::ssize(rows) > 2 * kAtEachEnd) {
    caption += fmt::format(": the first {0} and the last {0} of {1}", kAtEachEnd, rows.size());
    rows.erase(rows.begin() + kAtEachEnd, rows.end() - kAtEachEnd);
  }
  return split_bars(std::move(caption), rows);
}

TextTable lanes_text(const PageWriter& page, const Report& report, bool per_step) {
  std::vector<std::string_view> keys{"rank",    "device",       "compute_ns", "exposed_comm_ns",
                                     "idle_ns", "overlap_share"};
  if (std::ranges::any_of(report.lanes, [](const LaneResult& each) { return each.lane->copy > 0; }))
    keys.insert(keys.begin() + 4, "exposed_copy_ns");
  // Where not all devices fit, show those that differ most from the median.
  std::vector<Nanoseconds> exposed;
  exposed.reserve(report.lanes.size());
  for (const LaneResult& each : report.lanes) exposed.push_back(each.lane->total.exposed_comm);
  const auto unusual = [usual = *median(exposed)](const LaneResult& each) {
    return std::abs(each.lane->total.exposed_comm - usual);
  };
  TextTable table = lanes_table(per_step).text(heaviest(report.lanes, page.limit(4), unusual), keys);
  table.caption = "Table of ranks and devices";
  return table;
}

TextTable percentiles(const SplitStatistics& split) {
  const std::vector<Part> parts = parts_of(split);
  std::vector<const Distribution*> rows;
  rows.reserve(parts.size());
  for (const Part& part : parts) rows.push_back(&part.times);
  TextTable table = distribution_table().text(rows, {"min", "p50", "p90", "p99", "max"});
  table.columns.insert(table.columns.begin(), {"per step, all ranks", true});
  for (std::size_t row = 0; row < parts.size(); ++row)
    table.rows[row].emplace(table.rows[row].begin(), parts[row].name);
  table.caption = "Percentiles";
  return table;
}

/// Empty if no communication is exposed.
std::string exposure_text(const Exposure& exposure) {
  std::vector<std::string> parts;
  for (const auto& [time, what] :
       {std::pair(exposure.wait.value_or(0), "waiting for other ranks"),
        {exposure.recoverable, "gradient traffic that could overlap the backward pass"},
        {exposure.tail, "gradient traffic that cannot overlap the backward pass, such as the last bucket"},
        {exposure.other, "other collectives"}}) {
    if (time > 0) parts.push_back(fmt::format("{} is {}", duration_text(time), what));
  }
  return parts.empty() ? "" : fmt::format("Of the average rank's exposed comm, {}.", fmt::join(parts, "; "));
}

void add_to_page(PageWriter& page, const Report& report) {
  const StepSummary& summary = report.summary;
  if (!summary.duration && report.lanes.empty()) return;
  const bool per_step = summary.split.has_value();
  Section& section = page.add_section("Step time and overlap", "no steps were found");
  if (summary.duration) {
    section.lead = fmt::format("median {}, p90 {}, p99 {}", duration_text(summary.duration->p50),
                               duration_text(summary.duration->p90), duration_text(summary.duration->p99));
    std::vector<std::string> left_out;
    if (summary.warm_up > 0) left_out.push_back(counted(summary.warm_up, "warm-up step"));
    if (summary.sampled > 0) left_out.push_back(counted(summary.sampled, "profiled step"));
    if (!left_out.empty()) section.lead += fmt::format(" (excluding {})", fmt::join(left_out, " and "));
  }
  if (report.lanes.empty()) return;

  if (page.is_full()) add_figure(section, lane_bars(report, per_step));
  page.add_table(section, lanes_text(page, report, per_step), report.lanes.size(), "device");
  const std::string basis = basis_of_detail(report);
  section.blocks.emplace_back(
      Paragraph{fmt::format("{}{}. Exposed comm is communication that no compute overlaps.",
                            per_step ? "Mean time per step" : "Total time over the whole trace",
                            basis.empty() ? "" : ", " + basis)});
  if (const auto& exposure = report.exposure; exposure && exposure->reductions > 0 && report.has_buckets()) {
    if (std::string text = exposure_text(*exposure); !text.empty())
      section.blocks.emplace_back(Paragraph{std::move(text)});
  }
  if (page.is_full() && per_step) section.blocks.emplace_back(percentiles(*summary.split));
}

void add_timeline(PageWriter& page, const Report& report) {
  if (!page.is_full()) return;
  if (auto figure = timeline_figure(report)) add_figure(page.add_section("Timeline"), std::move(figure));
}

void add_heat_map(PageWriter& page, const Report& report) {
  if (!page.is_full()) return;
  if (auto figure = heat_map(report)) add_figure(page.add_section("Ranks by steps"), std::move(figure));
}

}  // namespace

const Topic kSteps{tables, write_json, add_to_page};
const Topic kTimeline{.add_to_page = add_timeline};
const Topic kHeatMap{.add_to_page = add_heat_map};

}  // namespace ampscope::reports
