// Results as a person reads them: what the text, Markdown and HTML formats share.
#pragma once

#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <variant>
#include <vector>

#include "analyzers/diagnosis/catalogue.hpp"

namespace ampscope::reports {

struct Topic;

struct Paragraph {
  std::string text;
};

struct Bullet {
  std::string text;
  std::vector<std::string> details;
  std::optional<Severity> severity;
  // Only HTML shows the rest, which stays in view while the details are folded away.
  std::string cost;
  std::string source;                     ///< The place in the job's code.
  std::vector<const Topic*> evidence_in;  ///< It links to those that the page has.
};

struct TextTable {
  struct Heading {
    std::string title;
    bool is_text = false;  ///< Other columns are aligned right.
  };
  std::vector<Heading> columns;
  std::vector<std::vector<std::string>> rows;
  std::string caption;  ///< For where the table is folded away.
};

class JsonWriter;

/// Only HTML draws these.
struct Figure {
  std::string caption;
  std::function<void(JsonWriter&)> describe;
  std::string as_text;  ///< A line for a terminal, if it has one.
};

struct Section {
  std::string title;
  std::string lead;  ///< Its result, in a line.
  std::vector<std::variant<Paragraph, Bullet, TextTable, Figure>> blocks;
  const Topic* topic = nullptr;  ///< The topic of a report that added it.
};

struct Fact {
  std::string name;
  std::string text;
  std::optional<Severity> severity;
};

/// What HTML puts around the first section, so that its first screen says how the run went.
struct Overview {
  std::string command;
  std::vector<Fact> facts;
  std::vector<Figure> figures;
};

/// Holds raw text. Each writer escapes it.
struct Page {
  std::string title;
  std::vector<Section> sections;
  Overview overview;
};

struct TextStyle {
  std::size_t width = 100;
  bool colour = false;
};

void write_text(std::ostream& out, const Page& page, TextStyle style);
void write_markdown(std::ostream& out, const Page& page);
/// One file that needs nothing else.
void write_html(std::ostream& out, const Page& page);

}  // namespace ampscope::reports
