#include "reports/wording/stacks.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <map>

namespace ampscope::reports {

std::string frame_text(const Frame& frame) {
  return fmt::format("{} ({}:{})", frame.function, frame.file_name(), frame.line);
}

std::string place_text(const std::vector<Frame>& stack) {
  return stack.empty() ? "" : frame_text(place_in(stack));
}

std::string stack_text(const std::vector<Frame>& stack, std::size_t most_frames) {
  const bool has_own = std::ranges::any_of(stack, &Frame::is_own);
  std::vector<std::string> frames;
  for (const Frame& frame : stack) {
    if ((frame.is_own || !has_own) && frames.size() < most_frames) frames.push_back(frame_text(frame));
  }
  std::string text = fmt::to_string(fmt::join(frames, ", called from "));
  if (has_own && !stack.front().is_own) text += "; innermost frame: " + frame_text(stack.front());
  return text;
}

std::string signal_name(int signal) {
  static const std::map<int, const char*> kSignals{
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},
      {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},   {SIGKILL, "SIGKILL"},
      {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"}, {SIGUSR2, "SIGUSR2"}, {SIGPIPE, "SIGPIPE"},
      {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"}};
  const auto known = kSignals.find(signal);
  return known != kSignals.end() ? known->second : fmt::format("signal {}", signal);
}

std::string ending_text(const RankStanding& standing) {
  constexpr std::size_t kLongest = 240;
  const Ending& ending = standing.ending;
  if (!ending.exception.empty()) {
    std::string_view line = std::string_view(ending.exception).substr(0, ending.exception.find('\n'));
    while (line.ends_with('.')) line.remove_suffix(1);
    const std::size_t end = line.size() > kLongest ? line.rfind(' ', kLongest) : line.size();
    // A fatal message from C++ or from argparse is no exception.
    const bool is_exception =
        !line.empty() && line.find(' ') >= line.find(':') && line.front() >= 'A' && line.front() <= 'Z';
    return fmt::format("{} {}{}", is_exception || standing.still_for ? "raised" : "failed with",
                       line.substr(0, end), end < line.size() ? " ..." : "");
  }
  if (ending.signal)
    return fmt::format("{} {}", ending.signal == SIGABRT ? "aborted with" : "was killed by",
                       signal_name(*ending.signal));
  if (ending.exit_code) return fmt::format("exited with code {}", *ending.exit_code);
  return standing.state == ProcessState::abandoned ? "died without leaving an error" : "ended";
}

std::string_view state_name(ProcessState state, const Ending& ending) {
  return state == ProcessState::finished && ending.is_failure(state) ? "failed" : name_of(state);
}

std::string step_text(const RankStanding& standing) {
  if (!standing.step) return "before its first step";
  return standing.is_inside_step ? fmt::format("in step {}", *standing.step)
                                 : fmt::format("before step {}", *standing.step);
}

}  // namespace ampscope::reports
