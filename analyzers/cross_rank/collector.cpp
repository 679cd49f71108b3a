#include "analyzers/cross_rank/collector.hpp"

#include <fmt/format.h>

#include "analyzers/cross_rank/attempts.hpp"
#include "analyzers/cross_rank/clocks.hpp"
#include "analyzers/cross_rank/groups.hpp"
#include "analyzers/cross_rank/logged_steps.hpp"
#include "analyzers/cross_rank/match_facts.hpp"
#include "analyzers/cross_rank/matching.hpp"
#include "analyzers/cross_rank/messages.hpp"
#include "analyzers/cross_rank/older_logs.hpp"
#include "analyzers/cross_rank/ranks.hpp"
#include "analyzers/cross_rank/steady_steps.hpp"

namespace ampscope {
namespace {

void check_limit(std::int64_t count, std::int64_t limit, std::string_view what) {
  if (count <= limit) return;
  throw InputError(fmt::format(
      "The run has over {} {}, which is more than ampscope analyzes at once. Read a part of it with "
      "--steps A:B or --last N.",
      limit, what));
}

/// The first rank that has a setting gives it.
JobSettings settings_of(const std::vector<Rank>& ranks) {
  SettingTexts config;
  // A log does not say, and these frameworks are for GPUs.
  bool on_gpu = !ranks.empty() && ranks.front().step_source == StepSource::log;
  for (const Rank& rank : ranks) {
    config.insert(rank.config.begin(), rank.config.end());
    on_gpu = on_gpu || rank.process().device || (!rank.lanes.empty() && rank.lanes.front().device);
  }
  return parse_job_settings(config, on_gpu);
}

/// Returns how many matches there are.
std::size_t give_to_ranks(Matching matching, std::vector<Rank>& ranks) {
  for (std::size_t rank = 0; rank < ranks.size(); ++rank)
    ranks[rank].collectives.set_matches(std::move(matching.columns[rank]));
  return matching.count;
}

}  // namespace

class Collector::ProcessCollector : public ProcessSink {
 public:
  ProcessCollector(Collector& owner, const StringPool& strings)
      : owner_(owner), limits_(owner.options_.limits), gatherer_(strings, owner.options_.classifier) {}

  void add(const Record& record) override {
    gatherer_.add(record);
    if (std::holds_alternative<CollectiveCall>(record))
      check_limit(++sightings_, limits_.sightings, "records of collectives");
    if (std::holds_alternative<Range>(record))
      check_limit(++ranges_, limits_.ranges, "ranges in one process");
    if (std::holds_alternative<Kernel>(record) || std::holds_alternative<Copy>(record))
      check_limit(++gpu_records_, limits_.gpu_records, "kernels and copies in one process");
  }

  void finish(const Process& process) override {
    const auto shared_id = [this](std::string_view text) {
      const std::scoped_lock lock(owner_.mutex_);
      return owner_.strings_->intern(text);
    };
    const CollectOptions& options = owner_.options_;
    ReducedProcess reduced = reduce(process, std::move(gatherer_).finish(process), options.classifier,
                                    options.timeline, shared_id);

    const std::scoped_lock lock(owner_.mutex_);
    check_limit(owner_.sightings_ += sightings_, limits_.sightings, "records of collectives");
    check_limit(owner_.steps_ += std::ssize(reduced.rank.steps), limits_.steps, "steps over all its ranks");
    for (const auto kind : {&Totals::kernels, &Totals::comm_kernels, &Totals::ranges}) {
      for (const auto& [name, total] : std::exchange(reduced.totals.*kind, {}))
        (owner_.totals_.*kind)[name] += total;
    }
    owner_.processes_.push_back(std::move(reduced));
  }

 private:
  Collector& owner_;
  const SizeLimits& limits_;
  Gatherer gatherer_;
  std::int64_t sightings_ = 0;
  std::int64_t ranges_ = 0;
  std::int64_t gpu_records_ = 0;
};

std::unique_ptr<ProcessSink> Collector::begin_process(const StringPool& strings) {
  return std::make_unique<ProcessCollector>(*this, strings);
}

Run Collector::take_run() {
  Run run{.totals = std::move(totals_), .strings = std::move(strings_)};
  std::ranges::for_each(processes_, upgrade_older_log);
  Attempts attempts = split_attempts(without_helpers(std::move(processes_), run.notes), run.notes);
  run.earlier_attempts = std::move(attempts.earlier);
  std::vector<ReducedProcess> processes = number_ranks(std::move(attempts.last), run.notes);
  run.groups = find_groups(processes, *run.strings);
  run.ranks = join_sources(std::move(processes));
  run.timed_lines = add_logged_steps(run.ranks, run.notes);
  run.ranks = with_unnamed_messages(with_steady_steps(std::move(run.ranks)));
  run.world_size = world_size_of(run.ranks, run.notes);
  run.job = settings_of(run.ranks);

  const std::size_t collectives = give_to_ranks(match_collectives(run, run.notes), run.ranks);
  const std::vector<ClockFit> clocks = fit_clocks(run.ranks, collectives);
  for (std::size_t rank = 0; rank < run.ranks.size(); ++rank) run.ranks[rank].clock = clocks[rank];
  const std::size_t with_messages = give_to_ranks(match_messages(run, collectives, run.notes), run.ranks);
  run.matches = match_facts(run, with_messages, run.notes);
  return run;
}

}  // namespace ampscope
