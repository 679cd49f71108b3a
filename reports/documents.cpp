#include "reports/documents.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "reports/sections/topic.hpp"

namespace ampscope::reports {
namespace {

/// Scripts may count on the order of CSV's tables, so new ones come last.
constexpr const Topic* kInDataOrder[] = {
    &kSummary,  &kFindings,    &kSteps,      &kOverflows, &kBandwidth,     &kHotspots,     &kBuckets,
    &kPipeline, &kRanks,       &kUnfinished, &kQuality,   &kCommunication, &kPrediction,   &kRunTime,
    &kModules,  &kThroughput,  &kLearning,   &kRanges,    &kAttempts,      &kCriticalPath, &kWindows,
    &kEnding,   &kCorrectness, &kMemory,     &kNccl,      &kLinks,         &kMachines};
constexpr const Topic* kInPageOrder[] = {
    &kFindings, &kEnding,      &kUnfinished,    &kAttempts, &kRunTime,      &kSteps,    &kThroughput,
    &kMemory,   &kModules,     &kCommunication, &kPipeline, &kCriticalPath, &kTimeline, &kHeatMap,
    &kLearning, &kCorrectness, &kOverflows,     &kRanges,   &kLinks,        &kNccl,     &kBandwidth,
    &kBuckets,  &kPrediction,  &kHotspots,      &kRanks,    &kMachines,     &kWindows,  &kQuality};
/// These need kernels or single collectives.
constexpr const Topic* kFromWindows[] = {&kModules,   &kCommunication, &kPipeline,   &kCriticalPath,
                                         &kBandwidth, &kBuckets,       &kPrediction, &kHotspots};
/// The link test trains nothing, so the other topics would only say what it lacks.
constexpr const Topic* kOfLinkTest[] = {&kFindings, &kEnding,    &kUnfinished, &kLinks,
                                        &kNccl,     &kBandwidth, &kRanks,      &kQuality};
/// What the short report of a healthy job can do without, the least needed first.
constexpr const Topic* kDispensable[] = {&kBandwidth,     &kRanges, &kHotspots,  &kModules,
                                         &kCommunication, &kMemory, &kThroughput};

bool fits_one_screen(const Page& page) {
  constexpr std::ptrdiff_t kLines = 40;
  std::ostringstream text;
  write_text(text, page, {});
  return std::ranges::count(text.str(), '\n') <= kLines;
}

/// Leaves sections to --full until the page fits, and names them. A job with a warning keeps them all, since
/// they hold its evidence.
void fit_to_one_screen(Page& page, const Report& report) {
  const auto is_alarm = [](const Finding& each) { return each.severity > Severity::info; };
  if (report.summary.steps == 0 || std::ranges::any_of(report.findings, is_alarm)) return;
  std::vector<std::string> left_out;
  for (const Topic* topic : kDispensable) {
    // Whoever gave --baseline came for the bandwidth.
    if (topic == &kBandwidth && !report.baseline.empty()) continue;
    const auto section = std::ranges::find(page.sections, topic, &Section::topic);
    if (section == page.sections.end()) continue;
    if (fits_one_screen(page)) return;
    left_out.push_back(section->title);
    page.sections.erase(section);
    if (left_out.size() == 1) page.sections.push_back({"More with --full"});
    page.sections.back().lead = fmt::to_string(fmt::join(left_out, ", "));
  }
}

Page page_of(const Report& report, Length length) {
  Page page{"ampscope report: " + subject_of(report)};
  PageWriter writer(page, length);
  const std::string basis = basis_of_detail(report);
  for (const Topic* topic : kInPageOrder) {
    if (report.run.job.tests_links && std::ranges::count(kOfLinkTest, topic) == 0) continue;
    const std::size_t before = page.sections.size();
    topic->add_to_page(writer, report);
    for (Section& section : std::span(page.sections).subspan(before)) {
      section.topic = topic;
      if (!basis.empty() && std::ranges::count(kFromWindows, topic) > 0)
        section.lead += (section.lead.empty() ? "" : "; ") + basis;
    }
  }
  if (length == Length::full) {
    page.overview = overview_of(report);
  } else {
    fit_to_one_screen(page, report);
  }
  return page;
}

void write_members(JsonWriter& json, const Report& report) {
  for (const Topic* topic : kInDataOrder) {
    if (topic->write_json != nullptr) {
      topic->write_json(json, report);
    } else {
      for (const DataTable& table : topic->tables(report)) json.table(table);
    }
  }
}

std::vector<DataTable> tables_of(const Report& report) {
  std::vector<DataTable> tables;
  for (const Topic* topic : kInDataOrder)
    std::ranges::move(topic->tables(report), std::back_inserter(tables));
  return tables;
}

}  // namespace

void Document::write_json(std::ostream& out) const {
  JsonWriter json(out);
  json.object({}, [&] {
    json.value("schema_version", kSchemaVersion);
    members(json);
  });
}

Document document_of(const Report& report) {
  return {[&report](bool full) { return page_of(report, full ? Length::full : Length::one_screen); },
          [&report](JsonWriter& json) { write_members(json, report); },
          [&report] { return tables_of(report); }};
}

}  // namespace ampscope::reports
