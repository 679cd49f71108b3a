#include "analyzers/replay/gradients.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "analyzers/base/statistics.hpp"
#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope {
namespace {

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
  std::vector<Collective> reductions;  ///< Of its last round.
  std::vector<Collective> others;
  IntervalSet link_busy;
  IntervalSet waits;
};

std::optional<StepView> view_of(Place place, int rounds) {
  const Rank& rank = *place.rank;
  const Step& step = rank[place.index];
  if (step.cut_short || step.replays > 0 || !rank.split_of(place.index.get())) return std::nullopt;
  StepView view{&rank, &step};
  std::vector<Interval> busy;
  std::vector<Interval> waits;
  for (const Collective& each : rank.collectives.launched_in(step.host)) {
    // On one rank, NCCL runs no kernel.
    if (!each.measured() && each.ranks != 1) continue;
    const bool reduces = each.reduces_gradients() && each.op == CollectiveOp::allreduce;
    (reduces ? view.reductions : view.others).push_back(each);
    busy.push_back(each.time);
    waits.push_back({each.time.end - each.awaited, each.time.end});
  }
  view.reductions.erase(view.reductions.begin(),
                        view.reductions.end() - std::ssize(view.reductions) / rounds);
  view.waits = IntervalSet(std::move(waits));
  view.link_busy = IntervalSet(std::move(busy)).without(view.waits);
  return view.reductions.empty() ? std::nullopt : std::optional(std::move(view));
}

class Reader {
 public:
  Reader(const Run& run, Workload& workload)
      : run_(run), result_(workload), slowdown_(workload.slowdown(workload.recorded_link())) {}

  void read() {
    for (StepGraph& graph : result_.steps)
      for_each_view(graph, [this](RankGraph&, Place place) { places_.push_back(place); });
    if (places_.empty()) return;
    const StepView first = view_at(places_.front());
    result_.comm_dtype = run_.text(std::ranges::max_element(first.reductions, {}, &Collective::bytes)->dtype);
    read_gradients();
    read_buckets();
    find_rule();
    for (auto* graphs : {&result_.steps, &result_.steps_with_modules}) {
      for (StepGraph& graph : *graphs)
        for_each_view(graph, [this](RankGraph& rank, Place place) {
          rank.gradient_window = window_of(view_at(place));
        });
    }
  }

 private:
  StepView view_at(Place place) const { return *view_of(place, result_.rounds); }

  void for_each_view(StepGraph& graph, auto visit) const {
    for (RankGraph& each : graph.ranks) {
      const Rank& rank = *run_.find_traced(each.number);
      const Step* step = graph.number ? rank.find_step(*graph.number) : nullptr;
      if (step == nullptr) continue;
      const Place place{&rank, StepIndex(step - rank.steps.data())};
      if (view_of(place, result_.rounds)) visit(each, place);
    }
  }

  /// The work done in a stretch of a step.
  double work_in(const StepView& view, Interval time) const {
    if (time.length() <= 0) return 0;
    return real(time.length() - view.waits.length_within(time)) -
           (1 - 1 / slowdown_) * real(view.link_busy.length_within(time));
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
    for (const Place place : places_) {
      const StepView view = view_at(place);
      std::vector<std::optional<std::int64_t>> sizes;
      sizes.reserve(view.reductions.size());
      for (const Collective& each : view.reductions) sizes.push_back(each.bytes);
      by_sizes[sizes].push_back(place);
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

  void read_buckets() {
    const std::vector<Place> usual = usual_steps();
    const StepView model = view_at(usual.front());
    std::vector<std::vector<double>> shares(model.reductions.size());
    for (const Place place : usual) {
      const StepView view = view_at(place);
      const double window = window_of(view);
      for (std::size_t position = 0; position < view.reductions.size(); ++position) {
        const double before_last = work_in(view, {view.reductions[position].ready, launches_of(view).end});
        shares[position].push_back(1 - std::min(1.0, share(before_last, window)));
      }
    }
    for (std::size_t position = 0; position < model.reductions.size(); ++position) {
      const Collective& each = model.reductions[position];
      const auto type = canonical_dtype(run_.text(each.dtype));
      const double bytes = real(each.bytes.value_or(0));
      result_.buckets.push_back({.elements = type ? bytes / type->bytes : 0,
                                 .bytes = bytes,
                                 .own_bytes = bytes,
                                 .ready = *median(shares[position])});
    }
    // As with CUDA_LAUNCH_BLOCKING, or a hook that waits.
    result_.waits_for_each_bucket =
        model.reductions.size() > 1 &&
        std::ranges::all_of(
            model.reductions,
            [](const Collective& each) { return each.timed && each.hidden == 0 && each.awaited > 0; }) &&
        result_.buckets.front().ready < 0.9;
  }

  /// DDP then reduces an integer for each parameter. The buckets need not show it: there may be only one.
  bool finds_unused_parameters() const {
    return std::ranges::any_of(view_at(places_.front()).others, [this](const Collective& each) {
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

  const Run& run_;
  Workload& result_;
  double slowdown_;
  std::vector<Place> places_;
  std::map<const Rank*, double> windows_;  ///< As a share of the pace.
  bool gradients_imported_ = false;
};

}  // namespace

void read_gradients(const Run& run, Workload& workload) { Reader(run, workload).read(); }

}  // namespace ampscope
