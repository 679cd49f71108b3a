#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reports/charts/figures.hpp"
#include "reports/formats/escaping.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

Table<ModuleResult> modules_table() {
  return {"modules",
          {{"module", &ModuleResult::path, "module", Unit::text},
           {"forward_ns", &ModuleResult::forward, "forward", Unit::time},
           {"backward_ns", &ModuleResult::backward, "backward", Unit::time},
           {"own_ns", &ModuleResult::own, "self time", Unit::time},
           {"depth", &ModuleResult::depth}}};
}

Table<ModuleResult> regions_table() {
  return {"compiled_regions",
          {{"region", &ModuleResult::path, "compiled region", Unit::text},
           {"forward_ns", &ModuleResult::forward, "forward", Unit::time},
           {"backward_ns", &ModuleResult::backward, "backward", Unit::time}}};
}

std::vector<DataTable> tables(const Report& report) {
  return {modules_table().data(report.modules.all), regions_table().data(report.modules.regions)};
}

void write_json(JsonWriter& json, const Report& report) {
  json.value("module_source", report.modules.source);
  for (const DataTable& table : tables(report)) json.table(table);
}

/// Shortens a long module path from the front, since its last names tell modules apart.
std::string ending_of(std::string_view path, std::string_view separator) {
  constexpr std::size_t kWidest = 44;
  const std::size_t cut =
      path.size() > kWidest ? path.find(separator, path.size() - kWidest) : std::string_view::npos;
  // The dots in "[0..3]" do not separate names.
  const std::size_t name = path.find_first_not_of("0123456789.,] >", cut);
  return shortened(
      name == std::string_view::npos ? std::string(path) : "..." + std::string(path.substr(name)),
      kWidest + 3);
}

void add_to_page(PageWriter& page, const Report& report) {
  const Modules& modules = report.modules;
  if (modules.total == 0) return;
  auto largest = heaviest(modules.folded, 3, &ModuleResult::own);
  std::ranges::stable_sort(largest, std::greater(), &ModuleResult::own);
  std::vector<std::string> parts;
  parts.reserve(largest.size());
  for (const ModuleResult* each : largest)
    parts.push_back(fmt::format("{} {}", ending_of(each->path, separator_of(modules.source)),
                                percent_text(share(each->own, modules.total))));
  Section& section = page.add_section(
      modules.source == ModuleSource::ranges ? "Operators and annotations" : "Modules",
      fmt::format("{} per step in forward and backward; most self time (excluding children) in {}",
                  duration_text(modules.total), fmt::join(parts, ", ")));
  if (!page.is_full()) return;

  constexpr std::size_t kMostBars = 16;
  constexpr std::size_t kMostRows = 60;
  add_figure(section, module_bars(heaviest(modules.folded, kMostBars, &ModuleResult::total)));
  TextTable table = modules_table().text(heaviest(modules.folded, kMostRows, &ModuleResult::total),
                                         {"module", "forward_ns", "backward_ns", "own_ns"});
  table.caption = "Table of modules";
  page.add_table(section, std::move(table), modules.folded.size(), "module");
  if (modules.regions.empty()) return;
  TextTable regions = regions_table().text(heaviest(modules.regions, kMostRows, &ModuleResult::total),
                                           {"region", "forward_ns", "backward_ns"});
  regions.caption = "Table of compiled regions";
  page.add_table(section, std::move(regions), modules.regions.size(), "region");
}

}  // namespace

const Topic kModules{tables, write_json, add_to_page};

}  // namespace ampscope::reports
