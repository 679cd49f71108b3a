#include "analyzers/collector.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "analyzers/matching.hpp"
#include "analyzers/process_trace.hpp"
#include "analyzers/ranks.hpp"
#include "tracer/records/nvtx_events.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

constexpr Nanoseconds kDay = 86'400'000'000'000;
/// Sums and differences of times within these bounds cannot overflow. The later one is in 2079.
constexpr Interval kPossibleTimes{-(Nanoseconds{1} << 59), Nanoseconds{3} << 60};

void add_total(NamedTotal& total, NamedTotal more) {
  total = {total.count + more.count, saturating_add(total.time, more.time)};
}

}  // namespace

class Collector::ProcessCollector : public ProcessSink {
 public:
  ProcessCollector(Collector& owner, const StringPool& strings)
      : owner_(owner), classifier_(owner.options_.classifier), trace_(strings) {}

  void add(const Record& record) override {
    std::visit([this](const auto& typed) { take(typed); }, record);
  }

  void finish(const Process& process) override {
    rank_.process = process;
    if (!kPossibleTimes.holds(process.clock_offset)) rank_.process.clock_offset = 0;
    prepare_host_activity();
    prepare_gpu_work(trace_, rank_.notes);
    find_steps(trace_, classifier_, rank_);
    number_imported_gradients();
    find_outcomes(trace_, rank_);
    find_collectives(trace_, rank_);
    measure_lanes(trace_, rank_);
    for (const std::int64_t step : owner_.options_.timeline_steps) {
      keep_timeline(trace_, step, owner_.options_.timeline_segments, rank_);
    }
    for (const GpuWork& work : trace_.work) {
      if (work.activity != Activity::copy) add_total(facts_of(work.name).as_kernel, {1, work.time.length()});
    }
    hand_over();
  }

 private:
  /// Worked out once for each distinct name.
  struct NameFacts {
    std::optional<bool> is_comm;
    std::optional<bool> synchronises;
    std::array<std::optional<RangeRole>, 2> role;  ///< Outside our domain, and inside it.
    NamedTotal as_kernel;
    NamedTotal as_range;
  };

  NameFacts& facts_of(StringId name) {
    if (name >= facts_.size()) facts_.resize(name + 1);
    return facts_[name];
  }

  bool accept(Nanoseconds start, Nanoseconds end, Nanoseconds longest, bool open = false) {
    if (!kPossibleTimes.holds(start) || !kPossibleTimes.holds(end) || end < start || end - start > longest) {
      rank_.notes.add("impossible_durations", 1,
                      "events have a duration that cannot be true, and are left out of every figure");
      return false;
    }
    rank_.last_progress =
        rank_.span ? std::max(rank_.last_progress, open ? start : end) : (open ? start : end);
    rank_.span = rank_.span ? Interval{std::min(rank_.span->start, start), std::max(rank_.span->end, end)}
                            : Interval{start, end};
    return true;
  }

  void take(const Range& range) {
    if (!accept(range.start, range.end, 366 * kDay, range.open)) return;
    const Interval time{range.start, range.end};
    const bool ours = trace_.strings[range.domain] == kAnnotationDomain;
    NameFacts& facts = facts_of(range.name);
    std::optional<RangeRole>& known_role = facts.role[ours ? 1 : 0];
    if (!known_role)
      known_role = classifier_.role_of(trace_.strings[range.domain], trace_.strings[range.name]);
    const RangeRole role = *known_role;
    const bool is_step = role == RangeRole::annotated_step || role == RangeRole::profiler_step ||
                         role == RangeRole::chosen_step;
    if (range.kind == RangeKind::python && !is_step) return;

    if (range.open) {
      std::string name(trace_.strings[range.name]);
      if (ours && range.value && std::abs(*range.value) < 0x1p53)
        name += ' ' + std::to_string(std::llround(*range.value));
      rank_.open_ranges.push_back({std::move(name), range.thread, time});
    } else if (!is_step) {
      add_total(facts.as_range, {1, time.length()});
    }
    if (range.kind == RangeKind::operation && role != RangeRole::communication && !is_step)
      operators_.add(time);

    switch (role) {
      case RangeRole::none:
        return;
      case RangeRole::communication:
        if (trace_.strings[range.name] == "c10d::allreduce_") trace_.allreduce_requests.push_back(time.start);
        return;
      case RangeRole::data:
      case RangeRole::forward:
      case RangeRole::backward:
      case RangeRole::blocked:
        gathered_[{role, ours}].add(time);
        return;
      case RangeRole::optimizer:
      case RangeRole::optimizer_step:
      case RangeRole::unscale:
        gathered_[{RangeRole::optimizer, ours}].add(time);
        break;
      default:
        break;
    }
    if (!range.open) trace_.ranges[role].push_back({time, range.name, range.value});
  }

  void take(const Mark& mark) {
    if (!accept(mark.time, mark.time, 0) || trace_.strings[mark.domain] != kAnnotationDomain) return;
    const std::string_view name = trace_.strings[mark.name];
    if (name == "gpu_capture_start") capture_switches_.emplace_back(mark.time, true);
    if (name == "gpu_capture_stop") capture_switches_.emplace_back(mark.time, false);
    if (name == "detail_dropped") dropped_from_ = std::min(dropped_from_, mark.time);
  }

  void take(const ApiCall& call) {
    if (!accept(call.start, call.end, 366 * kDay)) return;
    if (call.correlation != 0) trace_.launches.push_back({call.correlation, call.start, call.thread});
    std::optional<bool>& synchronises = facts_of(call.name).synchronises;
    if (!synchronises) synchronises = is_synchronising_call(trace_.strings[call.name]);
    if (*synchronises) synchronising_.add({call.start, call.end});
  }

  template <typename Work>
  GpuWork* add_work(const Work& work, Activity activity) {
    // CUPTI gives both times as 0 when it collected none.
    if (!accept(work.start, work.start == 0 && work.end == 0 ? -1 : work.end, kDay)) return nullptr;
    return &trace_.work.emplace_back(GpuWork{.time = {work.start, work.end},
                                             .correlation = work.correlation,
                                             .stream = static_cast<std::uint32_t>(work.stream),
                                             .device = static_cast<std::int16_t>(work.device),
                                             .activity = activity});
  }

  void take(const Kernel& kernel) {
    std::optional<bool>& is_comm = facts_of(kernel.name).is_comm;
    if (!is_comm) is_comm = classifier_.is_comm_kernel(trace_.strings[kernel.name]);
    if (GpuWork* work = add_work(kernel, *is_comm ? Activity::comm : Activity::compute)) {
      work->name = kernel.name;
      work->blocks = static_cast<std::uint32_t>(kernel.blocks.value_or(0));
      work->in_graph = kernel.graph.has_value();
    }
  }

  void take(const Copy& copy) { add_work(copy, Activity::copy); }

  void take(CollectiveCall call) {
    if (call.bytes && (*call.bytes < 0 || *call.bytes > kMostBytes)) call.bytes.reset();
    if (call.ranks && *call.ranks < 1) call.ranks.reset();
    if (accept(call.start, call.end, 366 * kDay, call.open)) trace_.calls.push_back(call);
  }

  void take(Update update) {
    // Megatron prints -1 when it has no scale to show.
    for (auto* scale : {&update.scale, &update.next_scale}) {
      if (*scale && !(**scale >= 0)) scale->reset();
    }
    update.count = std::clamp<std::int64_t>(update.count, 0, std::int64_t{1} << 32);
    rank_.updates.push_back(update);
  }

  void take(const Gradient& gradient) {
    if (gradient.bytes >= 0 && gradient.bytes <= kMostBytes && accept(gradient.time, gradient.time, 0)) {
      rank_.gradients.push_back(gradient);
    }
  }

  void take(const Overflow& overflow) { rank_.overflows.push_back(overflow); }
  void take(const Origin& origin) { rank_.origins.push_back(origin); }
  void take(const Magnitude& magnitude) { rank_.magnitudes.push_back(magnitude); }
  void take(const LayerSample& layer) { rank_.layers.push_back(layer); }
  void take(const SchedulerTick& tick) { rank_.scheduler_ticks.push_back(tick); }
  void take(const Checksum& checksum) { rank_.checksums.push_back(checksum); }
  void take(const BandwidthSample& sample) { rank_.samples.push_back(sample); }
  void take(const Device& device) { trace_.device_names[device.device] = device.name; }
  void take(const Group& /*unused*/) {}
  void take(const ThreadName& /*unused*/) {}
  void take(const QualityNote& note) { rank_.notes.add(note); }
  void take(const Setting& setting) {
    (setting.scope == SettingScope::config ? rank_.config : rank_.environment)[setting.key] = setting.value;
  }

  /// Their place counts back from a step's last, which is the same however many micro-batches came before.
  void number_imported_gradients() {
    std::map<int, int> counts;
    for (std::size_t index = rank_.gradients.size(); index-- > 0;) {
      Gradient& each = rank_.gradients[index];
      const auto step =
          each.step == Gradient::kUnknown ? step_launching(rank_.steps, each.time) : std::nullopt;
      if (!step) continue;
      each.step = rank_.steps[static_cast<std::size_t>(*step)].number;
      each.index = --counts[*step];
    }
  }

  void prepare_host_activity() {
    for (auto& [role, ranges] : trace_.ranges) {
      std::ranges::sort(ranges, {},
                        [](const RoleRange& each) { return std::pair(each.time.start, -each.time.end); });
    }
    std::ranges::stable_sort(trace_.calls, {}, &CollectiveCall::start);
    std::ranges::sort(rank_.open_ranges, {}, [](const OpenRange& each) { return each.time.start; });
    std::ranges::stable_sort(rank_.gradients, {}, &Gradient::time);
    trace_.operators = operators_.take();
    trace_.synchronising = synchronising_.take();
    trace_.blocked = gathered_[{RangeRole::blocked, true}].take();

    // Where phases nest, as a closure's passes do inside the optimizer, the inner one comes first here.
    const bool annotated =
        trace_.ranges.contains(RangeRole::annotated_step) || gathered_.contains({RangeRole::forward, true});
    IntervalSet taken;
    for (const auto& [role, phase] : {std::pair(RangeRole::data, Phase::data),
                                      {RangeRole::backward, Phase::backward},
                                      {RangeRole::forward, Phase::forward},
                                      {RangeRole::optimizer, Phase::optimizer}}) {
      IntervalSet& own = trace_.phases[static_cast<std::size_t>(phase)];
      own = gathered_[{role, annotated}].take().without(taken);
      taken = taken.joined(own);
    }

    std::ranges::sort(capture_switches_);
    std::vector<Interval> off{{dropped_from_, kPossibleTimes.end}};
    std::optional<Nanoseconds> off_since;
    if (!capture_switches_.empty() && capture_switches_.front().second) off_since = kPossibleTimes.start;
    for (const auto& [time, on] : capture_switches_) {
      if (on && off_since) off.push_back({*off_since, time});
      off_since = on ? std::nullopt : std::optional(off_since.value_or(time));
    }
    if (off_since) off.push_back({*off_since, kPossibleTimes.end});
    trace_.uncaptured = IntervalSet(std::move(off));
  }

  void hand_over() {
    const std::scoped_lock lock(owner_.mutex_);
    Run& run = owner_.run_;
    const auto share_string = [&](StringId& id) { id = run.strings->intern(trace_.strings[id]); };
    for (Collective& collective : rank_.collectives) {
      for (StringId* id : {&collective.dtype, &collective.group, &collective.algorithm, &collective.protocol})
        share_string(*id);
    }
    for (BandwidthSample& sample : rank_.samples) share_string(sample.dtype);
    for (Update& update : rank_.updates) share_string(update.skipped_by);
    for (Gradient& gradient : rank_.gradients) {
      share_string(gradient.name);
      share_string(gradient.dtype);
    }
    for (StringId id = 0; id < facts_.size(); ++id) {
      const NameFacts& facts = facts_[id];
      auto& kernel_totals = facts.is_comm.value_or(false) ? run.comm_kernel_totals : run.kernel_totals;
      if (facts.as_kernel.count > 0)
        add_total(kernel_totals[std::string(trace_.strings[id])], facts.as_kernel);
      if (facts.as_range.count > 0)
        add_total(run.range_totals[std::string(trace_.strings[id])], facts.as_range);
    }
    rank_.collectives.shrink_to_fit();
    run.ranks.push_back(std::move(rank_));
  }

  static constexpr std::int64_t kMostBytes = std::int64_t{1} << 44;

  Collector& owner_;
  const Classifier& classifier_;
  ProcessTrace trace_;
  Rank rank_;
  std::vector<NameFacts> facts_;
  std::map<std::pair<RangeRole, bool>, IntervalGatherer> gathered_;  ///< By role, and whether it is ours.
  IntervalGatherer operators_;
  IntervalGatherer synchronising_;
  std::vector<std::pair<Nanoseconds, bool>> capture_switches_;
  Nanoseconds dropped_from_ = kPossibleTimes.end;
};

std::unique_ptr<ProcessSink> Collector::begin_process(const StringPool& strings) {
  return std::make_unique<ProcessCollector>(*this, strings);
}

Run Collector::take_run() {
  Run run = std::move(run_);
  settle_ranks(run);
  mark_steady_steps(run);
  match_collectives(run);
  return run;
}

}  // namespace ampscope
