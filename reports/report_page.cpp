#include "reports/report_page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "reports/figures.hpp"
#include "reports/pipeline_output.hpp"
#include "reports/prediction_output.hpp"
#include "reports/wording/findings.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

/// Keeps the `most` heaviest, in their order.
template <typename Item, typename Weight>
std::vector<const Item*> heaviest(const std::vector<Item>& items, std::size_t most, Weight weight) {
  std::vector<const Item*> kept;
  kept.reserve(items.size());
  for (const Item& item : items) kept.push_back(&item);
  std::ranges::stable_sort(kept, std::greater(), [&](const Item* item) { return weight(*item); });
  if (kept.size() > most) kept.resize(most);
  std::ranges::sort(kept);
  return kept;
}

class PageBuilder {
 public:
  PageBuilder(const Report& report, Length length) : report_(report), full_(length == Length::full) {}

  Page build() {
    page_.title = title();
    add_findings();
    add_unfinished();
    add_steps();
    add_pipeline();
    add_timelines();
    add_amp();
    add_bandwidth();
    add_buckets();
    add_prediction();
    add_hotspots();
    add_clocks();
    add_quality();
    return std::move(page_);
  }

 private:
  std::size_t limit(std::size_t on_one_screen) const { return full_ ? 1000 : on_one_screen; }

  Section& add_section(std::string heading, std::string lead = {}) {
    return page_.sections.emplace_back(Section{std::move(heading), std::move(lead)});
  }

  void mention_rest(Section& section, std::size_t shown_count, std::size_t all, std::string_view noun) const {
    if (all <= shown_count) return;
    section.blocks.emplace_back(Paragraph{fmt::format(
        "and {} ({})", counted(static_cast<std::int64_t>(all - shown_count), fmt::format("more {}", noun)),
        full_ ? "--format json" : "--full")});
  }

  std::string title() const {
    const Run& run = report_.run;
    const auto traced = std::ssize(run.traced_ranks());
    std::int64_t logs = 0;
    for (const Rank& rank : run.ranks) logs += std::ssize(rank.logs);
    if (traced == 0) return fmt::format("ampscope report: {}", counted(logs, "log"));
    std::string text = run.world_size > traced
                           ? fmt::format("ampscope report: {} of {} ranks", traced, *run.world_size)
                           : fmt::format("ampscope report: {}", counted(traced, "rank"));
    if (!report_.lanes.empty()) {
      const Lane& lane = *report_.lanes.front().lane;
      text += " on " + (!lane.device ? "CPU" : lane.device_name.empty() ? "GPU" : lane.device_name);
    }
    if (report_.summary.steps > 0) text += ", " + counted(report_.summary.steps, "step");
    for (const char* key : {"model", "opt_level", "dtype", "allreduce"}) {
      const SettingTexts& config = run.ranks.front().config;
      if (const auto value = config.find(key); value != config.end()) text += ", " + value->second;
    }
    return text;
  }

  void add_findings() {
    const Findings& findings = report_.findings;
    // Most findings compare parts of a step, so without those their absence says little.
    const bool unjudged = !report_.summary.split && !report_.run.traced_ranks().empty();
    const char* const none = report_.run.notes.has_damage()
                                 ? "none in what could be read, but the input is damaged"
                             : unjudged ? "none, but speed was not judged: no step has a split of its time"
                                        : "nothing stands out";
    Section& section = add_section("Findings", findings.empty() ? none : "");
    const std::size_t count = std::min(findings.size(), limit(3));
    for (const Finding& finding : std::span(findings).first(count)) {
      const Wording wording = word(finding, report_.run.job);
      Bullet bullet{wording.message, full_ ? wording.evidence : std::vector<std::string>(), finding.severity};
      if (finding.cost > 0)
        bullet.text = fmt::format("[{} a step] {}", duration_text(*finding.cost), wording.message);
      if (!wording.advice.empty()) bullet.details.push_back(wording.advice);
      section.blocks.emplace_back(std::move(bullet));
    }
    mention_rest(section, count, findings.size(), "finding");
  }

  void add_unfinished() {
    if (report_.unfinished.empty()) return;
    const auto named = report_.findings.empty() ? std::nullopt : report_.findings.front().rank;
    TextTable table{{"rank", "<state", "still for", "<last collective", "<open ranges"}};
    for (const RankStanding* each : heaviest(report_.unfinished, limit(4),
                                             [=](const RankStanding& rank) { return rank.rank == named; })) {
      table.rows.push_back(
          {shown(each->rank), std::string(name_of(each->state)), duration_text(each->still_for),
           each->last_collective ? collective_text(*each->last_collective) : "", open_ranges_text(*each)});
    }
    Section& section = add_section("Unfinished");
    section.blocks.emplace_back(table);
    mention_rest(section, table.rows.size(), report_.unfinished.size(), "rank");
  }

  void add_buckets() {
    if (!full_ || !report_.exposure || report_.exposure->buckets.empty()) return;
    constexpr std::size_t kMostBuckets = 64;
    TextTable table{{"bucket", "size", "ready", "launched", "started", "finished", "hidden"}};
    for (const BucketTimes* each : heaviest(report_.exposure->buckets, kMostBuckets,
                                            [](const BucketTimes& bucket) { return bucket.bytes; })) {
      table.rows.push_back({std::to_string(each->position), shown(each->bytes, bytes_text),
                            duration_text(each->ready), duration_text(each->launched),
                            duration_text(each->started), duration_text(each->finished),
                            duration_text(each->hidden)});
    }
    Section& section = add_section("Buckets", "medians, from the step's start");
    section.blocks.emplace_back(table);
    mention_rest(section, table.rows.size(), report_.exposure->buckets.size(), "bucket");
  }

  void add_prediction() {
    const auto& forecast = report_.forecast;
    if (full_ && forecast && forecast->predictor.can_advise() && !forecast->by_ranks.empty())
      page_.sections.push_back(prediction_section(*forecast));
  }

  void add_clocks() {
    const auto& ranks = report_.run.ranks;
    TextTable table{{"rank", "<host", "offset", "uncertainty", "drift"}};
    std::set<std::string> hosts;
    for (const Rank& rank : ranks) {
      const ClockFit& clock = rank.clock;
      if (!full_ || !(clock.uncertainty > 0) ||
          (!rank.process().host.empty() && !hosts.insert(rank.process().host).second))
        continue;
      table.rows.push_back(
          {shown(rank.number), rank.process().host,
           duration_text(clock.offset + rank.process().clock_offset - ranks.front().process().clock_offset),
           duration_text(*clock.uncertainty), fmt::format("{:.1f} ppm", clock.drift * 1e6)});
    }
    if (!table.rows.empty())
      add_section("Clocks", "against the first rank's, from the ends of collectives")
          .blocks.emplace_back(table);
  }

  static Split split_of(const LaneResult& result, bool per_step) {
    if (!per_step || !result.steps) return result.lane->total;
    const SplitStatistics& steps = *result.steps;
    return {steps.compute.mean, steps.exposed_comm.mean, steps.exposed_copy.mean, steps.idle.mean,
            steps.overlapped.mean};
  }

  std::optional<Figure> lane_bars(bool per_step) const {
    std::vector<std::pair<std::string, Split>> rows;
    for (const LaneResult& each : report_.lanes) {
      const std::string device =
          each.rank->lanes.size() > 1 ? fmt::format(", GPU {}", *each.lane->device) : "";
      if (!per_step || each.steps)
        rows.emplace_back(fmt::format("rank {}{}", each.rank->number.value, device),
                          split_of(each, per_step));
    }
    return split_bars(per_step ? "The mean step" : "The whole trace", std::move(rows));
  }

  void add_pipeline() {
    if (!report_.pipeline) return;
    const std::size_t stages = report_.pipeline->stages.size();
    mention_rest(page_.sections.emplace_back(pipeline_section(*report_.pipeline, limit(4))), limit(4), stages,
                 "stage");
  }

  void add_timelines() {
    if (!full_) return;
    if (auto figure = timeline_figure(report_)) add_figure(add_section("Timeline"), std::move(figure));
    if (auto figure = heat_map(report_)) add_figure(add_section("Ranks by steps"), std::move(figure));
  }

  static std::vector<std::string> lane_row(const LaneResult& result, bool per_step, bool has_copies) {
    const Split split = split_of(result, per_step);
    std::vector<std::string> row{shown(result.rank->number),
                                 result.lane->device ? fmt::format("GPU {}", *result.lane->device) : "CPU"};
    if (per_step && !result.steps) return row;
    const auto part = [&](Nanoseconds time) {
      return fmt::format("{} {:>5}", duration_text(time), percent_text(share(time, split.duration())));
    };
    row.insert(row.end(), {part(split.compute), part(split.exposed_comm)});
    if (has_copies) row.push_back(part(split.exposed_copy));
    row.insert(row.end(), {part(split.idle),
                           split.comm() > 0 ? percent_text(share(split.overlapped, split.comm())) : "-"});
    return row;
  }

  void add_steps() {
    const StepSummary& summary = report_.summary;
    if (!summary.duration && report_.lanes.empty()) return;
    const bool per_step = summary.split.has_value();
    Section& section = add_section("Step time and overlap", "no steps were found");
    if (summary.duration) {
      section.lead = fmt::format("median {}, p90 {}, p99 {}", duration_text(summary.duration->p50),
                                 duration_text(summary.duration->p90), duration_text(summary.duration->p99));
      if (summary.warm_up > 0)
        section.lead += fmt::format(" ({} left out)", counted(summary.warm_up, "warm-up step"));
    }
    if (report_.lanes.empty()) return;

    if (full_) add_figure(section, lane_bars(per_step));
    const bool has_copies =
        std::ranges::any_of(report_.lanes, [](const LaneResult& each) { return each.lane->copy > 0; });
    TextTable table{
        {"rank", per_step ? "<mean step" : "<whole trace", "compute", "exposed comm", "idle", "comm hidden"}};
    table.caption = "Table of lanes";
    if (has_copies) table.headings.insert(table.headings.begin() + 4, "exposed copies");
    // The lanes that differ most from the others say the most.
    std::vector<Nanoseconds> exposed;
    exposed.reserve(report_.lanes.size());
    for (const LaneResult& each : report_.lanes) exposed.push_back(each.lane->total.exposed_comm);
    const Nanoseconds usual = *median(exposed);
    for (const LaneResult* lane : heaviest(report_.lanes, limit(4), [=](const LaneResult& each) {
           return std::abs(each.lane->total.exposed_comm - usual);
         })) {
      table.rows.push_back(lane_row(*lane, per_step, has_copies));
      table.rows.back().resize(table.headings.size(), "-");
    }
    section.blocks.emplace_back(table);
    mention_rest(section, table.rows.size(), report_.lanes.size(), "lane");
    if (const auto& exposure = report_.exposure; exposure && exposure->reductions > 0) {
      section.blocks.emplace_back(Paragraph{fmt::format(
          "Exposed comm: {} recoverable, {} tail, {} other collectives{}.",
          duration_text(exposure->recoverable), duration_text(exposure->tail), duration_text(exposure->other),
          exposure->wait ? ", " + duration_text(*exposure->wait) + " waiting for ranks" : "")});
    }
    if (full_ && per_step) section.blocks.emplace_back(percentiles(*summary.split));
  }

  static TextTable percentiles(const SplitStatistics& split) {
    TextTable table{{"<a step of any rank", "min", "p50", "p90", "p99", "max"}, {}, "Percentiles"};
    for (const auto& [name, part] : {std::pair("duration", split.duration),
                                     {"compute", split.compute},
                                     {"exposed comm", split.exposed_comm},
                                     {"overlapped comm", split.overlapped},
                                     {"exposed copies", split.exposed_copy},
                                     {"idle", split.idle}}) {
      table.rows.push_back({name, duration_text(part.min), duration_text(part.p50), duration_text(part.p90),
                            duration_text(part.p99), duration_text(part.max)});
    }
    return table;
  }

  void add_amp() {
    const AmpResult& amp = report_.amp;
    const auto trains = [](const Rank& rank) {
      return rank.traced ||
             std::ranges::any_of(rank.logs, [](const Log& log) { return log.process.shows.outcomes; });
    };
    if (std::ranges::none_of(report_.run.ranks, trains)) return;
    Section& section =
        add_section("Overflows", fmt::format("{}; {}", name_of(amp.verdict), reason_text(amp.reason)));
    if (!amp.skipped) return;
    std::string counts = amp.applied ? fmt::format("{} applied, ", *amp.applied) : "";
    counts += fmt::format("{} skipped, {}", *amp.skipped, counted(*amp.replays, "replay"));
    if (amp.unknown > 0) counts += fmt::format(", {} unknown", amp.unknown);
    if (amp.lost_share > 0.0)
      counts += fmt::format(", costing {} of the time", percent_text(*amp.lost_share));
    if (amp.final_scale) {
      counts += fmt::format(". Loss scale: first {}, lowest {}, last {}", scale_text(*amp.initial_scale),
                            scale_text(*amp.min_scale), scale_text(*amp.final_scale));
    }
    section.blocks.emplace_back(Paragraph{counts + "."});
    if (full_) {
      add_figure(section, scale_figure(report_));
      add_figure(section, loss_figure(report_));
    }
    add_overflows(section);
    add_layers(section);
  }

  void add_overflows(Section& section) const {
    const auto& all = report_.amp.overflows;
    const bool located = std::ranges::any_of(all, [](const auto& each) { return each.origin.has_value(); });
    if (all.empty() || !(full_ || located)) return;
    TextTable table{{"step", "scaler", "count", "<outcome", "<kind", "scale", "next scale"}};
    if (located)
      table.headings = {"step",    "<outcome", "scale",  "<cause", "rank",
                        "<module", "<pass",    "<value", "before"};
    constexpr std::size_t kMostOverflows = 50;
    const auto is_fault = [](const OverflowEvent& each) { return each.cause == OverflowCause::fault; };
    for (const OverflowEvent* event : heaviest(all, full_ ? kMostOverflows : 5, is_fault)) {
      const auto name = [](auto value) { return std::string(name_of(value)); };
      const std::optional<Origin>& origin = event->origin;
      if (located) {
        table.rows.push_back(
            {shown(event->step), name(event->outcome), shown(event->scale, scale_text), name(event->cause),
             shown(event->rank), origin ? origin->module : "-", origin ? name(origin->pass) : "-",
             origin ? name(origin->value) : "-",
             event->before.empty() ? "-" : fmt::format("{:.4g}", event->before.front().largest)});
      } else {
        table.rows.push_back({shown(event->step), std::to_string(event->scaler), std::to_string(event->count),
                              name(event->outcome), name(event->kind), shown(event->scale, scale_text),
                              shown(event->next_scale, scale_text)});
      }
    }
    section.blocks.emplace_back(table);
    mention_rest(section, table.rows.size(), all.size(), "overflow");
  }

  void add_layers(Section& section) const {
    const auto& all = report_.amp.layers;
    if (all.empty()) return;
    const auto factor = [](double headroom) { return fmt::format("{:.3g}x", headroom); };
    const auto largest = [](const LayerResult& each) { return std::max(each.activation, each.gradient); };
    TextTable table{{"<layer", "activation headroom", "gradient headroom", "underflow", "zeros"}};
    for (const LayerResult* layer : heaviest(all, limit(3), largest)) {
      table.rows.push_back(
          {layer->module, shown(layer->activation_headroom, factor), shown(layer->gradient_headroom, factor),
           shown(layer->underflow_share, percent_text), shown(layer->zero_share, percent_text)});
    }
    section.blocks.emplace_back(table);
    mention_rest(section, table.rows.size(), all.size(), "layer");
  }

  void add_bandwidth() {
    const auto& all = report_.bandwidth;
    if (all.empty()) return;
    const bool only_result = report_.lanes.empty() && !report_.summary.duration;
    const auto rows = heaviest(all, limit(only_result ? 32 : 5), [](const BandwidthRow& row) {
      return std::pair(row.total_transfer, row.bytes);
    });
    const auto any = [&rows](auto BandwidthRow::* member) {
      return std::ranges::any_of(rows, [=](const BandwidthRow* row) { return bool(row->*member); });
    };
    const bool groups_differ =
        std::ranges::adjacent_find(all, [](const auto& left, const auto& right) {
          return left.op == right.op && left.bytes == right.bytes && left.ranks == right.ranks;
        }) != all.end();

    TextTable table{{"<op", "size", "ranks", "count", "wait", "transfer", "algbw", "busbw"}};
    if (any(&BandwidthRow::combined_busbw)) table.headings.emplace_back("combined");
    if (any(&BandwidthRow::baseline_share)) table.headings.emplace_back("of baseline");
    if (groups_differ) table.headings.emplace_back("<group");
    for (const BandwidthRow* row : rows) {
      const auto rate = [row](double value) { return (row->lower_bound ? ">" : "") + rate_text(value); };
      auto& cells = table.rows.emplace_back(std::vector<std::string>{
          std::string(name_of(row->op)), shown(row->bytes, bytes_text), shown(row->ranks),
          std::to_string(row->count), shown(row->wait, duration_text), shown(row->transfer, duration_text),
          shown(row->algbw, rate), shown(row->busbw, rate)});
      if (any(&BandwidthRow::combined_busbw)) cells.push_back(shown(row->combined_busbw, rate));
      if (any(&BandwidthRow::baseline_share)) cells.push_back(shown(row->baseline_share, percent_text));
      if (groups_differ) cells.push_back(row->group);
    }
    std::string lead = "medians";
    if (any(&BandwidthRow::combined_busbw)) lead += "; \"combined\" is the busbw of all in flight together";
    if (std::ranges::any_of(rows, [](const BandwidthRow* row) { return row->lower_bound && row->algbw; }))
      lead += "; \">\" is a lower bound";
    Section& section = add_section("Bandwidth", lead);
    if (full_) add_figure(section, bandwidth_figure(report_));
    section.blocks.emplace_back(table);
    mention_rest(section, rows.size(), all.size(), "row");
  }

  void add_top(const char* heading, std::string lead, const std::vector<Hotspot>& hotspots) {
    if (hotspots.empty()) return;
    TextTable table{{"time", "count", "<name"}};
    for (const Hotspot& each : std::span(hotspots).first(std::min(hotspots.size(), limit(3)))) {
      table.rows.push_back({duration_text(each.total.time), std::to_string(each.total.count), each.name});
    }
    add_section(heading, std::move(lead)).blocks.emplace_back(table);
  }

  void add_hotspots() {
    const Hotspots& hotspots = report_.hotspots;
    const auto& reduced = hotspots.reduced_precision_share;
    add_top("Top kernels",
            reduced ? fmt::format("{} of matrix time is in reduced precision", percent_text(*reduced)) : "",
            hotspots.kernels);
    const bool says_nothing_new =
        !hotspots.kernels.empty() || report_.summary.source == StepSource::annotations;
    if (full_ || !says_nothing_new) add_top("Top ranges", "", hotspots.ranges);
  }

  void add_quality() {
    const auto& notes = report_.run.notes.by_id();
    if (notes.empty()) return;
    Section& section = add_section("Data quality");
    constexpr std::size_t kSpelledOut = 2;
    std::vector<std::string> counts;
    for (const auto& [id, note] : notes) {
      counts.push_back(fmt::format("{} {}", id, note.count));
      if (full_ || notes.size() <= kSpelledOut)
        section.blocks.emplace_back(Bullet{fmt::format("{} ({}): {}", id, note.count, note.message)});
    }
    if (section.blocks.empty())
      section.lead = fmt::format("{} (--full explains each)", fmt::join(counts, ", "));
  }

  const Report& report_;
  bool full_;
  Page page_;
};

}  // namespace

Page report_page(const Report& report, Length length) { return PageBuilder(report, length).build(); }

}  // namespace ampscope::reports
