#include "analyzers/measure/communication.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

double real(std::int64_t number) { return static_cast<double>(number); }

/// Over all steps and ranks.
struct Sums {
  double count = 0;
  double bytes = 0;
  double wait = 0;
  double transfer = 0;
  double hidden = 0;
  double exposed = 0;
  bool sizes_known = true;
  bool matched = false;
  bool timed = false;
  bool guessed = false;

  void add_size(const Collective& each) {
    ++count;
    bytes += real(each.bytes.value_or(0));
    sizes_known = sizes_known && (each.bytes || each.op == CollectiveOp::barrier);
    guessed = guessed || (!each.purpose_known && each.purpose != Purpose::other);
  }

  void add_times(const Collective& each, std::optional<Nanoseconds> waited, double its_exposure) {
    timed = true;
    matched = matched || waited;
    wait += real(waited.value_or(0));
    transfer += real(each.time.length() - waited.value_or(0));
    hidden += real(each.hidden);
    exposed += its_exposure;
  }

  Traffic mean(Purpose purpose, double steps, double timed_steps) const {
    const auto time = [&](double sum) {
      return timed ? std::optional(std::llround(sum / timed_steps)) : std::nullopt;
    };
    return {purpose,
            count / steps,
            sizes_known ? std::optional(std::llround(bytes / steps)) : std::nullopt,
            matched ? time(wait) : std::nullopt,
            time(transfer),
            time(exposed),
            guessed};
  }

  std::optional<ExposureReason> reason() const {
    using enum ExposureReason;
    if (!timed) return std::nullopt;
    if (exposed < (wait + transfer) / 10) return ExposureReason::hidden;
    // Compute hides the start of a collective, which is where the waiting is.
    if (wait - this->hidden > transfer) return late_rank;
    return this->hidden < transfer / 10 ? not_overlapped : longer_than_compute;
  }
};

struct UnitSums : Sums {
  std::size_t order = 0;
  double steps = 0;
  double timed_steps = 0;
  const Step* last_step = nullptr;
};

/// Divides a step's exposed comm between its collectives. Each has its unhidden time, and those that are in
/// flight together share theirs. A message that is merely posted gives way to a collective that holds the
/// rank up.
std::vector<double> exposure_of_each(const std::vector<Collective>& collectives, const Split& split) {
  std::vector<std::pair<Nanoseconds, std::size_t>> by_end;
  for (std::size_t index = 0; index < collectives.size(); ++index) {
    if (collectives[index].measured()) by_end.emplace_back(collectives[index].time.end, index);
  }
  std::ranges::sort(by_end);
  std::vector<double> parts(collectives.size());
  double sum = 0;
  std::optional<Nanoseconds> counted_until;
  for (const auto& [end, index] : by_end) {
    const Collective& each = collectives[index];
    // What it has to itself is its last stretch, after those that ended before it.
    const Nanoseconds own = end - std::max(each.time.start, counted_until.value_or(each.time.start));
    const Nanoseconds gaps = each.time.length() - each.hidden - each.awaited;
    parts[index] =
        real(std::min(own, each.awaited)) +
        real(gaps) * share(std::max<Nanoseconds>(0, own - each.awaited), each.time.length() - each.awaited);
    sum += parts[index];
    counted_until = end;
  }
  for (double& part : parts) part *= share(split.exposed_comm, sum);
  return parts;
}

class Meter {
 public:
  explicit Meter(const Run& run) : run_(run) {}

  void add(const Rank& rank, const Step& step, const std::optional<Split>& split) {
    ++steps_;
    timed_steps_ += split ? 1 : 0;
    const std::vector<Collective> collectives = rank.collectives.launched_in(step.host);
    const std::vector<double> exposed = split ? exposure_of_each(collectives, *split) : std::vector<double>();
    for (std::size_t index = 0; index < collectives.size(); ++index) {
      const Collective& each = collectives[index];
      const std::optional<Match> match = run_.match_of(each);
      for (Sums* sums : {&purposes_[each.purpose], sums_of_unit(each, step, split.has_value())}) {
        if (sums == nullptr) continue;
        sums->add_size(each);
        if (split && match) sums->add_times(each, match->wait_of(each.time.length()), exposed[index]);
      }
      if (each.purpose == Purpose::experts && each.match && each.bytes) {
        own_tokens_ += real(*each.bytes);
        most_tokens_ += real(*match->bytes);
      }
    }
  }

  Communication finish(QualityNotes& notes) const {
    Communication result;
    for (const auto& [purpose, sums] : purposes_) {
      result.by_purpose.push_back(sums.mean(purpose, steps_, timed_steps_));
      if (sums.guessed) notes.add("purposes_guessed");
    }
    result.by_unit.resize(units_.size());
    for (const auto& [key, sums] : units_)
      result.by_unit[sums.order] = {sums.mean(key.second, sums.steps, sums.timed_steps), run_.text(key.first),
                                    sums.reason()};
    if (own_tokens_ > 0) result.expert_imbalance = most_tokens_ / own_tokens_;
    return result;
  }

 private:
  Sums* sums_of_unit(const Collective& each, const Step& step, bool timed) {
    if (each.unit == kNoString) return nullptr;
    const auto [entry, is_new] = units_.try_emplace({each.unit, each.purpose});
    UnitSums& sums = entry->second;
    if (is_new) sums.order = units_.size() - 1;
    if (std::exchange(sums.last_step, &step) != &step) {
      ++sums.steps;
      sums.timed_steps += timed ? 1 : 0;
    }
    return &sums;
  }

  const Run& run_;
  double steps_ = 0;
  double timed_steps_ = 0;
  std::map<Purpose, Sums> purposes_;
  std::map<std::pair<StringId, Purpose>, UnitSums> units_;
  double own_tokens_ = 0;
  double most_tokens_ = 0;
};

}  // namespace

const Traffic* Communication::find(Purpose purpose) const {
  const auto found = std::ranges::find(by_purpose, purpose, &Traffic::purpose);
  return found != by_purpose.end() ? &*found : nullptr;
}

Communication measure_communication(const Run& run, QualityNotes& notes) {
  Meter meter(run);
  for (const Rank& rank : run.ranks) {
    for (std::size_t index = 0; index < rank.steps.size(); ++index) {
      if (rank.steps[index].is_steady_detail()) meter.add(rank, rank.steps[index], rank.split_of(index));
    }
  }
  return meter.finish(notes);
}

}  // namespace ampscope
