#include "reports/formats/page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "reports/formats/escaping.hpp"

namespace ampscope::reports {
namespace {

bool is_only_figures(const Section& section) {
  return section.lead.empty() && std::ranges::all_of(section.blocks, [](const auto& block) {
           return std::holds_alternative<Figure>(block);
         });
}

/// A number and its unit count as one word, so that no line ends between them.
std::size_t end_of_word(std::string_view text, std::size_t start) {
  static constexpr std::string_view kUnits[] = {"ns",  "us",  "ms",   "s",    "B",   "KiB",
                                                "MiB", "GiB", "kB/s", "MB/s", "GB/s"};
  const auto next_space = [text](std::size_t from) { return std::min(text.find(' ', from), text.size()); };
  const std::size_t end = next_space(start);
  if (end == start || end == text.size() || text[end - 1] < '0' || text[end - 1] > '9') return end;
  const std::string_view next = text.substr(end + 1, text.find_first_of(" ,.;:)", end + 1) - end - 1);
  return std::ranges::count(kUnits, next) > 0 ? next_space(end + 1) : end;
}

/// A cell cut to `width`. If another in its column would then look the same, the middle of what the two share
/// is cut instead, so that what differs stays.
std::string cut_where_alike(const std::vector<std::vector<std::string>>& lines, std::string_view cell,
                            std::size_t column, std::size_t width) {
  std::string plain = shortened(cell, width);
  if (plain == cell) return plain;
  std::size_t shared = 0;
  for (const std::vector<std::string>& line : lines) {
    if (column >= line.size() || line[column] == cell) continue;
    const auto difference = std::ranges::mismatch(cell, line[column]).in1;
    shared = std::max(shared, static_cast<std::size_t>(difference - cell.begin()));
  }
  const std::string head = shortened(cell, width / 3);
  const std::size_t word = cell.find_last_of(" _.:/<,", shared - 1);
  if (shared < plain.size() - 3 || word == std::string_view::npos || word < head.size()) return plain;
  return shortened(head + std::string(cell.substr(word + 1)), width);
}

class TextWriter {
 public:
  TextWriter(std::ostream& out, TextStyle style) : out_(out), style_(style) {}

  void operator()(const Paragraph& paragraph) { wrap("  ", 2, paragraph.text); }

  void operator()(const Bullet& bullet) {
    static constexpr std::string_view kColours[] = {"36", "33", "1;31"};
    const std::string_view label = bullet.severity ? name_of(*bullet.severity) : "-";
    const std::string painted =
        bullet.severity ? paint(kColours[static_cast<int>(*bullet.severity)], label) + ":" : "-";
    wrap("  " + painted + " ", 4, bullet.text, label.size() + 4);
    for (const std::string& detail : bullet.details) wrap("    ", 4, detail);
  }

  void operator()(const TextTable& table) {
    std::vector<std::vector<std::string>> lines{{}};
    std::ranges::transform(table.columns, std::back_inserter(lines[0]), &TextTable::Heading::title);
    for (const auto& row : table.rows)
      std::ranges::transform(row, std::back_inserter(lines.emplace_back()), terminal_text);
    std::vector<std::size_t> widths(table.columns.size());
    for (const auto& line : lines) {
      for (std::size_t column = 0; column < line.size(); ++column)
        widths[column] = std::max(widths[column], display_width(line[column]));
    }
    // If the table is too wide, shorten its widest column, which holds names, so that no number is cut.
    const std::size_t total = std::accumulate(widths.begin(), widths.end(), 2 * widths.size());
    const auto widest = std::ranges::max_element(widths);
    constexpr std::size_t kNarrowestName = 24;
    if (total > style_.width && *widest > kNarrowestName)
      *widest -= std::min(total - style_.width, *widest - kNarrowestName);

    for (const auto& line : lines) {
      std::string text;
      for (std::size_t column = 0; column < line.size(); ++column) {
        const std::string cell = cut_where_alike(lines, line[column], column, widths[column]);
        const std::string padding(widths[column] - display_width(cell), ' ');
        text += "  ";
        text += table.columns[column].is_text ? cell + padding : padding + cell;
      }
      text.erase(text.find_last_not_of(' ') + 1);
      out_ << (&line == lines.data() ? paint("2", text) : text) << '\n';
    }
  }

  void operator()(const Figure& figure) {
    if (!figure.as_text.empty() && figure.as_text.size() + 2 <= style_.width)
      out_ << "  " << figure.as_text << '\n';
  }

  void heading(const std::string& title, const std::string& lead) {
    const std::string text = terminal_text(title);
    wrap(paint("1", text) + (lead.empty() ? "" : ": "), 2, lead, display_width(text) + 2);
  }

 private:
  std::string paint(std::string_view code, std::string_view text) const {
    return style_.colour ? fmt::format("\x1b[{}m{}\x1b[0m", code, text) : std::string(text);
  }

  void wrap(const std::string& prefix, std::size_t indent, const std::string& raw,
            std::size_t prefix_width = 0) {
    const std::string text = terminal_text(raw);
    out_ << prefix;
    std::size_t used = std::max(prefix_width, indent);
    for (std::size_t at = 0; at < text.size();) {
      const std::size_t end = end_of_word(text, at);
      const std::string_view word = std::string_view(text).substr(at, end - at);
      if (at > 0 && used + 1 + display_width(word) > style_.width) {
        out_ << '\n' << std::string(indent, ' ');
        used = indent;
      } else if (at > 0) {
        out_ << ' ';
        ++used;
      }
      out_ << word;
      used += display_width(word);
      at = end + 1;
    }
    out_ << '\n';
  }

  std::ostream& out_;
  TextStyle style_;
};

struct MarkdownWriter {
  std::ostream& out;
  bool in_list = false;

  void operator()(const Figure& /*unused*/) {}

  void operator()(const Paragraph& paragraph) {
    in_list = false;
    out << '\n' << markdown_text(paragraph.text) << '\n';
  }

  void operator()(const Bullet& bullet) {
    if (!std::exchange(in_list, true)) out << '\n';
    out << "- " << (bullet.severity ? fmt::format("**{}:** ", name_of(*bullet.severity)) : "")
        << markdown_text(bullet.text) << '\n';
    for (const std::string& detail : bullet.details) out << "  - " << markdown_text(detail) << '\n';
  }

  void operator()(const TextTable& table) {
    in_list = false;
    out << "\n|";
    for (const TextTable::Heading& heading : table.columns)
      out << ' ' << markdown_text(heading.title) << " |";
    out << "\n|";
    for (const TextTable::Heading& heading : table.columns) out << (heading.is_text ? "---|" : "--:|");
    out << '\n';
    constexpr std::size_t kWidestCell = 160;
    for (const auto& row : table.rows) {
      out << '|';
      for (const std::string& cell : row) out << ' ' << markdown_text(shortened(cell, kWidestCell)) << " |";
      out << '\n';
    }
  }
};

}  // namespace

void write_text(std::ostream& out, const Page& page, TextStyle style) {
  TextWriter writer(out, style);
  writer.heading(page.title, "");
  for (const Section& section : page.sections) {
    if (is_only_figures(section)) continue;
    out << '\n';
    writer.heading(section.title, section.lead);
    for (const auto& block : section.blocks) std::visit(writer, block);
  }
}

void write_markdown(std::ostream& out, const Page& page) {
  out << "# " << markdown_text(page.title) << '\n';
  for (const Section& section : page.sections) {
    if (is_only_figures(section)) continue;
    out << "\n## " << markdown_text(section.title) << '\n';
    MarkdownWriter writer{out};
    if (!section.lead.empty()) writer(Paragraph{section.lead});
    for (const auto& block : section.blocks) std::visit(writer, block);
  }
}

}  // namespace ampscope::reports
