// The text that nccl-tests and rccl-tests print.
#include <algorithm>
#include <map>
#include <utility>

#include "tracer/import/benchmarks/benchmark_runs.hpp"
#include "tracer/import/benchmarks/nccl_settings.hpp"
#include "tracer/import/logs/log_lines.hpp"
#include "tracer/import/readers.hpp"
#include "tracer/records/nccl_log.hpp"
#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope::import {
namespace {

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (std::size_t at = 0; (at = text.find_first_not_of(" \t", at)) != std::string_view::npos;) {
    words.push_back(text.substr(at, text.find_first_of(" \t", at) - at));
    at += words.back().size();
  }
  return words;
}

std::string_view without_words(std::string_view text, std::size_t count) {
  if (count == 0) return text;
  const std::vector<std::string_view> words = words_of(text);
  return words.size() > count ? text.substr(static_cast<std::size_t>(words[count].data() - text.data())) : "";
}

bool names_the_columns(std::string_view line) {
  return contains(line, "algbw") && contains(line, "busbw") && contains(line, "#") &&
         (contains(line, " size ") || contains(line, " bytes "));
}

/// What a line with which a test gives up says of the cause. It may be empty.
std::optional<std::string> error_in(std::string_view line) {
  static const RE2 kError(
      R"(Test (?:\w+ )?(?:failure|(timeout) \(\d+s\)) \S+:\d+(?: '([^']*?)(?: \(run with| / |'|$))?)");
  std::string timeout;
  std::string cause;
  return contains(line, "Test ") && find(line, kError, &timeout, &cause) ? std::optional(timeout + cause)
                                                                         : std::nullopt;
}

/// What a launcher or a shell says of a process that did not end by itself.
std::optional<std::string> signal_in(std::string_view line) {
  static const RE2 kSignal(
      R"(exited on signal \d+ \(([^)]+)\)|(Segmentation fault|Bus error|DUE TO TIME LIMIT))");
  std::string named;
  std::string other;
  return find(line, kSignal, &named, &other) ? std::optional(lower_case(named + other)) : std::nullopt;
}

/// Reads the lines of one speaker. Under MPI only one prints results, and without it each does.
class Reader {
 public:
  Reader(ProcessWriter& writer, BenchmarkWriter& runs) : writer_(writer), runs_(runs) {}

  bool is_running() const { return test_.has_begun && !test_.has_ended; }
  void die_of(const std::string& cause) {
    if (test_.error.value_or("").empty()) test_.error = cause;
  }

  void take(std::string_view unprefixed) {
    static const RE2 kLogText(R"(\S+:\d+:\d+ \[\d+\] .*NCCL [A-Z]+|NCCL version \d)");
    const re2::StringPiece line(unprefixed.data(), unprefixed.size());
    re2::StringPiece found;
    // NCCL's own log can land in the middle of a row, whose rest then comes on a later line.
    const bool interrupted = kLogText.Match(line, 0, line.size(), RE2::UNANCHORED, &found, 1);
    std::string text(line.data(),
                     interrupted ? static_cast<std::size_t>(found.data() - line.data()) : line.size());
    // The log's host name is then glued to the row's last word so far: the root or an error count, which
    // no figure needs.
    if (interrupted && !words_of(text).empty()) text += "0";
    if (contains(text, "#") || contains(text, "_perf")) {
      drop_unfinished_row();
      take_comment(text);
    } else {
      take_part_of_row(text, interrupted);
    }
  }

  void finish() {
    drop_unfinished_row();
    end_test();
  }

 private:
  void take_comment(std::string_view text) {
    static const RE2 kProgram(R"((\w+)_perf\b)");
    static const RE2 kRank(R"(#\s+(?:Rank|Device)\s+(\d{1,6})\s(?:Group\s+(\d{1,6}))?)");
    static const RE2 kHost(R"( Pid +\d+ on +(\S{1,255}) device )");
    static const RE2 kChecks(R"(Out of bounds values\s*:\s*(\d{1,15}))");
    std::string program;
    int rank = 0;
    std::string group;
    if (find(text, kProgram, &program) && !contains(text, "concluded")) {
      end_test();
      test_.op = collective_op_in(program);
    } else if (contains(text, "nThread")) {
      begin_test(text);
    } else if (find(text, kRank, &rank, &group)) {
      take_device(rank, parse_number<int>(group).value_or(0));
      if (std::string host; find(text, kHost, &host)) test_.hosts.insert(host);
    } else if (names_the_columns(text)) {
      const auto words = words_of(text.substr(text.find('#') + 1));
      columns_.assign(words.begin(), words.end());
      unknown_prefix_words_ = words_of(text.substr(0, text.find('#'))).size();
      test_.has_begun = true;
    } else if (find(text, kChecks, &test_.failed_checks)) {
      test_.has_ended = true;
    }
  }

  void begin_test(std::string_view text) {
    static const RE2 kSizes(R"(maxBytes (\d{1,15}) step: (\d{1,15})\((factor|bytes)\))");
    end_test();
    // A test that failed before its first row leaves its devices behind.
    test_ = {.op = test_.op, .has_begun = true};
    group_sizes_.clear();
    std::int64_t step = 0;
    if (std::string kind; find(text, kSizes, &test_.largest_size, &step, &kind))
      (kind == "factor" ? test_.size_factor : test_.size_step) = step;
  }

  void take_device(int rank, int group) {
    if (rank == 0) {
      if (!test_.samples.empty()) end_test();
      test_.ranks.reset();
      test_.hosts.clear();
      group_sizes_.clear();
      ++test_.copies;
    }
    ++group_sizes_[group];
    test_.ranks =
        group_sizes_.size() > 1 ? group_sizes_.begin()->second : std::max(test_.ranks.value_or(0), rank + 1);
  }

  void drop_unfinished_row() {
    if (!unfinished_.empty())
      writer_.note("damaged_rows", "nccl-tests rows are cut off or garbled, and are left out");
    unfinished_.clear();
  }

  void take_part_of_row(std::string_view text, bool interrupted) {
    static const RE2 kRowStart(R"(^\s*\d+\s+\d+\s+[a-z])");
    if (columns_.empty() || words_of(text).empty()) return;
    if (!find(text, kRowStart) || find(without_words(text, unknown_prefix_words_), kRowStart))
      text = without_words(text, unknown_prefix_words_);
    if (find(text, kRowStart)) {
      drop_unfinished_row();
    } else if (unfinished_.empty()) {
      return;
    }
    unfinished_.append(text).push_back(' ');
    if (take_row(words_of(unfinished_))) unfinished_.clear();
    constexpr std::size_t kLongestRow = 4096;
    if (!interrupted || unfinished_.size() > kLongestRow) drop_unfinished_row();
  }

  /// size count type [redop] [root], and then time, algbw, busbw and errors, out of place and in place.
  bool take_row(const std::vector<std::string_view>& words) {
    const auto first_time = static_cast<std::size_t>(
        std::ranges::find_if(columns_, [](auto& name) { return name.ends_with("time"); }) - columns_.begin());
    // Old releases leave the redop and root columns blank where they do not apply.
    constexpr std::size_t kLeading = 3;
    if (first_time < kLeading || first_time >= columns_.size()) return false;
    std::size_t at = kLeading;
    while (at < std::min(first_time, words.size()) && !parse_number<double>(words[at])) ++at;
    if (std::ranges::count(columns_, "root") > 0) ++at;
    const std::size_t blank = first_time - std::min(at, first_time);
    const auto bytes = parse_number<std::int64_t>(words[0]);
    if (words.size() + blank < columns_.size() || !bytes) return false;

    std::vector<BenchmarkResult> results;
    for (std::size_t column = first_time; column + 2 < columns_.size(); ++column) {
      if (columns_[column + 1] != "algbw") continue;
      const auto time = parse_number<double>(words[column - blank]);
      const auto algbw = parse_number<double>(words[column - blank + 1]);
      const auto busbw = parse_number<double>(words[column - blank + 2]);
      if (!time || !algbw || !busbw || !(*time >= 0 && *time < 1e12)) return false;
      // Older releases give the largest difference here, which rounding makes more than 0.
      const bool counts_wrong = column + 3 < columns_.size() && columns_[column + 3] == "#wrong";
      results.push_back({.bytes = *bytes,
                         .dtype = words[2],
                         .reduces = !parse_number<double>(words[kLeading]) && words[kLeading] != "none",
                         .in_place = column > first_time,
                         // The layout that calls the size "bytes" gives milliseconds.
                         .microseconds = *time * (columns_.front() == "bytes" ? 1e3 : 1),
                         .is_cpu_time = columns_[column] == "cputime",
                         .algbw = *algbw,
                         .busbw = *busbw,
                         .is_wrong = counts_wrong && parse_number<double>(words[column - blank + 3]) > 0});
    }
    for (const BenchmarkResult& result : results) runs_.add_result(result, test_);
    return true;
  }

  void end_test() {
    if (test_.samples.empty() && !test_.error && !test_.is_between_two_hosts()) return;
    runs_.write(std::exchange(test_, {}));
    columns_.clear();
  }

  ProcessWriter& writer_;
  BenchmarkWriter& runs_;
  BenchmarkRun test_;
  std::map<int, int> group_sizes_;  ///< NCCL_TESTS_SPLIT divides the ranks into groups.
  std::vector<std::string> columns_;
  /// A comment begins its line, so what stands before the columns' names is a prefix of every row.
  std::size_t unknown_prefix_words_ = 0;
  std::string unfinished_;
};

}  // namespace

bool has_nccl_tests_lines(const std::string& path) {
  ByteStream stream(path);
  bool found = false;
  for_each_line(stream, [&found](std::string_view line) {
    found = names_the_columns(line) || error_in(line) || contains(line, "# Collective test starting: ");
    return !found;
  });
  return found;
}

void read_nccl_tests(const Input& input, const ReadContext& context) {
  ByteStream stream(input.path, context.progress);
  ProcessWriter writer(context.sink, input.process);
  BenchmarkWriter runs(writer);
  std::map<Speaker, Reader> readers;
  NcclSettings settings;
  NcclLog nccl;
  Reader* printing = nullptr;
  const auto take = [&](const LogLine& line) {
    Reader& own = readers.try_emplace(line.speaker, writer, runs).first->second;
    settings.take(line.whole);
    nccl.take(line.whole);
    // Any rank may be the one that fails, and it puts its host's name first.
    if (const auto error = error_in(line.text)) {
      if (printing == nullptr) printing = &own;
      return printing->die_of(*error);
    }
    if (const auto signal =
            printing != nullptr && printing->is_running() ? signal_in(line.text) : std::nullopt)
      return printing->die_of(*signal);
    own.take(line.text);
    if (own.is_running()) printing = &own;
  };
  for_each_log_line(stream, [&take](const LogLine& line) {
    take(line);
    return true;
  });
  for (auto& [speaker, reader] : readers) reader.finish();
  settings.write(writer);
  nccl.write(writer);
  runs.finish(stream);
}

}  // namespace ampscope::import
