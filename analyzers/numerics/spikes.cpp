#include "analyzers/numerics/spikes.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <set>
#include <span>

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

constexpr std::size_t kWindow = 128;
constexpr std::size_t kLevelWindow = 9;
constexpr std::size_t kCalmReadings = 3;
constexpr double kNearZero = 1e-5;

double level_of(std::span<const Reading> readings, double fraction = 0.5) {
  std::vector<double> values;
  for (const Reading& each : readings) {
    if (std::isfinite(each.value)) values.push_back(each.value);
  }
  return quantile(std::move(values), fraction).value_or(0);
}

/// The last values that were no spike.
class Baseline {
 public:
  void add(double value) {
    values_.push_back(value);
    if (values_.size() > kWindow) values_.pop_front();
  }

  std::size_t size() const { return values_.size(); }
  bool is_known() const { return values_.size() >= kFewestReadingsBeforeASpike; }
  double highest() const { return std::ranges::max(values_); }
  bool is_positive() const { return std::ranges::min(values_) > 0; }

  double usual_highest() const { return *quantile(std::vector(values_.begin(), values_.end()), 0.9); }

  double level() const {
    const auto count = static_cast<std::ptrdiff_t>(std::min(kLevelWindow, values_.size()));
    return median(std::vector(values_.end() - count, values_.end()))
        .value_or(std::numeric_limits<double>::quiet_NaN());
  }

  /// From the differences between neighbours, which a falling trend does not inflate. It is widened while
  /// there are few of them.
  double deviation(auto transform) const {
    std::vector<double> squares;
    for (std::size_t index = 1; index < values_.size(); ++index)
      squares.push_back(std::pow(transform(values_[index]) - transform(values_[index - 1]), 2));
    // An outlier that came too early to be judged makes two differences that dwarf the rest.
    std::ranges::partial_sort(squares, squares.begin() + 2, std::greater());
    const double rest = std::accumulate(squares.begin() + 2, squares.end(), 0.0);
    const double sum = squares[0] > 1000 * rest && rest > 0 ? rest : rest + squares[0] + squares[1];
    const auto count = static_cast<double>(values_.size());
    return std::sqrt(sum / (2 * (count - 1))) * (1 + 4 / count);
  }

 private:
  std::deque<double> values_;
};

/// One rank's part in a spike.
struct Excursion {
  RankNumber rank;
  Spike spike;
  std::int64_t last_step = 0;
};

class CurveSearch {
 public:
  CurveSearch(std::span<const Reading> readings, Signal signal) : signal_(signal) {
    // A value that is not finite in a skipped step is an overflow, and has findings of its own.
    std::ranges::copy_if(readings, std::back_inserter(readings_),
                         [](const Reading& each) { return std::isfinite(each.value) || each.applied; });
    initial_ = std::abs(level_of(std::span(readings_).first(std::min<std::size_t>(3, readings_.size()))));
    starts_at_zero_ = !readings_.empty() && std::abs(readings_.front().value) < kNearZero;
  }

  std::vector<Excursion> find(bool may_drift) {
    std::vector<Excursion> found;
    for (std::size_t index = 0; index < readings_.size();) {
      if (stands_out(index)) {
        index += static_cast<std::size_t>(found.emplace_back(follow(index)).spike.readings);
      } else {
        baseline_.add(readings_[index++].value);
      }
    }
    const bool ends_high =
        std::ranges::any_of(found, [](const auto& each) { return each.spike.recovered == false; });
    if (may_drift && !ends_high && !starts_at_zero_) add_slow_rise(found);
    return found;
  }

 private:
  double least_rise(double level) const {
    return signal_ == Signal::loss
               ? std::max({kSpikeRise * std::abs(level), 0.02 * initial_, starts_at_zero_ ? 0.1 : 0})
               : std::max(9 * level, initial_);
  }

  /// The first values are judged by their neighbours on both sides, since a loss begins high.
  bool stands_out_early(std::size_t index) const {
    if (index == 0 || index + kFewestReadingsBeforeASpike >= readings_.size() || starts_at_zero_)
      return false;
    const double later = level_of(std::span(readings_).subspan(index + 1, kFewestReadingsBeforeASpike));
    return baseline_.size() > 0 && baseline_.is_positive() &&
           readings_[index].value > 100 * std::max(later, baseline_.highest());
  }

  bool stands_out(std::size_t index) const {
    const double value = readings_[index].value;
    if (!std::isfinite(value)) return true;
    if (!baseline_.is_known()) return stands_out_early(index);
    const double level = baseline_.level();
    if (value - level <= least_rise(level) ||
        value - level <= kSpikeDeviations * baseline_.deviation(std::identity()))
      return false;
    // A small loss varies by factors, with a long tail that six deviations do not cover.
    return !baseline_.is_positive() ||
           value > (baseline_.size() < kWindow ? 1000 : 10) * baseline_.highest() ||
           std::log(value / level) > 5 * baseline_.deviation([](double each) { return std::log(each); });
  }

  Excursion follow(std::size_t first) {
    const double level = baseline_.level();
    double calm = std::numeric_limits<double>::max();
    double settled = calm;
    if (baseline_.is_known()) {
      // The values that led up to a spike widen the deviation, so that it alone would call a high level calm.
      const double noise =
          std::min(3 * baseline_.deviation(std::identity()), 2 * std::abs(baseline_.usual_highest()));
      calm = level + std::max(noise, least_rise(level));
      settled = level + std::max(noise / 3, least_rise(level));
    }
    std::size_t end = first + 1;
    for (std::size_t next = end; next < readings_.size() && next - end < kCalmReadings; ++next) {
      if (!(readings_[next].value <= calm && std::isfinite(readings_[next].value))) end = next + 1;
    }
    // A long spike fades, and dips below that limit long before its level is back.
    const auto is_still_high = [&] {
      return level_of(std::span(readings_).subspan(end, kLevelWindow)) > settled;
    };
    while (end - first > kWindow / 4 && end + kLevelWindow <= readings_.size() && is_still_high())
      end += end + kLevelWindow == readings_.size() ? kLevelWindow : 1;
    return excursion(first, end, level);
  }

  Excursion excursion(std::size_t first, std::size_t end, double level) const {
    Spike spike{.signal = signal_,
                .step = readings_[first].step,
                .usual = level,
                .first = readings_[first].value,
                .peak = readings_[first].value,
                .last = readings_[end - 1].value,
                .readings = static_cast<std::int64_t>(end - first)};
    for (const Reading& each : std::span(readings_).subspan(first, end - first)) {
      if (std::isfinite(spike.peak) && !(each.value <= spike.peak)) spike.peak = each.value;
      spike.applied = spike.applied || each.applied;
    }
    if (end < readings_.size()) {
      spike.recovered = true;
      spike.recovered_at = readings_[end].step;
    } else if (spike.readings >= (std::isfinite(spike.last) ? kLastingReadings : 2)) {
      spike.recovered = false;
    }
    return {.spike = spike, .last_step = readings_[end - 1].step};
  }

  /// A loss may also climb so steadily that no one step stands out.
  void add_slow_rise(std::vector<Excursion>& found) const {
    const std::size_t width = std::max<std::size_t>(16, readings_.size() / 50);
    std::vector<double> levels;  // The last first.
    for (std::size_t end = readings_.size(); end >= width; end -= width)
      levels.push_back(level_of(std::span(readings_).subspan(end - width, width)));
    if (levels.size() < 3) return;
    const double best = std::ranges::min(levels);
    const double rise = levels.front() - best;
    if (best <= 0 || rise < kDivergedRise * best || rise < kSlowRiseOfFirstLoss * initial_) return;
    // Noise alone takes one median far above another. So most of the last values must be far above most of
    // the best.
    const auto block = [&](std::ptrdiff_t place) {
      return std::span(readings_).subspan(readings_.size() - static_cast<std::size_t>(place + 1) * width,
                                          width);
    };
    const auto lowest = block(std::ranges::min_element(levels) - levels.begin());
    if (level_of(block(0), 0.1) < kSlowRiseMargin * level_of(lowest, 0.9)) return;
    const auto calm = std::ranges::find_if(levels, [&](double level) { return level <= best + rise / 10; });
    std::size_t first = readings_.size() - static_cast<std::size_t>(calm - levels.begin()) * width;
    // A checkpoint must be from before the rise, which began when the loss was last among its best values.
    for (const double low = level_of(lowest, 0.25); first > 1 && !(readings_[first - 1].value <= low);)
      --first;
    std::erase_if(found, [&](const Excursion& each) {
      return each.spike.step >= readings_[first].step && std::isfinite(each.spike.peak);
    });
    found.emplace_back(excursion(first, readings_.size(), best)).spike.last = levels.front();
  }

  Signal signal_;
  std::vector<Reading> readings_;
  double initial_ = 0;
  /// As in reinforcement learning, where the loss is a penalty that is meant to grow.
  bool starts_at_zero_ = false;
  Baseline baseline_;
};

double higher(double left, double right) { return !std::isfinite(left) || right <= left ? left : right; }

/// The excursions overlap, and come in order.
Spike join(std::span<const Excursion> parts, int ranks_seen, bool is_one_rank) {
  Spike spike = parts.front().spike;
  std::set<RankNumber> reached;
  for (const auto& [rank, part, last_step] : parts) {
    reached.insert(rank);
    if (part.step == spike.step) {
      spike.first_ranks.push_back(rank);
      spike.first = higher(spike.first, part.first);
    }
    spike.peak = higher(spike.peak, part.peak);
    spike.applied = spike.applied || part.applied;
    spike.readings = std::max(spike.readings, part.readings);
    spike.recovered_at = std::max(spike.recovered_at, part.recovered_at);
    if (part.recovered == true || spike.recovered == false) continue;
    spike.recovered = part.recovered;
    spike.last = part.last;
  }
  if (spike.recovered != true) spike.recovered_at.reset();
  spike.ranks_reached = static_cast<int>(reached.size());
  spike.ranks_seen = ranks_seen;

  // Each rank has a batch of its own, and all have the same weights. An allreduce gives all the same norm.
  const bool began_on_some = 2 * std::ssize(spike.first_ranks) <= ranks_seen;
  const bool was_brief = spike.recovered == true && spike.recovered_at && spike.readings == 1;
  if (spike.signal == Signal::loss &&
      (began_on_some ? spike.first == spike.peak || !std::isfinite(spike.first) ||
                           spike.first > 2 * spike.usual || was_brief
                     : was_brief && ranks_seen == 1)) {
    spike.cause = Cause::bad_batch;
  } else if (spike.signal == Signal::loss && (spike.readings > 1 || ranks_seen > 1)) {
    spike.cause = Cause::divergence;
  }
  // A log has the mean over ranks, whichever of them printed it.
  if ((ranks_seen == 1 || spike.cause != Cause::bad_batch) && !is_one_rank) spike.first_ranks.clear();
  return spike;
}

/// Those of all ranks under one scaler, by step.
std::vector<Excursion> excursions_of_ranks(const std::vector<Curve>& curves, int scaler, Signal signal,
                                           bool may_drift) {
  std::vector<Excursion> parts;
  for (const Curve& curve : curves) {
    if (curve.scaler != scaler) continue;
    for (Excursion& each : CurveSearch(curve.readings, signal).find(may_drift)) {
      each.rank = curve.rank;
      each.spike.scaler = scaler;
      parts.push_back(std::move(each));
    }
  }
  std::ranges::stable_sort(parts, {}, [](const Excursion& each) { return each.spike.step; });
  return parts;
}

int ranks_with(const std::vector<Curve>& curves, int scaler) {
  return static_cast<int>(std::ranges::count(curves, scaler, &Curve::scaler));
}

std::vector<Spike> spikes_of_norms(const std::vector<Curve>& curves, const Run& run) {
  std::set<int> scalers;
  for (const Curve& curve : curves) scalers.insert(curve.scaler);
  std::vector<Spike> spikes;
  for (const int scaler : scalers) {
    const std::vector<Excursion> parts = excursions_of_ranks(curves, scaler, Signal::gradient_norm, false);
    for (std::size_t first = 0, end = 0; first < parts.size(); first = end) {
      for (std::int64_t reach = parts[first].last_step;
           end < parts.size() && parts[end].spike.step - 2 <= reach; ++end)
        reach = std::max(reach, parts[end].last_step);
      spikes.push_back(join(std::span(parts).subspan(first, end - first), ranks_with(curves, scaler),
                            run.world_size == 1));
    }
  }
  return spikes;
}

/// The job's loss has the figures, and the ranks' own losses say where it began, and so why.
Spike placed_on_ranks(Excursion whole, std::vector<Excursion> parts, int ranks_seen, const Run& run) {
  if (ranks_seen == 0) {
    whole.rank = run.ranks.front().number;
    return join({&whole, 1}, 1, run.world_size == 1);
  }
  std::erase_if(parts, [&whole](const Excursion& each) {
    return each.spike.step > whole.last_step || each.last_step + 2 < whole.spike.step;
  });
  Spike spike = whole.spike;
  spike.ranks_seen = ranks_seen;
  if (parts.empty()) {
    // The mean is calmer than any one rank's loss, so it shows a rise on all ranks that none shows alone.
    spike.ranks_reached = ranks_seen;
    spike.cause = spike.readings > 1 ? Cause::divergence : Cause::unknown;
    return spike;
  }
  const Spike of_ranks = join(parts, ranks_seen, false);
  spike.first_ranks = of_ranks.first_ranks;
  spike.ranks_reached = of_ranks.ranks_reached;
  spike.cause = of_ranks.cause;
  return spike;
}

std::vector<Spike> spikes_of_losses(const Learning& learning, const Run& run) {
  // A slow rise can be judged only against the loss that the run began with, and the losses of adversaries
  // rise and fall by design.
  const bool may_drift = learning.losses.size() == 1 && std::ranges::none_of(run.ranks, &Rank::begins_midway);
  std::vector<Spike> spikes;
  for (const JobLoss& loss : learning.losses) {
    std::vector<Excursion> found = CurveSearch(loss.readings, Signal::loss).find(may_drift);
    if (found.empty()) continue;
    const auto parts = excursions_of_ranks(learning.rank_losses, loss.scaler, Signal::loss, may_drift);
    for (Excursion& whole : found) {
      whole.spike.scaler = loss.scaler;
      spikes.push_back(placed_on_ranks(whole, parts, ranks_with(learning.rank_losses, loss.scaler), run));
    }
  }
  return spikes;
}

/// The losses of adversaries, such as a GAN's, swing by design: one falls to nearly 0, and jumps back when
/// the other catches up. So among several losses, only a value far above where any began is a spike.
void drop_swings(std::vector<Spike>& spikes, const Learning& learning) {
  std::map<Signal, double> highest_first;
  const auto see = [&highest_first](Signal signal, const std::vector<Reading>& readings) {
    const auto first = std::span(readings).first(std::min<std::size_t>(3, readings.size()));
    highest_first[signal] = std::max(highest_first[signal], std::abs(level_of(first)));
  };
  for (const JobLoss& loss : learning.losses) see(Signal::loss, loss.readings);
  for (const Curve& norm : learning.norms) see(Signal::gradient_norm, norm.readings);
  std::erase_if(spikes,
                [&](const Spike& each) { return each.peak < kRiseAmongLosses * highest_first[each.signal]; });
}

bool covers(const Spike& spike, const Spike& other) {
  return spike.scaler == other.scaler && spike.step <= other.step &&
         (!spike.recovered_at || other.step <= *spike.recovered_at);
}

}  // namespace

std::vector<Spike> find_spikes(const Run& run, const Learning& learning) {
  std::vector<Spike> spikes = spikes_of_losses(learning, run);
  for (Spike& norm : spikes_of_norms(learning.norms, run)) {
    const bool is_finite = std::isfinite(norm.peak);
    if (std::ranges::any_of(spikes, [&](const Spike& loss) {
          return covers(loss, norm) && (is_finite || !std::isfinite(loss.peak));
        }))
      continue;
    // Gradients that were not finite spoil the weights, and with them every later loss.
    if (!std::isfinite(norm.first))
      std::erase_if(spikes, [&](const Spike& loss) { return covers(norm, loss); });
    if (!is_finite || std::ranges::none_of(spikes, [&](const Spike& loss) { return covers(norm, loss); }))
      spikes.push_back(std::move(norm));
  }
  if (learning.losses.size() > 1) drop_swings(spikes, learning);
  std::ranges::stable_sort(spikes, {}, &Spike::step);
  for (Spike& spike : spikes) {
    spike.saved_batch = saved_batch_of(run, spike.step, spike.first_ranks);
    const JobLoss* loss = learning.loss_of(spike.scaler);
    if (loss != nullptr && learning.losses.size() > 1) spike.name = loss->name;
  }
  return spikes;
}

std::string saved_batch_of(const Run& run, std::int64_t step, const std::vector<RankNumber>& ranks) {
  for (const Rank& rank : run.ranks) {
    const std::vector<SavedBatch>& batches = rank.numerics.saved_batches;
    const auto found = std::ranges::find(batches, step, &SavedBatch::step);
    if (found != batches.end() && (ranks.empty() || std::ranges::count(ranks, rank.number) > 0))
      return found->path;
  }
  return {};
}

}  // namespace ampscope
