// nccl-tests writes one object, piece by piece (src/util.cu). rccl-tests' Reporter writes a flat object for
// each result: in an array, or in older releases one a line.
#include <simdjson.h>

#include <map>
#include <tuple>

#include "tracer/import/benchmarks/benchmark_runs.hpp"
#include "tracer/import/io/json_documents.hpp"
#include "tracer/import/readers.hpp"
#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope::import {
namespace {

using Json = simdjson::simdjson_result<simdjson::dom::element>;

std::string_view text_of(const Json& value) {
  std::string_view text;
  return value.get(text) == simdjson::SUCCESS ? text : std::string_view();
}

/// Some numbers are written as strings. Nothing for one that no figure here can be.
std::optional<double> number_of(const Json& value) {
  double stated = 0;
  const auto number = value.get(stated) == simdjson::SUCCESS ? stated : parse_number<double>(text_of(value));
  return number >= 0 && number < 1e15 ? number : std::nullopt;
}

std::int64_t count_of(const Json& value, std::int64_t otherwise = 0) {
  return static_cast<std::int64_t>(number_of(value).value_or(static_cast<double>(otherwise)));
}

std::optional<int> as_ranks(double count) {
  return count >= 1 && count < 1e7 ? std::optional(static_cast<int>(count)) : std::nullopt;
}

class JsonReader {
 public:
  explicit JsonReader(ProcessWriter& writer) : writer_(writer), runs_(writer) {}

  void read_nccl(std::string_view text, const ByteStream& stream) {
    BenchmarkRun run;
    const std::string_view program = text_of(parse(member_of(text, "args")).at(0));
    run.op = collective_op_in(program.substr(program.rfind('/') + 1));
    take_config(parse(member_of(text, "config")), run);
    for_each_element(text, "results", [&](std::string_view entry) {
      const Json row = parse(entry);
      for (const bool in_place : {false, true}) {
        const Json result = row[in_place ? "in_place" : "out_of_place"];
        if (!result.is_object() && row.is_object()) continue;
        const bool is_cpu_time = number_of(result["cpu_time"]).has_value();
        add(row, result[is_cpu_time ? "cpu_time" : "time"],
            {.in_place = in_place,
             .is_cpu_time = is_cpu_time,
             .algbw = number_of(result["alg_bw"]).value_or(0),
             .busbw = number_of(result["bus_bw"]).value_or(0),
             .is_wrong = number_of(result["nwrong"]) > 0},
            run);
      }
    });
    const std::string_view summary = member_of(text, "out_of_bounds");
    run.has_ended = !summary.empty();
    run.failed_checks = count_of(parse(summary)["count"]);
    // Unlike its text, nobody pastes a part of this file. NCCL's last error may be a mere warning.
    if (!run.has_ended) run.error = text_of(parse(member_of(text, "errors")).at(0));
    runs_.write(std::move(run));
    runs_.finish(stream);
  }

  void read_rccl(std::string_view text, ByteStream& stream) {
    std::map<std::pair<std::string, std::optional<int>>, BenchmarkRun> runs;
    const bool is_whole = for_each_element(text, {}, [&](std::string_view entry) {
      const Json row = parse(entry);
      // With MPI, "ranks" counts processes.
      const auto ranks = as_ranks(
          number_of(row["gpus"])
              .value_or(number_of(row["ranks"]).value_or(0) * number_of(row["gpusPerRank"]).value_or(1)));
      BenchmarkRun& run = runs[{std::string(text_of(row["name"])), ranks}];
      run.op = collective_op_in(text_of(row["name"]));
      run.ranks = ranks;
      add(row, row["time"],
          {.in_place = number_of(row["inPlace"]) > 0,
           .algbw = number_of(row["algBw"]).value_or(0),
           .busbw = number_of(row["busBw"]).value_or(0),
           .is_wrong = number_of(row["wrong"]) > 0 || number_of(row["#wrong"]) > 0},
          run);
    });
    if (!is_whole) stream.mark_cut_off();
    for (auto& [key, run] : runs) runs_.write(std::move(run));
    runs_.finish(stream);
  }

 private:
  /// The result lasts until the next call.
  Json parse(std::string_view text) { return parser_.parse(std::string(text)); }

  /// It lists one device for each process.
  static void take_config(const Json& config, BenchmarkRun& run) {
    simdjson::dom::array devices;
    if (config["devices"].get(devices) != simdjson::SUCCESS) return;
    const std::int64_t first_group = count_of(devices.at(0)["group"]);
    double processes = 0;
    for (const simdjson::dom::element device : devices) {
      processes += count_of(device["group"]) == first_group ? 1 : 0;
      run.hosts.emplace(text_of(device["hostname"]));
    }
    run.ranks = as_ranks(processes * number_of(config["nthreads"]).value_or(1) *
                         number_of(config["ngpus"]).value_or(1));
  }

  void add(const Json& row, const Json& time, BenchmarkResult result, BenchmarkRun& run) {
    if (!number_of(row["size"]) || !number_of(time))
      return writer_.note("damaged_rows", "nccl-tests rows are cut off or garbled, and are left out");
    result.bytes = count_of(row["size"]);
    result.dtype = text_of(row["type"]);
    result.reduces = !text_of(row["redop"]).empty() && text_of(row["redop"]) != "none";
    result.microseconds = *number_of(time);
    runs_.add_result(result, run);
  }

  ProcessWriter& writer_;
  BenchmarkWriter runs_;
  simdjson::dom::parser parser_;
};

bool is_from_rccl(std::string_view text) {
  const std::string_view start = text.substr(0, 1024);
  return contains(start, "\"inPlace\"") && contains(start, "\"busBw\"");
}

}  // namespace

bool is_nccl_tests_json(const Probe& file) {
  if (!begins_with(file.head, '{')) return begins_with(file.head, '[') && is_from_rccl(file.head);
  const bool has_results = contains(file.head, "\"out_of_place\"") && contains(file.head, "\"bus_bw\"");
  // The environment comes before the results, and may be long.
  const std::string_view start = std::string_view(file.head).substr(0, 4096);
  return is_from_rccl(file.head) || has_results ||
         (contains(start, "\"start_time\"") && contains(member_of(start, "args"), "_perf"));
}

void read_nccl_tests_json(const Input& input, const ReadContext& context) {
  ByteStream stream(input.path, context.progress);
  const std::string text = read_document(stream);
  ProcessWriter writer(context.sink, input.process);
  JsonReader reader(writer);
  is_from_rccl(text) ? reader.read_rccl(text, stream) : reader.read_nccl(text, stream);
}

}  // namespace ampscope::import
