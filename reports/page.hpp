// Results as a person reads them: what the text and Markdown formats share.
#pragma once

#include <ostream>
#include <string>
#include <variant>
#include <vector>

#include "analyzers/finding.hpp"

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
};

struct Section {
  std::string title;
  std::string lead;  ///< Its result, in a line.
  std::vector<std::variant<Paragraph, Bullet, TextTable>> blocks;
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

/// Shows a value that may be unknown.
template <typename Quantity, typename Show>
std::string shown(const std::optional<Quantity>& value, Show show) {
  return value ? show(*value) : "-";
}

template <typename Integer>
std::string shown(const std::optional<Integer>& value) {
  return value ? std::to_string(*value) : "-";
}

}  // namespace ampscope::reports
