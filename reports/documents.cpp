#include "reports/documents.hpp"

#include <algorithm>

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
    &kFindings,    &kEnding,    &kUnfinished,    &kAttempts, &kRunTime,      &kSteps,     &kThroughput,
    &kMemory,      &kModules,   &kCommunication, &kPipeline, &kCriticalPath, &kTimelines, &kLearning,
    &kCorrectness, &kOverflows, &kRanges,        &kLinks,    &kNccl,         &kBandwidth, &kBuckets,
    &kPrediction,  &kHotspots,  &kRanks,         &kMachines, &kWindows,      &kQuality};
/// These need kernels or single collectives.
constexpr const Topic* kFromWindows[] = {&kModules,   &kCommunication, &kPipeline,   &kCriticalPath,
                                         &kBandwidth, &kBuckets,       &kPrediction, &kHotspots};
/// The link test trains nothing, so the other topics would only say what it lacks.
constexpr const Topic* kOfLinkTest[] = {&kFindings, &kEnding,    &kUnfinished, &kLinks,
                                        &kNccl,     &kBandwidth, &kRanks,      &kQuality};

Page page_of(const Report& report, Length length) {
  Page page{"ampscope report: " + subject_of(report)};
  PageWriter writer(page, length);
  const std::string basis = basis_of_detail(report);
  for (const Topic* topic : kInPageOrder) {
    if (report.run.job.tests_links && std::ranges::count(kOfLinkTest, topic) == 0) continue;
    const std::size_t before = page.sections.size();
    topic->add_to_page(writer, report);
    if (basis.empty() || std::ranges::count(kFromWindows, topic) == 0) continue;
    for (std::size_t index = before; index < page.sections.size(); ++index) {
      std::string& lead = page.sections[index].lead;
      lead += (lead.empty() ? "" : "; ") + basis;
    }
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
