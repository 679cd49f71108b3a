#include "analyzers/replay/workload.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <span>

#include "analyzers/base/statistics.hpp"
#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope {
namespace {

constexpr std::size_t kMostSteps = 101;
constexpr std::size_t kMostSampledSteps = 20;
constexpr std::size_t kMostUsualSteps = 2000;

double real(std::int64_t number) { return static_cast<double>(number); }

/// A step of one rank.
struct Place {
  const Rank* rank = nullptr;
  StepIndex index;
};

/// The same with its collectives unpacked, which is too much to hold for every rank at once.
struct StepView {
  const Rank* rank = nullptr;
  const Step* step = nullptr;
  Split split;
  std::vector<Collective> reductions;  ///< Of its last round.
  std::vector<Collective> others;
  IntervalSet link_busy;
};

std::optional<StepView> view_of(Place place, int rounds) {
  const Rank& rank = *place.rank;
  const Step& step = rank[place.index];
  const auto split = rank.split_of(place.index.get());
  if (step.cut_short || step.replays > 0 || !split) return std::nullopt;
  StepView view{&rank, &step, *split};
  std::vector<Interval> busy;
  for (const Collective& each : rank.collectives.launched_in(step.host)) {
    // On one rank, NCCL runs no kernel.
    if (!each.measured() && each.ranks != 1) continue;
    const bool reduces = each.reduces_gradients() && each.op == CollectiveOp::allreduce;
    (reduces ? view.reductions : view.others).push_back(each);
    busy.push_back(each.time);
  }
  view.reductions.erase(view.reductions.begin(),
                        view.reductions.end() - std::ssize(view.reductions) / rounds);
  view.link_busy = IntervalSet(std::move(busy));
  return view.reductions.empty() ? std::nullopt : std::optional(std::move(view));
}

/// Compute that paused beside a reduction, and went on before it ended, did not wait for it: a GPU waited for
/// its host, or a CPU was launching a bucket. Only after the last launch does a CPU wait for several in turn.
Nanoseconds host_gaps_in(const Collective& each, const Collective& last) {
  return each.device || each.time.end < last.ready ? each.time.length() - each.hidden - each.awaited : 0;
}

class Extractor {
 public:
  Extractor(const Run& run, const std::optional<Exposure>& exposure) : run_(run) {
    if (!exposure) return;
    result_.rounds = exposure->rounds;
    result_.has_closure = exposure->has_closure;
    result_.other_exposed = real(exposure->other);
  }

  std::optional<Workload> extract() {
    choose_steps();
    if (steps_.empty()) return std::nullopt;
    read_settings();
    result_.fit = fit_link(run_, result_.on_gpu);
    slowdown_ = result_.slowdown(result_.fit ? std::optional(result_.fit->link) : std::nullopt);
    read_gradients();
    read_buckets();
    find_rule();
    for (const auto& places : steps_) {
      auto& step = result_.steps.emplace_back();
      for (const Place place : places) step.push_back(work_of(view_at(place)));
    }
    return std::move(result_);
  }

 private:
  StepView view_at(Place place) const { return *view_of(place, result_.rounds); }

  void choose_steps() {
    std::map<std::int64_t, std::vector<Place>> steady;
    for (const Rank& rank : run_.ranks) {
      for (std::size_t index = 0; index < rank.steps.size(); ++index) {
        if (rank.steps[index].steady) steady[rank.steps[index].number].push_back({&rank, StepIndex(index)});
      }
    }
    // An odd stride does not fall into step with what a job does every other step, or every tenth.
    std::size_t stride = (steady.size() / kMostSteps) | 1;
    if (stride % 5 == 0) stride += 2;
    std::size_t position = 0;
    for (auto& [number, places] : steady) {
      if (position++ % stride != 0) continue;
      std::erase_if(places, [this](Place place) { return !view_of(place, result_.rounds); });
      if (!places.empty()) steps_.push_back(std::move(places));
    }
  }

  void read_settings() {
    const auto& fullest = *std::ranges::max_element(steps_, {}, &std::vector<Place>::size);
    const StepView first = view_at(fullest.front());
    const Collective& largest = *std::ranges::max_element(first.reductions, {}, &Collective::bytes);
    const std::optional<Match> match = run_.match_of(largest);
    result_.ranks_traced = static_cast<int>(fullest.size());
    result_.ranks = std::max(1, (match && match->ranks ? match->ranks : largest.ranks)
                                    .value_or(run_.world_size.value_or(std::max(2, result_.ranks_traced))));
    result_.comm_dtype = run_.text(largest.dtype);
    result_.job = run_.job;
    result_.on_gpu = first.rank->main_lane()->device.has_value();
    constexpr std::int64_t kMostMicroBatches = 1 << 20;
    if (run_.job.micro_batches <= kMostMicroBatches) result_.micro_batches = run_.job.micro_batches;

    std::vector<double> slowdowns;
    for (const Place place : fullest) {
      if (const auto slowdown = place.rank->main_lane()->overlap_slowdown) slowdowns.push_back(*slowdown);
    }
    if (!slowdowns.empty()) result_.measured_slowdown = std::max(1.0, *median(slowdowns));
  }

  /// The work done in a stretch of a step.
  double work_in(const StepView& view, Interval time) const {
    if (time.length() <= 0) return 0;
    return real(time.length()) - (1 - 1 / slowdown_) * real(view.link_busy.length_within(time));
  }

  /// Names a parameter in every step: by its position in the model, or else by its place among the step's
  /// marks.
  using ParameterKey = std::pair<std::optional<int>, int>;
  static ParameterKey key_of(const GradientMark& mark) { return {mark.parameter, mark.place_from_last}; }

  /// Each step's marks, one for each parameter, in the order of arrival.
  static std::map<std::int64_t, std::vector<const GradientMark*>> marks_by_step(const Rank& rank) {
    std::map<std::int64_t, std::map<ParameterKey, const GradientMark*>> latest;
    for (const GradientMark& gradient : rank.gradients) {
      if (latest.size() < kMostSampledSteps || latest.contains(gradient.step))
        latest[gradient.step][key_of(gradient)] = &gradient;
    }
    std::map<std::int64_t, std::vector<const GradientMark*>> marks;
    for (const auto& [step, gradients] : latest) {
      for (const auto& [index, gradient] : gradients) marks[step].push_back(gradient);
      // A GPU gives neighbours one time, and the rank's list keeps them in the host's order.
      std::ranges::sort(marks[step]);
    }
    return marks;
  }

  /// A profiler shows the gradients of every micro-batch. False unless the last of them fill the buckets.
  bool keep_the_reduced(std::vector<const GradientMark*>& marks, const StepView& view) const {
    std::int64_t left = 0;
    for (const Collective& each : view.reductions) {
      const auto type = canonical_dtype(run_.text(each.dtype));
      left = saturating_add(left, type ? each.bytes.value_or(0) / type->bytes : 0);
    }
    auto first = marks.end();
    while (left > 0 && first != marks.begin())
      left -= std::max<std::int64_t>(0, (*--first)->elements.value_or(0));
    marks.erase(marks.begin(), first);
    return left == 0 && !marks.empty();
  }

  void read_gradients() {
    std::map<ParameterKey, std::vector<double>> shares;
    std::vector<const GradientMark*> order;
    for (const Rank& rank : run_.ranks) {
      std::vector<double> windows;

      for (auto& [number, marks] : marks_by_step(rank)) {
        const Step* step = rank.find_step(number);
        if (step == nullptr) continue;
        const auto view = view_of({&rank, StepIndex(step - rank.steps.data())}, result_.rounds);
        if (!view || (!marks.front()->parameter && !keep_the_reduced(marks, *view))) continue;
        const double window = work_in(*view, {marks.front()->time, marks.back()->time});
        for (const GradientMark* mark : marks) {
          shares[key_of(*mark)].push_back(
              window > 0 ? work_in(*view, {marks.front()->time, mark->time}) / window : 1);
        }
        if (marks.size() > order.size()) order = marks;
        windows.push_back(window / pace_of(*view));
      }
      if (!windows.empty()) windows_[&rank] = *median(windows);
    }
    gradients_imported_ = !order.empty() && !order.front()->parameter;
    for (const GradientMark* mark : order) {
      const auto type = canonical_dtype(run_.text(mark->dtype));
      const auto wire = canonical_dtype(result_.comm_dtype);
      const double elements = real(mark->elements.value_or(mark->bytes / (wire ? wire->bytes : 1)));
      // A profiler does not show the model's order, which is mostly the reverse of arrival.
      const int parameter = mark->parameter.value_or(mark->place_from_last);
      result_.gradients.push_back({.elements = elements,
                                   .bytes = real(mark->bytes),
                                   .own_bytes = type ? elements * type->bytes : real(mark->bytes),
                                   .ready = *median(shares[key_of(*mark)]),
                                   .dtype = mark->dtype,
                                   .parameter = parameter});
    }
  }

  /// What a step's window grows with. The sampled steps are early ones, and may be at another pace.
  static double pace_of(const StepView& view) {
    return real(std::max<Nanoseconds>(1, view.step->phases[Phase::backward]));
  }

  /// Fusion by timing gives steps different buckets, so this takes the commonest.
  std::vector<Place> usual_steps() const {
    std::map<std::vector<std::optional<std::int64_t>>, std::vector<Place>> by_sizes;
    for (const auto& places : steps_) {
      for (const Place place : places) {
        const StepView view = view_at(place);
        std::vector<std::optional<std::int64_t>> sizes;
        sizes.reserve(view.reductions.size());
        for (const Collective& each : view.reductions) sizes.push_back(each.bytes);
        by_sizes[sizes].push_back(place);
      }
    }
    const std::vector<Place>& all =
        std::ranges::max_element(by_sizes, {}, [](const auto& each) { return each.second.size(); })->second;
    std::vector<Place> sample;
    for (std::size_t index = 0; index < all.size(); index += all.size() / kMostUsualSteps | 1)
      sample.push_back(all[index]);
    return sample;
  }

  static Interval launches_of(const StepView& view) {
    return {view.reductions.front().ready, view.reductions.back().ready};
  }

  /// A collective's time on the link: what it neither waited for other ranks nor for the one before.
  double service_time(const StepView& view, std::size_t position) const {
    const Collective& each = view.reductions[position];
    Nanoseconds start = each.time.start + run_.wait_in(each).value_or(0);
    for (const Collective& before : std::span(view.reductions).first(position))
      start = std::max(start, before.time.end);
    return real(std::max<Nanoseconds>(0, each.time.end - start));
  }

  void read_buckets() {
    const std::vector<Place> usual = usual_steps();
    const StepView model = view_at(usual.front());
    result_.sizes_known =
        (result_.fit || result_.ranks == 1) &&
        std::ranges::all_of(model.reductions, [](const Collective& each) { return each.bytes > 0; });
    std::vector<std::vector<double>> shares(model.reductions.size());
    std::vector<std::vector<double>> times(model.reductions.size());
    for (const Place place : usual) {
      const StepView view = view_at(place);
      const double window = window_of(view);
      for (std::size_t position = 0; position < view.reductions.size(); ++position) {
        const double before_last = work_in(view, {view.reductions[position].ready, launches_of(view).end});
        shares[position].push_back(1 - std::min(1.0, share(before_last, window)));
        if (!result_.sizes_known) times[position].push_back(service_time(view, position));
      }
    }
    for (std::size_t position = 0; position < model.reductions.size(); ++position) {
      const Collective& each = model.reductions[position];
      const auto type = canonical_dtype(run_.text(each.dtype));
      const double bytes = result_.sizes_known ? real(*each.bytes) : *median(times[position]);
      result_.buckets.push_back({.elements = type ? bytes / type->bytes : 0,
                                 .bytes = bytes,
                                 .own_bytes = bytes,
                                 .ready = *median(shares[position])});
    }
    if (!result_.sizes_known) {
      const double factor = bus_factor(CollectiveOp::allreduce, std::max(2, result_.ranks)).value_or(1);
      result_.fit = LinkFit{LinkModel::straight(0, 1e9 * factor, result_.ranks)};
    }
    for (const Collective& each : model.others)
      result_.others.push_back({each.op, real(each.bytes.value_or(0))});
  }

  /// DDP then reduces an integer for each parameter. The buckets need not show it: there may be only one.
  bool finds_unused_parameters() const {
    return std::ranges::any_of(view_at(steps_.front().front()).others, [this](const Collective& each) {
      return each.op == CollectiveOp::allreduce && run_.text(each.dtype) == "int32" &&
             each.bytes == 4 * std::ssize(result_.gradients);
    });
  }

  /// A rule is believed only if it gives the buckets that were seen. Compression such as PowerSGD's, and
  /// parameters that get no gradient, defeat it.
  void find_rule() {
    if (result_.gradients.empty() || !result_.sizes_known) return;
    const auto sizes = [](const std::vector<Payload>& payloads) {
      std::vector<double> bytes(payloads.size());
      std::ranges::transform(payloads, bytes.begin(), &Payload::bytes);
      std::ranges::sort(bytes);
      return bytes;
    };
    const std::vector<double> recorded = sizes(result_.buckets);
    const auto cap = run_.job.bucket_size;
    if (run_.job.reduction != Reduction::ddp || !cap) {
      const auto total = [](const auto& bytes) { return std::reduce(bytes.begin(), bytes.end()); };
      const double cast = share(total(recorded), total(sizes(result_.gradients)));
      // Imported gradients match the buckets in elements, and do not say that they were cast.
      if (cast != 1 && !gradients_imported_) return;
      for (Payload& gradient : result_.gradients) gradient.bytes *= cast;
      result_.rule =
          BucketRule{.order = finds_unused_parameters() ? BucketOrder::definition : BucketOrder::arrival};
      return;
    }
    for (const BucketOrder order : {BucketOrder::arrival, BucketOrder::definition}) {
      if (order == BucketOrder::arrival && finds_unused_parameters()) continue;
      const BucketRule rule{*cap, run_.job.first_bucket_size.value_or(*cap), order};
      if (result_.rule || sizes(fill_buckets(result_.gradients, rule)) != recorded) continue;
      result_.rule = rule;
    }
  }

  /// Without marks, only the buckets show how gradients are spread.
  double window_of(const StepView& view) const {
    const auto marked = windows_.find(view.rank);
    return marked != windows_.end() ? marked->second * pace_of(view) : work_in(view, launches_of(view));
  }

  RankWork work_of(const StepView& view) const {
    const Collective& last = view.reductions.back();
    Nanoseconds gaps = 0;
    for (const Collective& each : view.reductions) gaps += host_gaps_in(each, last);
    const Nanoseconds waited = std::max<Nanoseconds>(0, view.split.exposed_comm - result_.rounds * gaps);
    const double own = real(view.step->time.length() - waited);
    const double total = own - (1 - 1 / slowdown_) * real(view.split.overlapped);

    const double trailing = std::min(total, real(last.hidden) / slowdown_ + real(host_gaps_in(last, last)));
    const TimeBy<Phase>& phases = view.step->phases;
    const double passes = real(phases[Phase::data] + phases[Phase::forward] + phases[Phase::backward]);
    return {
        .rank = view.rank->number,
        .total = total,
        .window = std::min(window_of(view), total - trailing),
        .trailing = trailing,
        .micro_batch = std::max(0.0, passes - (own - total) - trailing) / result_.micro_batches.value_or(1)};
  }

  const Run& run_;
  Workload result_;
  std::vector<std::vector<Place>> steps_;
  std::map<const Rank*, double> windows_;  ///< As a share of the pace.
  double slowdown_ = 1;
  bool gradients_imported_ = false;
};

}  // namespace

double Workload::slowdown(const std::optional<LinkModel>& link) const {
  if (on_gpu) return measured_slowdown.value_or(1);
  if (!link || !sizes_known) return 1;
  // On a CPU, TCP and the sum take time from the cores that compute: at most an equal share.
  constexpr double kHostSecondsPerByte = 2e-9;
  return 1 / (1 - std::min(0.5, link->rate() * kHostSecondsPerByte));
}

std::optional<Workload> extract_workload(const Run& run, const std::optional<Exposure>& exposure) {
  // The allreduces of a sharded job are only a part of its gradients' way.
  if (run.job.sharding && run.job.sharding != Sharding::zero0) return std::nullopt;
  return Extractor(run, exposure).extract();
}

}  // namespace ampscope
