// The frames of a Python stack.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ampscope {

struct Frame {
  std::string file;
  int line = 0;
  std::string function;
  bool is_own = false;  ///< It is in no installed package, nor in Python's library.

  std::string_view file_name() const { return std::string_view(file).substr(file.rfind('/') + 1); }
  auto operator<=>(const Frame&) const = default;
};

/// Of the text of a Stack.
std::vector<Frame> frames_of(std::string_view text);

/// The innermost of the user's own frames, or else the innermost. The stack is not empty.
const Frame& place_in(const std::vector<Frame>& stack);

}  // namespace ampscope
