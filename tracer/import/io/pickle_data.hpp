// Python's pickles, as far as they are plain data. Nothing in one is ever run.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ampscope::import {

bool is_pickle(std::string_view head);

/// The values of a pickle. One that is named many times is held once, and may even hold itself.
class Pickle {
 public:
  struct Node {
    enum class Kind { scalar, text, list, dictionary };
    Kind kind = Kind::scalar;
    std::string text;                    ///< A scalar's is as JSON writes it.
    std::vector<std::uint32_t> members;  ///< A dictionary's keys and values alternate.

    /// Of a list or a tuple, and otherwise none.
    std::span<const std::uint32_t> items() const {
      return kind == Kind::list ? std::span(members) : std::span<const std::uint32_t>();
    }
  };

  /// Throws InputError, naming `path`, for an opcode that names code, for damage, and past 20 million values.
  /// A file that is small on disk may hold fewer.
  Pickle(std::string_view bytes, const std::string& path, std::size_t file_size);

  const Node& root() const { return nodes_.back(); }
  const Node& operator[](std::uint32_t index) const { return nodes_[index]; }
  /// An empty scalar if there is none.
  const Node& member(const Node& dictionary, std::string_view key) const;

 private:
  std::vector<Node> nodes_;
};

/// Tuples become arrays, and keys strings. It also throws past 32 levels of nesting, and past 1 GiB of JSON.
std::string pickle_as_json(std::string_view pickle, const std::string& path, std::size_t file_size);

}  // namespace ampscope::import
