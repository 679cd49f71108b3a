#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace ampscope::import {

/// A file's text, read once from its start: gunzipped, in UTF-8, and without its byte-order mark.
class ByteStream {
 public:
  using Progress = std::function<void(std::uint64_t)>;

  /// Throws InputError if the file cannot be opened.
  explicit ByteStream(std::string path, Progress progress = {});
  ~ByteStream();

  /// Appends about `wanted` bytes. False at the end.
  bool append_to(std::string& buffer, std::size_t wanted);

  const std::string& path() const { return path_; }
  bool is_compressed() const;
  /// Whether the compressed data stopped early. Known at the end. Data that fails its checksum throws.
  bool was_cut_off() const;
  /// For a reader that finds its format's end missing.
  void mark_cut_off();

 private:
  class File;
  class Utf16Decoder;
  std::string path_;
  std::unique_ptr<File> file_;
  bool at_start_ = true;
  std::unique_ptr<Utf16Decoder> utf16_;  ///< Set if the text is UTF-16.
};

struct LinesRead {
  bool stops_midway = false;  ///< In the middle of a line.
  std::int64_t shortened = 0;
};

/// Calls `take` with each line that is not empty, without its end, its terminal colour codes and its NULs,
/// until it returns false. A carriage return ends a line too, as progress bars use it. A line over 1 MiB
/// loses its middle.
LinesRead for_each_line(ByteStream& stream, const std::function<bool(std::string_view)>& take);

}  // namespace ampscope::import
