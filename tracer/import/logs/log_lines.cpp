#include "tracer/import/logs/log_lines.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <span>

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
                           R"(|1\d{9}\.\d+):?(?: std(?:out|err) [FP]\b)?(?: \| )?)"},
      // PyTorch's "[rank3]:", torchrun's "[default3]:", MPICH's "[3]" and Open MPI's "[1,3]<stdout>:"
      {Tells::rank, R"(\[(?:rank|default|[\w.@-]*\d,)? ?(\d{1,6})\](?:<\w+>)?:?)"},
      // srun --label
      {Tells::rank, R"((\d{1,6}):(?: |$))"},
      // kubectl's "[pod/worker-3/main]", or a numbered name
      {Tells::place, R"(\[(pod/[^\]]+|[a-zA-Z][\w.-]*\d)\]:?)"},
      // Ray
      {Tells::place, R"(\(([^()]*pid=\d+[^()]*)\))"},
      {Tells::end, R"(\[[^\]]*Rank \d|(?:steps?|iter|iteration|epoch|loss):)"},
      // Times, levels and source lines.
      {Tells::nothing, R"(\[[^\]]*\](?:<\w+>)?:?)"},
      // pdsh, which DeepSpeed's launcher uses, and PALS's "node1 3: "
      {Tells::place, R"(([a-z0-9][\w.-]*|[A-Z][\w.-]*\d|[a-z][\w.-]*\d[\w.-]* \d{1,6}):(?: |$))"},
      // docker compose
      {Tells::place, R"(([a-z][\w.-]*[-_]\d+) +\|(?: |$))"},
  };
  return kPrefixes;
}

/// Returns whether one was taken off.
bool take_one_prefix(LogLine& line) {
  for (const Prefix& prefix : prefixes()) {
    re2::StringPiece found[2];
    const int groups = 1 + prefix.pattern.NumberOfCapturingGroups();
    if (!prefix.pattern.Match({line.text.data(), line.text.size()}, 0, line.text.size(), RE2::ANCHOR_START,
                              found, groups))
      continue;
    if (prefix.tells == Tells::end) return false;
    line.text.remove_prefix(found[0].size());
    const std::string_view told(found[1].data(), found[1].size());
    Speaker& speaker = line.speaker;
    if (prefix.tells == Tells::place) speaker.place.append(told).push_back(' ');
    if (prefix.tells == Tells::rank) {
      // An outer number is that of a launcher, of which each machine has one.
      if (speaker.rank) speaker.place.append(std::to_string(*speaker.rank)).push_back(' ');
      speaker.rank = parse_number<int>(told);
    }
    return true;
  }
  return false;
}

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t") == std::string_view::npos; }

}  // namespace

LogLine without_prefix(std::string_view line) {
  constexpr int kMostPrefixes = 16;
  LogLine result{.text = line, .whole = line};
  for (int taken = 0; taken < kMostPrefixes && take_one_prefix(result);) ++taken;
  return result;
}

bool for_each_log_line(ByteStream& stream, const std::function<void(const LogLine&)>& take) {
  constexpr std::size_t kMostSpeakers = std::size_t{1} << 18;
  std::map<Speaker, std::int64_t> counts;
  std::int64_t number = 0;
  return for_each_line(stream, [&](std::string_view text) {
    LogLine line = without_prefix(text);
    if (is_blank(line.text)) return true;
    if (counts.size() >= kMostSpeakers && !counts.contains(line.speaker)) line.speaker = {};
    line.number = ++number;
    line.own_number = ++counts[line.speaker];
    take(line);
    return true;
  });
}

std::optional<double> number_in(std::string text) {
  std::erase(text, ',');
  return text.empty() ? std::nullopt : std::optional(std::strtod(text.c_str(), nullptr));
}

}  // namespace ampscope::import
