#include "tracer/import/logs/log_lines.hpp"

#include <re2/set.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

enum class Tells {
  nothing,
  rank,
  place,
  end,  ///< It only looks like a prefix, and begins the program's own text.
};

/// The pattern's one group, if it tells anything, holds the rank or the place.
struct Prefix {
  Prefix(Tells what, const std::string& text) : tells(what), pattern(R"(\s*(?:)" + text + ")") {}

  Tells tells;
  RE2 pattern;
};

/// The first that fits is taken.
std::span<const Prefix> prefixes() {
  static const std::string kClock = R"(\d\d:\d\d:\d\d(?:[.,]\d+)?)";
  static const std::string kIsoTime =
      R"(\d{4}[-/]\d\d[-/]\d\d[T _])" + kClock + R"((?:Z| ?[-+]\d\d:?\d\d| UTC)?)";
  static const std::string kSyslogTime =
      R"((?:[A-Z][a-z]{2} )?[A-Z][a-z]{2} +\d\d? )" + kClock + R"((?: [A-Z]{3,4} \d{4})?)";
  static const Prefix kPrefixes[] = {
      // syslog and journalctl: "Jan  5 10:00:01 node1 python[4021]: "
      {Tells::place, "(?:" + kIsoTime + "|" + kSyslogTime +
                         R"() ((?:[a-z][\w.-]*|[A-Z][\w.-]*\d) [a-z][\w./@-]*(?:\[\d+\])?):(?: |$))"},
      // ctime's form, as from mpirun --timestamp-output
      {Tells::nothing, R"([A-Z][a-z]{2} [A-Z][a-z]{2} +\d\d? )" + kClock + R"( \d{4}(?:<std\w+>)?:?)"},
      // kubectl and docker with --timestamps, containerd's files, ts, CI systems
      {Tells::nothing, "(?:" + kIsoTime + "|" + kSyslogTime + "|" + kClock +
                           R"(|\d{10}\.\d+):?(?: std(?:out|err) [FP]\b)?(?: \| )?)"},
      // PyTorch's "[rank3]:", torchrun's "[default3]:", MPICH's "[3]" and Open MPI's "[1,3]<stdout>:"
      {Tells::rank, R"(\[(?:rank|default|[\w.@-]*\d,)? ?(\d{1,6})\](?:<\w+>)?:?)"},
      // srun --label
      {Tells::rank, R"((\d{1,6}):(?: |$))"},
      // kubectl's "[pod/worker-3/main]", or a numbered name
      {Tells::place, R"(\[(pod/[^\]]+|[a-zA-Z][\w.-]*\d)\]:?)"},
      // Ray
      {Tells::place, R"(\(([^()]*pid=\d+[^()]*)\))"},
      {Tells::end,
       R"(\[[^\]]*Rank \d|\[(?:step[=: ]|after |before |exiting )|(?:steps?|iter|iteration|epoch|loss):)"},
      // An exception with its module, and NCCL's names of errors and functions
      {Tells::end, R"((?:\w+\.)+_?[A-Z]\w*[a-z]:|[a-z]+(?:[A-Z][a-z]+)+:)"},
      // Times, levels and source lines.
      {Tells::nothing, R"(\[[^\]]*\](?:<\w+>)?:?)"},
      // A logger's name before its level, as in PyTorch 2.1 and 2.2, is no host.
      {Tells::nothing, R"([a-z_]+(?:\.[a-z_]+)+: \[[A-Z]{4,8}\])"},
      // pdsh, which DeepSpeed's launcher uses, and PALS's "node1 3: "
      {Tells::place, R"(([a-z0-9][\w.-]*|[A-Z][\w.-]*\d|[a-z][\w.-]*\d[\w.-]* \d{1,6}):(?: |$))"},
      // docker compose
      {Tells::place, R"(([a-z][\w.-]*[-_]\d+) +\|(?: |$))"},
  };
  return kPrefixes;
}

/// Where a line's prefixes are.
struct Layout {
  struct Told {
    Tells what = Tells::nothing;
    std::size_t at = 0;
    std::size_t size = 0;
  };
  std::vector<Told> told;
  std::size_t length = 0;
};

class PrefixFinder {
 public:
  PrefixFinder() {
    for (const Prefix& prefix : prefixes()) any_.Add(prefix.pattern.pattern(), nullptr);
    any_.Compile();
  }

  /// Lines that begin alike but for their digits have their prefixes in the same places. A large log has few
  /// such beginnings, and looking one up takes far less time than the patterns do.
  const Layout& layout_of(std::string_view line) {
    constexpr std::size_t kKnownLength = 128;
    constexpr std::size_t kLookAhead = 40;
    constexpr std::size_t kMostKnown = 1 << 14;
    shape_ = line.substr(0, kKnownLength);
    for (char& c : shape_) c = is_digit(c) ? '0' : c;
    if (const auto found = known_.find(shape_); found != known_.end()) return found->second;
    last_ = {};
    constexpr int kMostPrefixes = 16;
    for (int taken = 0; taken < kMostPrefixes && take_one(line, last_);) ++taken;
    if (known_.size() == kMostKnown) known_.clear();
    const std::string_view rest = without_indent(line.substr(last_.length));
    const bool is_settled = line.size() < kKnownLength || (last_.length + kLookAhead < kKnownLength &&
                                                           !rest.starts_with('[') && !rest.starts_with('('));
    if (is_settled) known_.emplace(shape_, last_);
    return last_;
  }

 private:
  /// Returns whether there was one.
  bool take_one(std::string_view line, Layout& layout) {
    const re2::StringPiece rest(line.data() + layout.length, line.size() - layout.length);
    if (!any_.Match(rest, &fitting_)) return false;
    const Prefix& prefix = prefixes()[static_cast<std::size_t>(std::ranges::min(fitting_))];
    re2::StringPiece found[2];
    if (prefix.tells == Tells::end || !prefix.pattern.Match(rest, 0, rest.size(), RE2::ANCHOR_START, found,
                                                            1 + prefix.pattern.NumberOfCapturingGroups()))
      return false;
    layout.length += found[0].size();
    if (prefix.tells != Tells::nothing)
      layout.told.push_back(
          {prefix.tells, static_cast<std::size_t>(found[1].data() - line.data()), found[1].size()});
    return true;
  }

  RE2::Set any_{RE2::DefaultOptions, RE2::ANCHOR_START};
  std::vector<int> fitting_;
  std::unordered_map<std::string, Layout> known_;
  std::string shape_;
  Layout last_;
};

void take_off_prefixes(const Layout& layout, LogLine& line) {
  line.text = line.whole.substr(layout.length);
  Speaker& speaker = line.speaker;
  speaker.place.clear();
  speaker.rank.reset();
  for (const auto& [what, at, size] : layout.told) {
    const std::string_view told = line.whole.substr(at, size);
    if (what == Tells::place) speaker.place.append(told).push_back(' ');
    if (what != Tells::rank) continue;
    // An outer number is that of a launcher, of which each machine has one.
    if (speaker.rank) speaker.place.append(std::to_string(*speaker.rank)).push_back(' ');
    speaker.rank = parse_number<int>(told);
  }
}

}  // namespace

LinesRead for_each_log_line(ByteStream& stream, const std::function<bool(const LogLine&)>& take) {
  constexpr std::size_t kMostSpeakers = std::size_t{1} << 18;
  PrefixFinder finder;
  std::map<Speaker, std::int64_t> counts;
  LogLine line;
  return for_each_line(stream, [&](std::string_view text) {
    line.whole = text;
    take_off_prefixes(finder.layout_of(text), line);
    if (without_indent(line.text).empty()) return true;
    if (counts.size() >= kMostSpeakers && !counts.contains(line.speaker)) line.speaker = {};
    ++line.number;
    line.own_number = ++counts[line.speaker];
    return take(line);
  });
}

std::optional<int> rank_named_in(std::string_view line) {
  constexpr std::string_view kSign = "[rank";
  std::optional<int> rank;
  // `torchrun --tee` puts a label of the same form before it.
  for (std::size_t at = line.find(kSign);
       at != std::string_view::npos && line.substr(at).starts_with(kSign);) {
    const std::size_t end = line.find(']', at += kSign.size());
    const std::optional<int> number = parse_number<int>(line.substr(at, std::min<std::size_t>(end - at, 7)));
    if (!(number >= 0) || end == std::string_view::npos) break;
    rank = number;
    at = line.find_first_not_of("]: ", end);
  }
  return rank;
}

std::optional<double> number_in(std::string text) {
  std::erase(text, ',');
  return text.empty() ? std::nullopt : std::optional(std::strtod(text.c_str(), nullptr));
}

}  // namespace ampscope::import
