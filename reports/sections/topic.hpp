// A report is a list of topics. Each has one file here, which declares its tables once for every format.
#pragma once

#include "analyzers/diagnosis/report.hpp"
#include "reports/formats/json_writer.hpp"
#include "reports/formats/table.hpp"

namespace ampscope::reports {

enum class Length { one_screen, full };

/// The page that topics add their sections to.
class PageWriter {
 public:
  PageWriter(Page& page, Length length) : page_(page), full_(length == Length::full) {}

  bool is_full() const { return full_; }
  /// How many rows a table may show.
  std::size_t limit(std::size_t on_one_screen) const { return full_ ? 1000 : on_one_screen; }
  Section& add_section(std::string title, std::string lead = {});
  /// Says how many of `all` are not shown, and where to see them.
  void mention_rest(Section& section, std::size_t shown, std::size_t all, std::string_view noun) const;
  /// A table of some of the rows, and that mention.
  void add_table(Section& section, TextTable table, std::size_t all, std::string_view noun) const;

 private:
  Page& page_;
  bool full_;
};

/// Any of the three may be null. What they make refers to the report.
struct Topic {
  /// Its flat tables, for CSV.
  std::vector<DataTable> (*tables)(const Report&) = nullptr;
  /// Its members of the JSON object. Without this, they are its tables.
  void (*write_json)(JsonWriter&, const Report&) = nullptr;
  void (*add_to_page)(PageWriter&, const Report&) = nullptr;
};

extern const Topic kSummary;
extern const Topic kFindings;
extern const Topic kSteps;
extern const Topic kTimeline;
extern const Topic kHeatMap;
extern const Topic kOverflows;
extern const Topic kBandwidth;
extern const Topic kHotspots;
extern const Topic kBuckets;
extern const Topic kPipeline;
extern const Topic kRanks;
extern const Topic kUnfinished;
extern const Topic kQuality;
extern const Topic kPrediction;
extern const Topic kCriticalPath;
extern const Topic kCommunication;
extern const Topic kRunTime;
extern const Topic kModules;
extern const Topic kThroughput;
extern const Topic kLearning;
extern const Topic kRanges;
extern const Topic kAttempts;
extern const Topic kWindows;
extern const Topic kEnding;
extern const Topic kCorrectness;
extern const Topic kMemory;
extern const Topic kNccl;
extern const Topic kLinks;
extern const Topic kMachines;

/// "from the 230 steps with detail", or nothing if every step has it.
std::string basis_of_detail(const Report& report);

/// The topics that show what a finding rests on, the most telling first.
std::vector<const Topic*> evidence_topics(const Finding& finding);

Overview overview_of(const Report& report);

/// What the run is, for a first line: "2 ranks on CPU, 30 steps, bf16".
std::string subject_of(const Report& report, bool with_steps = true);

}  // namespace ampscope::reports
