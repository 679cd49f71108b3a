// The table of formats, and telling a file's by its content.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tracer/records/sink.hpp"

namespace ampscope::import {

/// What is known of a file while its format is sought.
struct Probe {
  std::string path;
  std::string head;  ///< The first 64 KiB, gunzipped.
};

/// A file whose format is known.
struct Input {
  std::string path;
  /// What each of its processes starts from: the source's name, the format's, and what that can show.
  Process process;
};

struct Format {
  const char* name = "";
  Capabilities shows;
  /// A format has one of these two. Text is told by the first line that some format claims.
  bool (*matches_file)(const Probe& file) = nullptr;
  bool (*claims_line)(std::string_view line) = nullptr;
  std::vector<Source> (*open_input)(const Input& input) = nullptr;

  std::vector<Source> open(const std::string& path) const {
    return open_input({path, {.source = path, .format = name, .shows = shows}});
  }
};

/// The formats that this module reads. A new reader needs only a row here.
std::span<const Format> outside_formats();

/// Throws std::out_of_range for a name that outside_formats() lacks.
const Format& format_named(std::string_view name);

/// Whether it is a report that only nsys itself can open.
bool is_nsys_report(const Probe& file);

struct Recognition {
  const Format* format = nullptr;  ///< The first that fits, or none.
  std::string why_foreign;         ///< The cause and the way out.
};

/// Throws InputError if the file cannot be read.
Recognition recognise(const std::string& path, std::span<const Format> formats);

}  // namespace ampscope::import
