#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ampscope::trainer {

/// Refuses a file that is unreadable, larger than 4 GiB, or too short for one sample.
void check_text_file(const std::string& path, int context);

/// The text that the language models learn.
class Corpus {
 public:
  /// An empty `path` gives a synthetic text: words of a small seeded vocabulary, in random order.
  Corpus(const std::string& path, int context, std::uint64_t seed);

  /// A sample's bytes and the one after them. It depends on the seed and these arguments alone.
  std::string_view window(std::int64_t step, std::int64_t sample) const;

 private:
  std::string text_;
  std::size_t length_;
  std::uint64_t seed_;
};

}  // namespace ampscope::trainer
