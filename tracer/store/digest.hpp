// What a database keeps so that damage is noticed: SQLite has no checksums of its own.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ampscope::store {

/// A row for each process and each table in which it has rows, but for the merged ones.
inline constexpr std::string_view kDigestTable = "digests";

/// A CRC-64 of the values of one process in one table, row by row. A NULL adds nothing, so a file's digests
/// still hold for a later release that knows more columns.
class Digest {
 public:
  /// Stands for a text, whether the row holds that itself or refers to it.
  static std::int64_t of_text(std::string_view text);

  void add(int column, std::int64_t value);
  void add(int column, double value);
  void add(int column, std::string_view text) { add(column, of_text(text)); }
  void end_row();

  std::int64_t rows() const { return rows_; }
  std::int64_t value() const;

 private:
  std::int64_t rows_ = 0;
  std::uint64_t crc_ = 0;
  /// What `crc_` does not cover yet. It is much faster over many rows at once.
  std::string waiting_;
};

}  // namespace ampscope::store
