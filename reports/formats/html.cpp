#include <fmt/format.h>

#include <algorithm>

#include "html_assets.hpp"
#include "reports/formats/escaping.hpp"
#include "reports/formats/json_writer.hpp"
#include "reports/formats/page.hpp"

namespace ampscope::reports {
namespace {

/// Our own sentences put commands between backquotes.
std::string with_code(std::string_view text) {
  std::string html;
  const bool paired = std::ranges::count(text, '`') % 2 == 0;
  bool inside = false;
  for (const char c : html_text(text)) {
    html += c != '`' || !paired ? std::string(1, c) : (inside = !inside) ? "<code>" : "</code>";
  }
  return html;
}

struct HtmlWriter {
  std::ostream& out;
  bool after_figure = false;

  void operator()(const Paragraph& paragraph) const { out << "<p>" << with_code(paragraph.text) << "</p>\n"; }

  void operator()(const Bullet& bullet) const {
    out << (bullet.severity ? fmt::format(R"(<div class="item {0}"><b>{0}</b> )", name_of(*bullet.severity))
                            : R"(<div class="item">)")
        << with_code(bullet.text);
    for (const std::string& detail : bullet.details)
      out << R"(<div class="detail">)" << with_code(detail) << "</div>";
    out << "</div>\n";
  }

  void operator()(const TextTable& table) const {
    // A table that a figure has already shown is there for look-up.
    if (after_figure)
      out << "<details><summary>" << html_text(table.caption.empty() ? "Table" : table.caption)
          << "</summary>";
    const auto cell = [&](const char* tag, std::size_t column, std::string_view text) {
      constexpr std::size_t kWidestCell = 240;
      out << fmt::format("<{0}{1}>{2}</{0}>", tag, table.columns[column].is_text ? R"( class="text")" : "",
                         html_text(shortened(text, kWidestCell)));
    };
    out << R"(<div class="table"><table><tr>)";
    for (std::size_t column = 0; column < table.columns.size(); ++column)
      cell("th", column, table.columns[column].title);
    for (const auto& row : table.rows) {
      out << "</tr>\n<tr>";
      for (std::size_t column = 0; column < row.size(); ++column) cell("td", column, row[column]);
    }
    out << "</tr></table></div>" << (after_figure ? "</details>\n" : "\n");
  }

  void operator()(const Figure& figure) {
    after_figure = true;
    out << "<figure><figcaption>" << html_text(figure.caption)
        << R"(</figcaption><script type="application/json">)";
    JsonWriter json(out, JsonWriter::Layout::compact);
    json.object({}, [&] { figure.describe(json); });
    out << "</script></figure>\n";
  }
};

void write_navigation(std::ostream& out, const Page& page) {
  constexpr std::size_t kFitOnAScreen = 3;
  if (page.sections.size() <= kFitOnAScreen) return;
  out << "<nav>";
  for (std::size_t number = 0; number < page.sections.size(); ++number)
    out << fmt::format(R"(<a href="#s{}">{}</a>)", number, html_text(page.sections[number].title));
  out << "</nav>\n";
}

}  // namespace

void write_html(std::ostream& out, const Page& page) {
  const std::string title = html_text(page.title);
  out << R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>)"
      << title << "</title>\n<style>\n"
      << kPageStyle << "</style></head>\n<body><h1>" << title << "</h1>\n";
  write_navigation(out, page);
  for (std::size_t number = 0; number < page.sections.size(); ++number) {
    const Section& section = page.sections[number];
    out << fmt::format(R"(<section id="s{}">)", number) << "<h2>" << html_text(section.title) << "</h2>\n";
    if (!section.lead.empty()) out << R"(<p class="lead">)" << with_code(section.lead) << "</p>\n";
    HtmlWriter writer{out};
    for (const auto& block : section.blocks) std::visit(writer, block);
    out << "</section>\n";
  }
  out << "<div id=\"tip\" hidden></div>\n<script>\n" << kPageScript << "</script></body></html>\n";
}

}  // namespace ampscope::reports
