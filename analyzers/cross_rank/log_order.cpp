#include "analyzers/cross_rank/log_order.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

struct Coverage {
  const Log* log = nullptr;
  std::int64_t first = kLargestStep;
  std::int64_t last = -kLargestStep;
};

Coverage coverage_of(const Log& log) {
  Coverage coverage{&log};
  for (const Update& update : log.updates) {
    if (!is_step(update.step)) continue;
    coverage.first = std::min(coverage.first, *update.step);
    coverage.last = std::max(coverage.last, *update.step);
  }
  return coverage;
}

std::map<std::int64_t, double> losses_of(const Log& log) {
  std::map<std::int64_t, double> losses;
  for (const Update& update : log.updates) {
    if (is_step(update.step) && update.loss) losses[*update.step] = *update.loss;
  }
  return losses;
}

/// The number of steps that both logs show, with losses of which `holds` is true.
std::int64_t steps_where(const Log& left, const Log& right, bool (*holds)(double, double)) {
  const std::map<std::int64_t, double> others = losses_of(right);
  return std::ranges::count_if(losses_of(left), [&](const auto& each) {
    const auto other = others.find(each.first);
    return other != others.end() && holds(each.second, other->second);
  });
}

/// Whether `later` begins in the middle of `earlier` and has other losses, as after a rollback.
bool repeats_steps(const Coverage& later, const Coverage& earlier) {
  if (later.first == earlier.first) return false;
  const std::map<std::int64_t, double> losses = losses_of(*later.log);
  const std::int64_t interval =
      losses.size() > 1 ? std::next(losses.begin())->first - losses.begin()->first : kLargestStep;
  return later.first - interval > earlier.first &&
         steps_where(*later.log, *earlier.log, [](double left, double right) {
           return std::isfinite(left) != std::isfinite(right) ||
                  std::abs(left - right) > 1e-3 * (1 + std::abs(right));
         }) > 0;
}

/// Ranks share their weights, so a loss that stays NaN in only one of two logs shows two starts of a job.
bool broke_alone(const Log& log, const Log& other) {
  constexpr std::int64_t kLasting = 3;
  const auto is_broken = [](const Update& each) { return each.loss && !std::isfinite(*each.loss); };
  return log.process.rank_source == RankSource::order && std::ranges::any_of(log.updates, is_broken) &&
         steps_where(log, other, [](double own, double others) {
           return !std::isfinite(own) && std::isfinite(others);
         }) >= kLasting;
}

/// A scheduler puts its job's number into the names of the job's output, as in slurm-4711.out or train.o4711.
std::optional<std::int64_t> job_number(const Log& log) {
  constexpr std::size_t kFewestDigits = 4;
  const std::filesystem::path path(log.process.source);
  const std::string extension = path.extension();
  if (extension.size() > kFewestDigits + 1 && (extension[1] == 'o' || extension[1] == 'e'))
    return parse_number<std::int64_t>(std::string_view(extension).substr(2));
  if (extension != ".out" && extension != ".err") return std::nullopt;
  const std::string stem = path.stem();
  std::string_view longest;
  for (std::size_t at = 0; (at = stem.find_first_of("0123456789", at)) != std::string::npos;) {
    const std::size_t end = std::min(stem.find_first_not_of("0123456789", at), stem.size());
    // Digits that follow a letter are a host's, as in nid007435.
    const bool stands_alone = at == 0 || std::isalpha(static_cast<unsigned char>(stem[at - 1])) == 0;
    if (stands_alone && end - at >= longest.size()) longest = std::string_view(stem).substr(at, end - at);
    at = end;
  }
  return longest.size() >= kFewestDigits ? parse_number<std::int64_t>(longest) : std::nullopt;
}

/// One log of each job. Empty unless all have a job's number.
std::vector<const Log*> by_job_number(const std::vector<Coverage>& all, std::size_t (*weight)(const Log&)) {
  std::map<std::int64_t, const Log*> fullest;
  for (const Coverage& each : all) {
    const std::optional<std::int64_t> number = job_number(*each.log);
    if (!number) return {};
    const Log*& kept = fullest[*number];
    if (kept == nullptr || weight(*each.log) > weight(*kept)) kept = each.log;
  }
  std::vector<const Log*> logs;
  logs.reserve(fullest.size());
  for (const auto& [number, log] : fullest) logs.push_back(log);
  return logs;
}

/// The place in `starts` of the log that this one goes with: by its name, as job.err with job.out, or else by
/// its steps.
std::size_t launch_among(const Log& log, const std::vector<const Log*>& starts) {
  const auto stem = [](const Log* each) {
    return std::filesystem::path(each->process.source).replace_extension();
  };
  auto found = std::ranges::find(starts, &log);
  if (found == starts.end()) found = std::ranges::find(starts, stem(&log), stem);
  if (found != starts.end()) return static_cast<std::size_t>(found - starts.begin());
  const Coverage own = coverage_of(log);
  std::size_t place = starts.empty() ? 0 : starts.size() - 1;
  while (place > 0 && coverage_of(*starts[place]).first > own.first) --place;
  return place;
}

}  // namespace

std::vector<const Log*> successive_logs(std::span<const Rank> ranks, std::size_t (*weight)(const Log&)) {
  std::vector<Coverage> all;
  for (const Rank& rank : ranks) {
    for (const Log& log : rank.logs) {
      if (const Coverage coverage = coverage_of(log); coverage.first <= coverage.last)
        all.push_back(coverage);
    }
  }
  std::ranges::stable_sort(all, {}, &Coverage::first);
  if (auto by_job = by_job_number(all, weight); by_job.size() > 1) return by_job;
  std::vector<Coverage> kept;
  for (const Coverage& each : all) {
    // Logs of one start may begin a little apart, as they are printed at different intervals.
    const bool is_later =
        kept.empty() || each.first > kept.back().first + (kept.back().last - kept.back().first) / 4;
    if (kept.empty() || (is_later && each.last > kept.back().last) || repeats_steps(each, kept.back())) {
      kept.push_back(each);
    } else if (broke_alone(*each.log, *kept.back().log)) {
      // Of two starts from one checkpoint, the one that came further is taken to be the later.
      kept.insert(each.last < kept.back().last ? std::prev(kept.end()) : kept.end(), each);
    } else if (broke_alone(*kept.back().log, *each.log)) {
      kept.insert(each.last > kept.back().last ? kept.end() : std::prev(kept.end()), each);
    } else if (!is_later && weight(*each.log) > weight(*kept.back().log)) {
      kept.back() = each;
    }
  }
  std::vector<const Log*> logs(kept.size());
  std::ranges::transform(kept, logs.begin(), &Coverage::log);
  return logs;
}

std::vector<std::vector<const Log*>> logs_by_launch(std::span<const Rank> ranks) {
  const std::vector<const Log*> starts =
      successive_logs(ranks, [](const Log& log) { return log.updates.size(); });
  const bool has_job_numbers =
      std::ranges::all_of(starts, [](const Log* log) { return job_number(*log).has_value(); });
  std::map<std::int64_t, std::vector<const Log*>> launches;
  std::vector<const Log*> unnumbered;
  for (const Rank& rank : ranks) {
    for (const Log& log : rank.logs) {
      if (!has_job_numbers) {
        launches[static_cast<std::int64_t>(launch_among(log, starts))].push_back(&log);
      } else if (const std::optional<std::int64_t> number = job_number(log)) {
        launches[*number].push_back(&log);
      } else {
        unnumbered.push_back(&log);
      }
    }
  }
  std::vector<std::vector<const Log*>> all;
  all.reserve(launches.size());
  for (auto& [number, logs] : launches) all.push_back(std::move(logs));
  if (all.empty() && !unnumbered.empty()) all.emplace_back();
  for (const Log* log : unnumbered) all.back().push_back(log);
  return all;
}

}  // namespace ampscope
