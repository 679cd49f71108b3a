// What `compare` and `sweep` share.
#pragma once

#include "analyzers/compare/comparison.hpp"
#include "cli/inputs/reading.hpp"
#include "cli/options/gate.hpp"
#include "cli/options/shared_options.hpp"

namespace ampscope::cli {

class ComparisonOptions {
 public:
  TraceOptions trace;
  OutputOptions output;

  void add_to(Parser& parser) {
    trace.add_to(parser);
    parser
        .add_option(
            "--by", by_,
            "cost: rank by time per token, sample or applied step; step: rank by the median step time")
        .one_of({"cost", "step"})
        .show_default();
    parser
        .add_option("--for", job_path_,
                    "When comparing benchmarks, weight the message sizes by this run's traffic")
        .value_name("RUN");
    gate_.add_to(parser, comparison_check, "slower, different, 'slower>5%'");
  }

  /// Refuses what is wrong with the options. Call before the work.
  void prepare() {
    output.prepare();
    trace.collect_options();
    trace.window();
    if (!job_path_.empty()) job_ = read(job_path_);
  }

  RunProfile profile(const std::string& input) const {
    RunProfile profile = profile_of(read(input));
    if (job_ && profile.benchmark.empty()) {
      throw InputError(input,
                       "is not a benchmark, and --for works only on benchmarks. Compare the output of "
                       "nccl-tests, or recordings of the trainer's allreduce sweep.");
    }
    return profile;
  }

  Judging judging(bool sequential = false) const {
    return {*from_name<Basis>(by_), sequential, job_ ? &*job_ : nullptr};
  }

  /// Returns the exit code.
  int present(const Comparison& comparison) const {
    if (job_ && !comparison.for_job) {
      throw InputError(job_path_,
                       "has no collective of known size that all the benchmarks measured. List its "
                       "collectives with `ampscope report --full`, and benchmark those.");
    }
    reports::Document document = reports::document_of(comparison);
    // Scripts count on CSV being the one table `runs`, unless they ask for another.
    if (output.table.empty())
      document.tables = [all = document.tables] { return std::vector{all().front()}; };
    output.write(document);
    return gate_.exit_code(comparison);
  }

 private:
  Report read(const std::string& input) const {
    return analyze(read_run(trace.open({input}), trace.collect_options()));
  }

  std::string by_ = "cost";
  std::string job_path_;
  std::optional<Report> job_;
  Gate<Comparison> gate_;
};

}  // namespace ampscope::cli
