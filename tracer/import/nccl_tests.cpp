#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "tracer/import/nccl_settings.hpp"
#include "tracer/import/readers.hpp"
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

/// One run of one nccl-tests program.
struct Test {
  CollectiveOp op = CollectiveOp::unknown;
  std::optional<int> ranks;
  std::map<int, int> group_sizes;  ///< NCCL_TESTS_SPLIT divides the ranks into groups.
  std::vector<std::string> columns;
  std::vector<BandwidthSample> samples;
  bool reduces = false;
  double largest_algbw = 0;
  double bus_factor = 0;  ///< As printed on the fastest row, where rounding matters least.
};

class Reader {
 public:
  Reader(const Input& input, Sink& sink) : writer_(sink, input.process) {}

  void take(std::string_view raw) {
    static const RE2 kLogText(R"(\S+:\d+:\d+ \[\d+\] .*NCCL [A-Z]+|NCCL version \d)");
    // What launchers and log collectors put before a line: "[1,0]<stdout>:", "3: ", "node1: ", a time.
    static const RE2 kPrefix(
        R"(\s*(?:\[[^\]]*\](?:<\w+>)?:?|\([^)]* pid=[^)]*\)|[\w.-]+:\s|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\S+))");
    settings_.take(raw);
    re2::StringPiece line(raw.data(), raw.size());
    re2::StringPiece found;
    while (RE2::Consume(&line, kPrefix)) {
    }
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

  void finish(const ByteStream& stream) {
    drop_unfinished_row();
    end_test();
    if (rows_ == 0)
      throw InputError(
          stream.path(),
          "is nccl-tests output with no whole result row. Let the test finish, and save all of its output.");
    note_if_cut_off(stream, writer_);
    settings_.write(writer_);
    writer_.finish();
  }

 private:
  void take_comment(std::string_view text) {
    static const RE2 kProgram(R"((\w+)_perf\b)");
    static const RE2 kRank(R"(#\s+(?:Rank|Device)\s+(\d{1,6})\s(?:Group\s+(\d{1,6}))?)");
    const re2::StringPiece line(text.data(), text.size());
    std::string program;
    int rank = 0;
    std::string group;
    if (RE2::PartialMatch(line, kProgram, &program) && !contains(text, "concluded")) {
      end_test();
      test_.op = collective_op_in(program);
    } else if (contains(text, "nThread")) {
      end_test();
      // A test that failed before its first row leaves its devices behind.
      test_ = {.op = test_.op};
    } else if (RE2::PartialMatch(line, kRank, &rank, &group)) {
      if (rank == 0) {
        if (!test_.samples.empty()) end_test();
        test_.ranks.reset();
        test_.group_sizes.clear();
      }
      ++test_.group_sizes[parse_number<int>(group).value_or(0)];
      test_.ranks = test_.group_sizes.size() > 1 ? test_.group_sizes.begin()->second
                                                 : std::max(test_.ranks.value_or(0), rank + 1);
    } else if (is_nccl_tests_line(text)) {
      const auto words = words_of(text.substr(text.find('#') + 1));
      test_.columns.assign(words.begin(), words.end());
    }
  }

  void drop_unfinished_row() {
    if (!unfinished_.empty())
      writer_.note("damaged_rows", "nccl-tests rows are cut off or garbled, and are left out");
    unfinished_.clear();
  }

  void take_part_of_row(std::string_view text, bool interrupted) {
    static const RE2 kRowStart(R"(^\s*\d+\s+\d+\s+[a-z])");
    if (test_.columns.empty() || words_of(text).empty()) return;
    if (RE2::PartialMatch({text.data(), text.size()}, kRowStart)) {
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
        std::ranges::find_if(test_.columns, [](auto& name) { return name.ends_with("time"); }) -
        test_.columns.begin());
    // Old releases leave the redop and root columns blank where they do not apply.
    constexpr std::size_t kLeading = 3;
    if (first_time < kLeading || first_time >= test_.columns.size()) return false;
    std::size_t at = kLeading;
    while (at < std::min(first_time, words.size()) && !parse_number<double>(words[at])) ++at;
    if (std::ranges::count(test_.columns, "root") > 0) ++at;
    const std::size_t blank = first_time - std::min(at, first_time);
    const auto bytes = parse_number<std::int64_t>(words[0]);
    if (words.size() + blank < test_.columns.size() || !bytes) return false;

    const auto dtype = canonical_dtype(words[2]);
    std::vector<BandwidthSample> samples;
    for (std::size_t column = first_time; column + 2 < test_.columns.size(); ++column) {
      if (test_.columns[column + 1] != "algbw") continue;
      const auto time = parse_number<double>(words[column - blank]);
      const auto algbw = parse_number<double>(words[column - blank + 1]);
      const auto busbw = parse_number<double>(words[column - blank + 2]);
      if (!time || !algbw || !busbw || !(*time >= 0 && *time < 1e12)) return false;
      // The layout that calls the size "bytes" gives milliseconds.
      double transfer = *time * (test_.columns.front() == "bytes" ? 1e6 : 1e3);
      if (test_.columns[column] == "cputime") {
        writer_.note("time_from_bandwidth",
                     "nccl-tests results give the CPU's time, so the transfer time comes from the rounded "
                     "algbw, or is left out where that is 0. Run without --report_cputime");
        if (!(*algbw >= 0.01)) continue;
        transfer = static_cast<double>(*bytes) / *algbw;
      }
      samples.push_back({.bytes = *bytes,
                         .transfer = std::llround(transfer),
                         .dtype = writer_.intern(dtype ? dtype->name : words[2]),
                         .in_place = column > first_time});
      if (*algbw > test_.largest_algbw) {
        test_.largest_algbw = *algbw;
        test_.bus_factor = *busbw / *algbw;
      }
    }
    test_.reduces = !parse_number<double>(words[kLeading]) && words[kLeading] != "none";
    test_.samples.insert(test_.samples.end(), samples.begin(), samples.end());
    return true;
  }

  /// Older releases do not name their operation.
  CollectiveOp infer_op() {
    using enum CollectiveOp;
    const CollectiveOp named =
        collective_op_in(std::filesystem::path(writer_.process().source).filename().string());
    const double share = test_.ranks ? (*test_.ranks - 1.0) / *test_.ranks : 0;
    const auto near = [this](double factor) {
      return std::abs(test_.bus_factor - factor) < 0.01 + 0.01 / test_.largest_algbw;
    };
    std::vector<CollectiveOp> possible;
    if (test_.reduces && near(2 * share)) possible.push_back(allreduce);
    if (near(1)) possible.insert(possible.end(), {test_.reduces ? reduce : broadcast, sendrecv});
    if (near(share))
      possible.insert(possible.end(), {test_.reduces ? reducescatter : allgather, alltoall, gather, scatter});
    if (possible.empty() || std::ranges::count(possible, named) > 0) {
      writer_.note("operation_from_file_name",
                   "nccl-tests runs do not name their operation, so it is taken from the file name");
      return named;
    }
    writer_.note("operation_inferred",
                 "nccl-tests runs do not name their operation, so the commonest one that fits their columns "
                 "is assumed. Put it in the file name");
    return possible.front();
  }

  void end_test() {
    if (test_.samples.empty()) return;
    if (test_.op == CollectiveOp::unknown) test_.op = infer_op();
    writer_.note("ranks_unknown",
                 "nccl-tests runs do not list their devices, so their bus bandwidth is unknown",
                 test_.ranks ? 0 : 1);
    for (BandwidthSample& sample : test_.samples) {
      sample.op = test_.op;
      sample.ranks = test_.ranks;
      writer_.add(sample);
      ++rows_;
    }
    test_ = {};
  }

  ProcessWriter writer_;
  NcclSettings settings_;
  Test test_;
  std::string unfinished_;
  std::int64_t rows_ = 0;
};

}  // namespace

bool is_nccl_tests_line(std::string_view line) {
  return contains(line, "#") && (contains(line, " size ") || contains(line, " bytes ")) &&
         contains(line, "algbw") && contains(line, "busbw");
}

void read_nccl_tests(const Input& input, const ReadContext& context) {
  ByteStream stream(input.path, context.progress);
  Reader reader(input, context.sink);
  for_each_line(stream, [&reader](std::string_view line) {
    reader.take(line);
    return true;
  });
  reader.finish(stream);
}

}  // namespace ampscope::import
