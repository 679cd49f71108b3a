#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <span>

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

/// "Run time" has the anchor "run-time", so that a link into one report also works in the next.
std::string anchor_of(const Section& section) {
  std::string anchor;
  for (const unsigned char c : section.title)
    anchor += std::isalnum(c) != 0 ? static_cast<char>(std::tolower(c)) : '-';
  return anchor;
}

std::string link_to(const Section& section) {
  return fmt::format(R"(<a href="#{}">{}</a>)", anchor_of(section), html_text(section.title));
}

struct HtmlWriter {
  std::ostream& out;
  const Page& page;
  bool after_figure = false;

  void operator()(const Paragraph& paragraph) const {
    if (paragraph.text.starts_with("> ")) {
      out << "<blockquote>" << html_text(paragraph.text.substr(2)) << "</blockquote>\n";
    } else {
      out << "<p>" << with_code(paragraph.text) << "</p>\n";
    }
  }

  void operator()(const Bullet& bullet) const {
    if (!bullet.severity) {
      out << R"(<div class="item">)" << with_code(bullet.text);
      write_details(bullet);
      out << "</div>\n";
      return;
    }
    out << fmt::format(R"(<details open class="item finding {0}"><summary><b>{0}</b> )",
                       name_of(*bullet.severity))
        << with_code(bullet.text) << R"(<span class="pointers">)";
    if (!bullet.cost.empty()) out << R"(<span class="cost">)" << html_text(bullet.cost) << "</span>";
    if (!bullet.source.empty()) out << R"(<code class="source">)" << html_text(bullet.source) << "</code>";
    write_links(bullet.evidence_in);
    out << "</span></summary>";
    write_details(bullet);
    out << "</details>\n";
  }

  void write_details(const Bullet& bullet) const {
    for (const std::string& detail : bullet.details)
      out << R"(<div class="detail">)" << with_code(detail) << "</div>";
  }

  void write_links(const std::vector<const Topic*>& topics) const {
    constexpr std::size_t kMostLinks = 3;
    std::vector<std::string> links;
    for (const Topic* topic : topics) {
      const auto section = std::ranges::find(page.sections, topic, &Section::topic);
      if (section == page.sections.end() || links.size() == kMostLinks) continue;
      if (std::ranges::count(links, link_to(*section)) == 0) links.push_back(link_to(*section));
    }
    if (!links.empty()) out << fmt::format("<span>Evidence: {}</span>", fmt::join(links, ", "));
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
  for (const Section& section : page.sections) out << link_to(section);
  out << "</nav>\n";
}

void write_header(std::ostream& out, const Page& page) {
  const Overview& overview = page.overview;
  out << "<header><h1>" << html_text(page.title) << "</h1>\n";
  if (!overview.command.empty())
    out << R"(<div class="command" tabindex="0">)" << html_text(overview.command) << "</div>\n";
  if (!overview.facts.empty()) {
    out << "<dl>";
    for (const Fact& fact : overview.facts) {
      out << fmt::format(R"(<div><dt>{}</dt><dd class="{}">{}</dd></div>)", html_text(fact.name),
                         fact.severity ? name_of(*fact.severity) : "", html_text(fact.text));
    }
    out << "</dl>";
  }
  out << "</header>\n";
}

void write_section(std::ostream& out, const Page& page, const Section& section) {
  out << fmt::format(R"(<section id="{}"><h2>{}</h2>)", anchor_of(section), html_text(section.title)) << '\n';
  if (!section.lead.empty()) out << R"(<p class="lead">)" << with_code(section.lead) << "</p>\n";
  HtmlWriter writer{out, page};
  for (const auto& block : section.blocks) std::visit(writer, block);
  out << "</section>\n";
}

void write_sections(std::ostream& out, const Page& page) {
  std::span<const Section> sections = page.sections;
  if (!page.overview.figures.empty() && !sections.empty()) {
    out << R"(<div class="overview">)";
    write_section(out, page, sections.front());
    out << "<aside>";
    std::ranges::for_each(page.overview.figures, HtmlWriter{out, page});
    out << "</aside></div>\n";
    sections = sections.subspan(1);
  }
  for (const Section& section : sections) write_section(out, page, section);
}

}  // namespace

void write_html(std::ostream& out, const Page& page) {
  out << R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<title>)"
      << html_text(page.title) << "</title>\n<style>\n"
      << kPageStyle << "</style></head>\n<body>";
  write_navigation(out, page);
  out << "<main>";
  write_header(out, page);
  write_sections(out, page);
  out << "</main><div id=\"tip\" hidden></div>\n<script>\n" << kPageScript << "</script></body></html>\n";
}

}  // namespace ampscope::reports
