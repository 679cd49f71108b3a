#include "tracer/import/logs/tracebacks.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "tracer/records/text.hpp"

namespace ampscope::import {

std::string shortened(std::string_view message) {
  constexpr std::size_t kLongest = 2000;
  if (message.size() > kLongest)
    message = message.substr(0, std::min(message.rfind(' ', kLongest), kLongest));
  return std::string(message.substr(0, message.find_last_not_of(" \t") + 1));
}

bool TracebackReader::take_frame(const LogLine& line, Printing& printing) {
  constexpr std::size_t kMostFrames = 24;
  constexpr std::size_t kLongest = 300;
  // These run as the interpreter or a worker shuts down, or on a thread, and their errors end nothing.
  static const RE2 kAside(
      R"(\t(?:_run_finalizers|__del__|_feed|_serve|_exitfunc)$|threading\.py\t\d+\t_bootstrap)");
  std::string_view rest = without_indent(line.text);
  if (!rest.starts_with("File \"")) return false;
  take_until(rest, '"');
  const std::string_view file = take_until(rest, '"');
  if (!rest.starts_with(", line ")) return false;
  rest.remove_prefix(std::string_view(", line ").size());
  const std::string_view number = take_until(rest, ',');
  // faulthandler's stacks have no comma there, and no exception after them.
  if (contains(number, " in ")) return true;
  std::string frame = fmt::format("{}\t{}\t{}", file.substr(0, kLongest), number.substr(0, 9),
                                  rest.substr(std::min<std::size_t>(rest.size(), 4), kLongest));
  if (printing.frames.empty() && find(frame, kAside)) printing.is_harmless = true;
  printing.frames.push_front(std::move(frame));
  if (printing.frames.size() > kMostFrames) printing.frames.pop_back();
  printing.last_frame = printing.last_indented = line.own_number;
  return true;
}

std::optional<Raised> TracebackReader::take_exception(const LogLine& line, Printing& printing) {
  constexpr std::int64_t kLongestFrame = 50;
  constexpr std::size_t kLongestChain = 8000;
  // A source line is indented by four or more, and an exception in torchrun's summary by two.
  static const RE2 kUsual(
      R"(^ {0,3}(?:\w+\.)*((?:_?[A-Z]\w*)?(?:Error|Exception|Interrupt|StopIteration)(?:\(\w+\))?(?::.*)?)$)");
  static const RE2 kAny(R"(^ ?(?:\w+\.)*(_?[A-Z][a-z]\w*[a-z](?:: .*)?|timeout: .*|error: .*)$)");
  const bool is_from_the_hook =
      contains(line.whole.substr(0, line.whole.size() - line.text.size()), "[rank") &&
      line.text.starts_with(' ');
  const bool has_frames = !printing.frames.empty() && line.own_number - printing.last_frame < kLongestFrame;
  const bool is_next = has_frames && printing.headers > 0 && line.own_number == printing.last_indented + 1;
  std::string text;
  if (!((has_frames || printing.headers > 0 || is_from_the_hook) && find(line.text, kUsual, &text)) &&
      !(is_next && find(line.text, kAny, &text) &&
        (contains(line.text, ".") || text.find_first_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ", 1) < text.find(':'))))
    return std::nullopt;

  // An exception's own message may quote others, which end nothing by themselves.
  const bool is_uncaught = is_from_the_hook && (has_frames || printing.headers > 0);
  printing.headers = std::max(0, printing.headers - 1);
  Raised raised{{.order = line.number,
                 .kind = is_uncaught ? EventKind::crash : EventKind::exception,
                 .text = shortened(text),
                 .frames = fmt::to_string(fmt::join(std::exchange(printing.frames, {}), "\n"))}};
  if (std::exchange(printing.is_chained, false) && !printing.chain.empty()) {
    raised.event.chain = printing.chain;
    raised.handled = printing.last_raised;
  }
  printing.chain = raised.event.chain.size() > kLongestChain ? raised.event.chain
                   : raised.event.chain.empty()              ? raised.event.text
                                                             : raised.event.chain + '\n' + raised.event.text;
  printing.last_raised = line.number;
  return printing.is_harmless ? std::nullopt : std::optional(std::move(raised));
}

std::optional<Raised> TracebackReader::take(const LogLine& line) {
  // Other ranks' lines may come between two of one traceback.
  constexpr std::int64_t kLongestGap = 500;
  constexpr std::size_t kMostSpeakers = 1 << 14;
  static const RE2 kExcuse("Exception (?:ignored|in thread)|--- Logging error|Error in atexit");
  static const RE2 kChain("During handling of the above|was the direct cause of the following");
  if (!is_open_at(line.number) || printing_.size() > kMostSpeakers) printing_.clear();
  Printing& printing = printing_[line.speaker];
  if (take_frame(line, printing)) {
    open_until_ = line.number + kLongestGap;
  } else if (contains(line.text, "Traceback (most recent call last)")) {
    ++printing.headers;
    printing.frames.clear();
    if (!printing.is_chained)
      printing.is_harmless = printing.excused_at && line.own_number - *printing.excused_at <= 1;
    open_until_ = line.number + kLongestGap;
  } else if (line.text.starts_with("    ")) {
    if (line.own_number == printing.last_indented + 1) printing.last_indented = line.own_number;
  } else if (find(line.text, kChain)) {
    printing.is_chained = true;
  } else if (find(line.text, kExcuse)) {
    printing.excused_at = line.own_number;
    open_until_ = line.number + kLongestGap;
  } else {
    return take_exception(line, printing);
  }
  return std::nullopt;
}

}  // namespace ampscope::import
