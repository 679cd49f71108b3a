#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace ampscope::import {

/// A file's text, read once from its start: gunzipped, and without its byte-order mark.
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

 private:
  class File;
  std::string path_;
  std::unique_ptr<File> file_;
  bool at_start_ = true;
  int utf16_low_byte_ = -1;  ///< Which byte of a UTF-16 unit is the low one, if the text is UTF-16.
};

/// Calls `take` with each line, without its end, its terminal colour codes and its NULs, until it returns
/// false. A carriage return ends a line too, as progress bars use it. Lines are cut at 1 MiB.
/// Returns whether the text stops in the middle of a line.
bool for_each_line(ByteStream& stream, const std::function<bool(std::string_view)>& take);

}  // namespace ampscope::import
