#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reports/sections/topic.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

Table<Throughput> throughput_table() {
  return {"throughput",
          {{"samples_per_s", &Throughput::samples_per_second},
           {"tokens_per_s", &Throughput::tokens_per_second},
           {"tokens_per_step", &Throughput::tokens_per_step},
           {"padding_share", &Throughput::padding_share},
           {"flops_per_step", &Throughput::flops_per_step},
           {"flops_per_rank", &Throughput::flops_per_rank},
           {"achieved_tflops", &Throughput::achieved_tflops},
           {"peak_tflops", &Throughput::peak_tflops},
           {"mfu", &Throughput::mfu},
           {"peak_memory_bytes", &Throughput::peak_memory},
           {"allocator_retries", &Throughput::allocator_retries}}};
}

std::vector<DataTable> tables(const Report& report) {
  return {throughput_table().data(std::span(&report.throughput, 1))};
}

void write_json(JsonWriter& json, const Report& report) {
  json.row("throughput", throughput_table().fields(report.throughput));
}

std::string lead_of(const Throughput& work) {
  std::vector<std::string> parts;
  if (work.samples_per_second) parts.push_back(amount_text(*work.samples_per_second) + " samples/s");
  if (work.tokens_per_second) parts.push_back(amount_text(*work.tokens_per_second) + " tokens/s");
  if (work.padding_share > 0.0) parts.push_back(percent_text(*work.padding_share) + " padding");
  if (work.flops_per_step) parts.push_back(amount_text(*work.flops_per_step, "FLOP") + " per step");
  if (work.peak_memory) parts.push_back("peak memory " + bytes_text(*work.peak_memory));
  if (work.allocator_retries > 0) parts.push_back(counted(*work.allocator_retries, "retried GPU allocation"));
  return fmt::format("{}", fmt::join(parts, ", "));
}

void add_to_page(PageWriter& page, const Report& report) {
  const Throughput& work = report.throughput;
  std::string lead = lead_of(work);
  if (lead.empty()) return;
  Section& section = page.add_section("Throughput", std::move(lead));
  if (work.mfu) {
    section.blocks.emplace_back(Paragraph{fmt::format(
        "Model FLOPs utilisation (MFU) is {} of {:g} TFLOPS{} in a typical step, not counting recomputation.",
        percent_text(*work.mfu), *work.peak_tflops,
        work.peak_type.empty() ? "" : fmt::format(" (dense {})", work.peak_type))});
  } else if (work.achieved_tflops && report.run.job.on_gpu) {
    section.blocks.emplace_back(
        Paragraph{amount_text(*work.achieved_tflops * 1e12, "FLOPS") +
                  " per device. To get model FLOPs utilisation (MFU), pass --peak-tflops."});
  }
}

}  // namespace

const Topic kThroughput{tables, write_json, add_to_page};

}  // namespace ampscope::reports
