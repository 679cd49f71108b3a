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
  std::string path;  ///< Where its bytes are: a temporary file, if it came from an archive or a pipe.
  /// What each of its processes starts from: the source's name, the format's, and what that can show. The
  /// name is the one that the user knows, such as "run.tar.gz/logs/rank3.log".
  Process process;
};

struct Format {
  const char* name = "";
  Capabilities shows;
  bool (*matches_file)(const Probe& file) =
      nullptr;  ///< Null for the two kinds of text, which their lines tell.
  std::vector<Source> (*open_input)(const Input& input) = nullptr;

  Input input(const std::string& path, const std::string& source) const {
    return {path, {.source = source, .format = name, .shows = shows}};
  }
  std::vector<Source> open(const std::string& path) const { return open_input(input(path, path)); }
};

/// The formats that this module reads. A new reader needs only a row here.
std::span<const Format> outside_formats();

/// Throws std::out_of_range for a name that outside_formats() lacks.
const Format& format_named(std::string_view name);

/// Whether it is a report that only nsys itself can open.
bool is_nsys_report(const Probe& file);

/// From a name such as "rank-3.json" or "worker3_step5.json", or else from the folder's.
std::optional<int> rank_in_path(const std::string& path);

struct Recognition {
  /// One at most, but for text: a job's output may hold a benchmark and then the training.
  std::vector<const Format*> formats;
  bool is_packed = false;   ///< It is an archive or a compressed file, for unpack().
  std::string why_foreign;  ///< The cause and the way out, if it is none of those.
  bool is_plain_text =
      false;  ///< It is empty, or text that shows nothing. It may still be a part of a job's output.
  std::size_t head_digest = 0;
};

/// Throws InputError if the file cannot be read.
Recognition recognise(const std::string& path, std::span<const Format> formats);

}  // namespace ampscope::import
