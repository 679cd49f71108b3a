#include "analyzers/model/frames.hpp"

#include "tracer/records/stacks.hpp"

namespace ampscope {

std::vector<Frame> frames_of(std::string_view text) {
  constexpr std::size_t kMostFrames = 200;
  std::vector<Frame> frames;
  while (!text.empty() && frames.size() < kMostFrames) {
    std::string_view line = take_until(text, '\n');
    const std::string_view file = take_until(line, '\t');
    const int number = parse_number<int>(take_until(line, '\t')).value_or(0);
    // The hook's wrappers are no part of the job.
    if (!contains(file, "/ampscope/_"))
      frames.push_back({std::string(file), number, std::string(line), owner_of(file) == CodeOwner::user});
  }
  return frames;
}

const Frame& place_in(const std::vector<Frame>& stack) {
  const auto own = std::ranges::find_if(stack, &Frame::is_own);
  return own != stack.end() ? *own : stack.front();
}

}  // namespace ampscope
