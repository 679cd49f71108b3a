// A list of records in a tenth of their size, for the kinds that a long run has by the million.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

namespace ampscope {

/// Specialise with `static void columns(auto& row, auto& column)`, which calls `column(member)` on every
/// member of the row, and with `kColumns`, their number. `column(member, base)` keeps a member as its
/// distance from an earlier one, which takes fewer bits where the two are close.
template <typename Row>
struct Packing;

/// Walks anything that has `operator[]` and gives its rows by value.
template <typename List, typename Row>
class IndexIterator {
 public:
  using value_type = Row;
  using difference_type = std::ptrdiff_t;

  IndexIterator() = default;
  IndexIterator(const List& list, std::size_t index) : list_(&list), index_(index) {}

  Row operator*() const { return (*list_)[index_]; }
  IndexIterator& operator++() {
    ++index_;
    return *this;
  }
  IndexIterator operator++(int) { return {*list_, index_++}; }
  bool operator==(const IndexIterator&) const = default;

 private:
  const List* list_ = nullptr;
  std::size_t index_ = 0;
};

/// Rows are appended, and read back exactly, by value and in any order. Neighbouring rows are alike, so each
/// block of them keeps a column as offsets from its least value, in no more bits than the largest needs.
template <typename Row>
class PackedList {
 public:
  std::size_t size() const { return blocks_.size() * kBlockRows + tail_.size(); }
  bool empty() const { return size() == 0; }
  Row back() const { return (*this)[size() - 1]; }
  IndexIterator<PackedList, Row> begin() const { return {*this, 0}; }
  IndexIterator<PackedList, Row> end() const { return {*this, size()}; }

  Row operator[](std::size_t index) const {
    const std::size_t block = index / kBlockRows;
    return block < blocks_.size() ? blocks_[block]->row(index % kBlockRows) : tail_[index % kBlockRows];
  }

  void push_back(const Row& row) {
    tail_.push_back(row);
    if (tail_.size() < kBlockRows) return;
    blocks_.push_back(std::make_unique<Block>(tail_));
    tail_.clear();
  }

  /// The row, for a reader that goes through the list once: the memory of the rows up to it may be freed.
  Row take(std::size_t index) {
    Row row = (*this)[index];
    // Freed one at a time, a block's small parts would be reused at once, and would keep its large part from
    // joining its neighbours. Those holes are too small for the blocks of a list with wider rows.
    constexpr std::size_t kFreedTogether = 64;
    if ((index + 1) % (kFreedTogether * kBlockRows) == 0) {
      for (std::size_t back = 0; back < kFreedTogether; ++back) blocks_[index / kBlockRows - back].reset();
    }
    return row;
  }

  /// The index of the first row that is not `before`, in a list where all that are come first.
  template <typename Before>
  std::size_t partition_point(Before before) const {
    std::size_t low = 0;
    for (std::size_t high = size(); low < high;) {
      const std::size_t middle = low + (high - low) / 2;
      before((*this)[middle]) ? low = middle + 1 : high = middle;
    }
    return low;
  }

 private:
  static constexpr std::size_t kBlockRows = 256;
  static constexpr std::size_t kColumns = Packing<Row>::kColumns;
  static constexpr std::int64_t kAbsent = std::numeric_limits<std::int64_t>::min();
  using Cells = std::array<std::int64_t, kColumns>;

  struct CellWriter {
    std::int64_t* next;

    template <typename Member>
    void operator()(const Member& member) {
      *next++ = static_cast<std::int64_t>(member);
    }
    template <typename Member>
    void operator()(const std::optional<Member>& member) {
      *next++ = member ? static_cast<std::int64_t>(*member) : kAbsent;
    }
    /// The bits are inverted, since those of -0.0 would read as absent.
    void operator()(const std::optional<double>& member) {
      *next++ = member ? ~std::bit_cast<std::int64_t>(*member) : kAbsent;
    }
    void operator()(std::int64_t member, std::int64_t base) { *next++ = member - base; }
  };

  struct CellReader {
    const std::int64_t* next;

    template <typename Member>
    void operator()(Member& member) {
      member = static_cast<Member>(*next++);
    }
    template <typename Member>
    void operator()(std::optional<Member>& member) {
      const std::int64_t cell = *next++;
      member = cell == kAbsent ? std::nullopt : std::optional(static_cast<Member>(cell));
    }
    void operator()(std::optional<double>& member) {
      const std::int64_t cell = *next++;
      member = cell == kAbsent ? std::nullopt : std::optional(std::bit_cast<double>(~cell));
    }
    void operator()(std::int64_t& member, std::int64_t base) { member = base + *next++; }
  };

  class Block {
   public:
    explicit Block(const std::vector<Row>& rows) {
      std::vector<Cells> table(rows.size());
      for (std::size_t row = 0; row < rows.size(); ++row) {
        CellWriter writer{table[row].data()};
        Packing<Row>::columns(rows[row], writer);
      }
      for (std::size_t column = 0; column < kColumns; ++column) lay_out(table, column);
      // One word more lets a cell be read from two words without a check.
      words_.resize(rows.size() * row_bits_ / 64 + 2);
      std::size_t position = 0;
      for (const Cells& cells : table) {
        for (const Varying& each : varying_) {
          const std::int64_t cell = cells[each.column];
          write(position, cell == kAbsent ? 0 : distance(least_[each.column], cell));
          position += each.bits;
        }
      }
    }

    Row row(std::size_t index) const {
      Cells cells = least_;
      std::size_t position = index * row_bits_;
      for (const Varying& each : varying_) {
        const std::uint64_t offset = read(position, each.bits);
        std::int64_t& cell = cells[each.column];
        cell = each.zero_is_absent && offset == 0
                   ? kAbsent
                   : static_cast<std::int64_t>(static_cast<std::uint64_t>(cell) + offset);
        position += each.bits;
      }
      Row result;
      CellReader reader{cells.data()};
      Packing<Row>::columns(result, reader);
      return result;
    }

   private:
    /// A column whose rows differ. The others take no bits.
    struct Varying {
      std::uint8_t column = 0;
      std::uint8_t bits = 0;
      bool zero_is_absent = false;
    };

    static std::uint64_t distance(std::int64_t from, std::int64_t to) {
      return static_cast<std::uint64_t>(to) - static_cast<std::uint64_t>(from);
    }

    void lay_out(const std::vector<Cells>& table, std::size_t column) {
      std::int64_t least = std::numeric_limits<std::int64_t>::max();
      std::int64_t most = kAbsent;
      bool some_absent = false;
      for (const Cells& cells : table) {
        some_absent = some_absent || cells[column] == kAbsent;
        if (cells[column] != kAbsent) least = std::min(least, cells[column]);
        most = std::max(most, cells[column]);
      }
      least_[column] = most == kAbsent ? kAbsent : some_absent ? least - 1 : least;
      const auto bits = static_cast<std::uint8_t>(std::bit_width(distance(least_[column], most)));
      if (bits > 0) varying_.push_back({static_cast<std::uint8_t>(column), bits, some_absent});
      row_bits_ += bits;
    }

    void write(std::size_t position, std::uint64_t value) {
      words_[position / 64] |= value << position % 64;
      words_[position / 64 + 1] |= value >> 1 >> (63 - position % 64);
    }

    std::uint64_t read(std::size_t position, unsigned bits) const {
      const std::uint64_t low = words_[position / 64] >> position % 64;
      const std::uint64_t high = words_[position / 64 + 1] << 1 << (63 - position % 64);
      return (low | high) & (~std::uint64_t{0} >> (64 - bits));
    }

    Cells least_{};
    std::size_t row_bits_ = 0;
    std::vector<Varying> varying_;
    std::vector<std::uint64_t> words_;
  };

  std::vector<std::unique_ptr<Block>> blocks_;
  std::vector<Row> tail_;  ///< The rows that do not fill a block yet.
};

}  // namespace ampscope
