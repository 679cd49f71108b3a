// Results as a person reads them: what the text, Markdown and HTML formats share.
#pragma once

#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <variant>
#include <vector>

#include "analyzers/diagnosis/catalogue.hpp"
#include "analyzers/model/ids.hpp"

namespace ampscope::reports {

struct Paragraph {
  std::string text;
};

struct Bullet {
  std::string text;
  std::vector<std::string> details;
  std::optional<Severity> severity;
};

/// A heading that begins with "<" marks a column of text; the others are aligned right.
struct TextTable {
  std::vector<std::string> headings;
  std::vector<std::vector<std::string>> rows;
  std::string caption;  ///< For where the table is folded away.
};

inline bool is_text_column(const std::string& heading) { return heading.starts_with('<'); }
inline std::string title_of(const std::string& heading) {
  return heading.substr(is_text_column(heading) ? 1 : 0);
}

class JsonWriter;

/// Only HTML shows these.
struct Figure {
  std::string caption;
  std::function<void(JsonWriter&)> describe;
};

struct Section {
  std::string title;
  std::string lead;  ///< Its result, in a line.
  std::vector<std::variant<Paragraph, Bullet, TextTable, Figure>> blocks;
};

/// Holds raw text. Each writer escapes it.
struct Page {
  std::string title;
  std::vector<Section> sections;
};

struct TextStyle {
  std::size_t width = 100;
  bool colour = false;
};

void write_text(std::ostream& out, const Page& page, TextStyle style);
void write_markdown(std::ostream& out, const Page& page);
/// One file that needs nothing else.
void write_html(std::ostream& out, const Page& page);

/// Shows a value that may be unknown.
template <typename Quantity, typename Show>
std::string shown(const std::optional<Quantity>& value, Show show) {
  return value ? show(*value) : "-";
}

inline std::string shown(std::optional<RankNumber> rank) { return rank ? std::to_string(rank->value) : "-"; }

template <typename Integer>
std::string shown(const std::optional<Integer>& value) {
  return value ? std::to_string(*value) : "-";
}

}  // namespace ampscope::reports
