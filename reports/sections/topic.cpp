#include "reports/sections/topic.hpp"

#include <fmt/format.h>

#include "reports/wording/units.hpp"

namespace ampscope::reports {

Section& PageWriter::add_section(std::string title, std::string lead) {
  return page_.sections.emplace_back(Section{std::move(title), std::move(lead)});
}

void PageWriter::mention_rest(Section& section, std::size_t shown, std::size_t all,
                              std::string_view noun) const {
  if (all <= shown) return;
  section.blocks.emplace_back(Paragraph{fmt::format(
      "and {} ({})", counted(static_cast<std::int64_t>(all - shown), fmt::format("more {}", noun)),
      full_ ? "--format json" : "--full")});
}

void PageWriter::add_table(Section& section, TextTable table, std::size_t all, std::string_view noun) const {
  const std::size_t shown = table.rows.size();
  section.blocks.emplace_back(std::move(table));
  mention_rest(section, shown, all, noun);
}

}  // namespace ampscope::reports
