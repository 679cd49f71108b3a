#include <fmt/format.h>

#include "reports/sections/topic.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

Table<Correctness> correctness_table() {
  using R = const Correctness&;
  return {"correctness",
          {{"shared_parameters",
            [](R all) { return all.replicas.has_digests ? Value(all.replicas.parameters) : Value(); }},
           {"compared_until_step", [](R all) { return all.replicas.last_step; }},
           {"ranks_with_own_data",
            [](R all) { return all.data.has_digests ? Value(all.data.ranks_compared) : Value(); }},
           {"follows_weights", [](R all) { return all.training.follows_weights; }},
           {"resumed_at", [](R all) {
              return all.resumes.starts.back() > 0 ? Value(all.resumes.last_start()) : Value();
            }}}};
}

std::vector<DataTable> tables(const Report& report) {
  return {correctness_table().data(std::span(&report.correctness, 1))};
}

void write_json(JsonWriter& json, const Report& report) {
  json.row("correctness", correctness_table().fields(report.correctness));
}

std::string replicas_text(const ReplicaCheck& check) {
  if (check.parameters == 0)
    return "Weights were not compared between ranks: no two were seen to hold the same ones.";
  return fmt::format("{} that several ranks hold {} compared, last in step {}.",
                     counted(check.parameters, "parameter"), check.parameters == 1 ? "was" : "were",
                     *check.last_step);
}

std::string data_text(const DataCheck& check) {
  if (check.ranks_compared > 1)
    return fmt::format("The batches of {} were compared.", counted(check.ranks_compared, "rank"));
  return "Batches were not compared between ranks: no two were seen to need different ones.";
}

/// A clean report means something only beside what was looked at.
void add_to_page(PageWriter& page, const Report& report) {
  const Correctness& all = report.correctness;
  const std::int64_t start = all.resumes.last_start();
  const std::string resumed =
      start > 0 ? fmt::format("resumed at the job's step {}, which is this recording's step 0", start) : "";
  const bool has_details = page.is_full() && all.replicas.has_digests;
  if (!has_details && start == 0) return;
  Section& section = page.add_section("Correctness", resumed);
  if (!has_details) return;
  if (report.run.world_size > 1) {
    section.blocks.emplace_back(Paragraph{replicas_text(all.replicas)});
    section.blocks.emplace_back(Paragraph{data_text(all.data)});
  }
  section.blocks.emplace_back(Paragraph{
      all.training.follows_weights ? "Each trainable weight was checked for a gradient and an optimizer."
                                   : "Too few steps were sampled to tell whether every weight trains."});
}

}  // namespace

const Topic kCorrectness{tables, write_json, add_to_page};

}  // namespace ampscope::reports
