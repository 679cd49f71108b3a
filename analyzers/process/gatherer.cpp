#include "analyzers/process/gatherer.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/process/flops.hpp"
#include "analyzers/process/loaders.hpp"
#include "analyzers/process/pauses.hpp"
#include "analyzers/process/steps.hpp"
#include "tracer/records/nvtx_events.hpp"

namespace ampscope {
namespace {

constexpr std::int64_t kMostBytes = std::int64_t{1} << 44;

}  // namespace

void Gatherer::add(const Record& record) {
  std::visit([this](const auto& typed) { take(typed); }, record);
}

Gatherer::NameFacts& Gatherer::facts_of(StringId name) {
  if (name >= facts_.size()) facts_.resize(name + 1);
  return facts_[name];
}

bool Gatherer::accept(Interval time, Nanoseconds longest, bool open) {
  if (!is_possible(time, longest)) {
    gathered_.notes.add("impossible_durations");
    return false;
  }
  std::optional<Interval>& span = gathered_.trace.span;
  const Nanoseconds progress = open ? time.start : time.end;
  gathered_.last_progress = span ? std::max(gathered_.last_progress, progress) : progress;
  span = spanning(span, time);
  return true;
}

void Gatherer::keep_open(const Range& range, RangeRole role, bool ours) {
  OpenRange open{.name = std::string(strings_[range.name]),
                 .phase = from_name<Phase>(strings_[range.name]),
                 .thread = range.thread,
                 .time = {range.start, range.end}};
  if (ours && range.value && std::abs(*range.value) < 0x1p53) {
    open.name += ' ' + std::to_string(std::llround(*range.value));
    if (role == RangeRole::annotated_step) open.step = std::llround(*range.value);
  }
  gathered_.open_ranges.push_back(std::move(open));
}

/// A sample is no work of the process's, and so does not lengthen its span.
void Gatherer::take(const MachineSample& sample) {
  if (sample.start < sample.end && is_possible({sample.start, sample.end}, 366 * kDay)) {
    gathered_.machine.push_back(sample);
  } else {
    gathered_.notes.add("impossible_durations");
  }
}

void Gatherer::take_frame(const Range& frame) {
  if (const RangeRole role = role_of_frame(strings_[frame.name]); role != RangeRole::none)
    phases_[{role, true}].add({frame.start, frame.end});
  gathered_.trace.modules.add(frame, strings_);
  gathered_.trace.code.add(frame, strings_);
}

void Gatherer::take(const Range& range) {
  if (gaps_.take(range, strings_)) return;
  const Interval time{range.start, range.end};
  const std::optional<Nanoseconds> progress_before =
      gathered_.trace.span ? std::optional(gathered_.last_progress) : std::nullopt;
  if (!accept(time, 366 * kDay, range.open)) return;
  if (strings_[range.domain] == kModuleDomain) {
    if (!range.open) gathered_.trace.modules.add(range, strings_);
    return;
  }
  if (strings_[range.domain] == kRegionDomain) {
    if (!range.open) gathered_.trace.regions.add(range, strings_);
    return;
  }
  if (strings_[range.domain] == kGraphDomain) {
    if (range.value >= 0 && range.value < 0x1p32) graph_parts_.push_back({time, std::llround(*range.value)});
    return;
  }
  const bool ours = strings_[range.domain] == kAnnotationDomain;
  NameFacts& facts = facts_of(range.name);
  std::optional<RangeRole>& known_role = facts.role[ours ? 1 : 0];
  if (!known_role) known_role = classifier_.role_of(strings_[range.domain], strings_[range.name]);
  const RangeRole role = *known_role;
  const bool is_step = names_steps(role);
  // A loop that goes nowhere collects garbage too.
  if (role == RangeRole::garbage_collection && progress_before) gathered_.last_progress = *progress_before;
  if (range.kind == RangeKind::python && !is_step) return take_frame(range);

  if (range.open) {
    keep_open(range, role, ours);
  } else if (ours && from_name<Pause>(strings_[range.name])) {
    own_pauses_.push_back({time, range.name});
  } else if (!is_step) {
    facts.as_range += {1, time.length()};
  }
  if (range.kind == RangeKind::operation && role != RangeRole::communication && role != RangeRole::blocked &&
      !is_step) {
    operators_.add(time);
    if (strings_[range.name].starts_with("aten::")) tensor_operators_.add(time);
    if (range.value) gathered_.trace.counted_operators.push_back({time, range.thread, *range.value});
  }
  if (!facts.hides_products) facts.hides_products = is_known_to_hide_products(strings_[range.name]);
  if (*facts.hides_products && !range.derived)
    gathered_.trace.counted_operators.push_back({time, range.thread, NAN});
  if (may_end_steps(role) || role == RangeRole::forward || role == RangeRole::backward)
    gathered_.trace.modules.note_training_on(range.thread);
  const bool is_node = role == RangeRole::backward && range.kind == RangeKind::operation;
  if (!ours && !range.open && (role == RangeRole::none || is_node))
    gathered_.trace.modules.add(range, strings_);

  switch (role) {
    case RangeRole::none:
      return;
    case RangeRole::communication:
      if (strings_[range.name] == "nccl:coalesced") coalescing_.add(time);
      if (strings_[range.name] == "c10d::allreduce_")
        gathered_.trace.allreduce_requests.push_back(time.start);
      return;
    case RangeRole::blocked:
      return blocked_.add(time);
    case RangeRole::data:
    case RangeRole::forward:
    case RangeRole::backward:
    case RangeRole::checkpoint:
    case RangeRole::evaluation:
    case RangeRole::rollouts:
    case RangeRole::compilation:
    case RangeRole::garbage_collection:
      return phases_[{role, ours}].add(time);
    case RangeRole::optimizer:
    case RangeRole::optimizer_step:
    case RangeRole::unscale:
      phases_[{RangeRole::optimizer, ours}].add(time);
      break;
    default:
      break;
  }
  if (!range.open) gathered_.trace.ranges.add(role, {time, range.name, range.value});
}

void Gatherer::take(const Mark& mark) {
  // The capture library writes these on its own schedule, so they show no progress of the job.
  if (!gaps_.take(mark, strings_)) accept({mark.time, mark.time});
}

void Gatherer::take(const ApiCall& call) {
  if (!accept({call.start, call.end})) return;
  if (call.correlation != 0)
    gathered_.trace.gpu.launches.push_back({call.correlation, call.start, call.thread});
  NameFacts& facts = facts_of(call.name);
  if (!facts.synchronises) {
    facts.synchronises = is_synchronising_call(strings_[call.name]);
    facts.allocates = is_allocating_call(strings_[call.name]);
    facts.copies = contains(strings_[call.name], "Memcpy");
  }
  if (*facts.synchronises) synchronising_[call.thread].add({call.start, call.end});
  if (facts.copies) blocking_copies_.add(call);
  if (facts.allocates) allocating_.add({call.start, call.end});
}

template <typename Work>
GpuWork* Gatherer::add_work(const Work& work, Activity activity) {
  // CUPTI gives both times as 0 when it collected none.
  if (!accept({work.start, work.start == 0 && work.end == 0 ? -1 : work.end}, kDay)) return nullptr;
  return &gathered_.trace.gpu.work.emplace_back(GpuWork{.time = {work.start, work.end},
                                                        .correlation = work.correlation,
                                                        .stream = static_cast<std::uint32_t>(work.stream),
                                                        .device = static_cast<std::int16_t>(work.device),
                                                        .activity = activity});
}

void Gatherer::take(const Kernel& kernel) {
  std::optional<bool>& is_comm = facts_of(kernel.name).is_comm;
  if (!is_comm) is_comm = classifier_.is_comm_kernel(strings_[kernel.name]);
  if (GpuWork* work = add_work(kernel, *is_comm ? Activity::comm : Activity::compute)) {
    work->name = kernel.name;
    work->blocks = static_cast<std::uint32_t>(kernel.blocks.value_or(0));
    work->in_graph = kernel.graph.has_value();
  }
}

void Gatherer::take(const Copy& copy) {
  GpuWork* const work = add_work(copy, Activity::copy);
  if (work == nullptr) return;
  blocking_copies_.add(copy);
  if (copy.kind == CopyKind::device_to_device) work->reach = CopyReach::local;
  if (copy.kind == CopyKind::peer_to_peer) work->reach = CopyReach::peer;
  constexpr std::int64_t kSmallestBatch = 1024;
  work->may_be_batch = copy.kind == CopyKind::host_to_device && copy.bytes >= kSmallestBatch;
}

void Gatherer::take(CollectiveCall call) {
  if (call.bytes && (*call.bytes < 0 || *call.bytes > kMostBytes)) call.bytes.reset();
  if (call.ranks && *call.ranks < 1) call.ranks.reset();
  if (!accept({call.start, call.end}, 366 * kDay, call.open)) return;
  gathered_.sightings.add(call);
  copy_engine_calls_.add(call);
}

void Gatherer::take(Update update) {
  // Megatron prints -1 when it has no scale to show.
  for (auto* scale : {&update.scale, &update.next_scale}) {
    if (*scale && !(**scale >= 0)) scale->reset();
  }
  update.count = std::clamp<std::int64_t>(update.count, 0, std::int64_t{1} << 32);
  gathered_.updates.push_back(update);
}

void Gatherer::take(const Gradient& gradient) {
  if (gradient.bytes >= 0 && gradient.bytes <= kMostBytes && accept({gradient.time, gradient.time}))
    gathered_.gradients.push_back(gradient);
}

void Gatherer::take(const Recompile& recompile) {
  if (is_possible(Interval{0, recompile.duration})) gathered_.recompiles.push_back(recompile);
}

void Gatherer::take(const StepTimes& times) {
  const auto is_sound = [](std::optional<Nanoseconds> time) {
    return is_possible(Interval{0, time.value_or(0)});
  };
  if (std::ranges::all_of(
          std::array{times.duration, times.data, times.forward, times.backward, times.optimizer}, is_sound)) {
    gathered_.trace.step_times.push_back(times);
  } else {
    gathered_.notes.add("impossible_durations");
  }
}

void Gatherer::take(const CollectiveTotal& total) {
  if (total.count > 0 && total.bytes.value_or(0) >= 0)
    gathered_.collective_sums[total.purpose].add(total.count, total.bytes);
}

void Gatherer::take(const Setting& setting) {
  (setting.scope == SettingScope::config ? gathered_.config : gathered_.environment)[setting.key] =
      setting.value;
}

void Gatherer::take(const Excerpt& excerpt) {
  if (is_possible(excerpt)) gathered_.trace.excerpt = excerpt;
}

void Gatherer::take(const Ending& part) {
  Ending& ending = gathered_.stop.ending;
  if (part.time && kPossibleTimes.holds(*part.time))
    ending.time = std::min(ending.time.value_or(*part.time), *part.time);
  if (part.exit_code) ending.exit_code = part.exit_code;
  if (part.signal) ending.signal = part.signal;
  if (part.memory_kills) ending.memory_kills = part.memory_kills;
  if (ending.exception.empty()) ending.exception = part.exception;
}

void Gatherer::take(const Stack& stack) {
  // A process that has raised may go on to stand still while it shuts down.
  const auto weight = [](const Stack& each) {
    return std::pair(each.cause == StackCause::exception, each.time);
  };
  std::optional<Stack>& kept = gathered_.stop.stack;
  if (!kept || weight(stack) >= weight(*kept)) kept = stack;
}

/// The hook takes samples while the job hangs too, so they show no progress.
void Gatherer::take(const StackSample& sample) {
  if (kPossibleTimes.holds(sample.time) && is_possible(Interval{0, sample.span}, kDay))
    gathered_.trace.code.add(sample, strings_);
}

std::array<IntervalSet, kPhaseCount> Gatherer::take_phases() {
  const bool annotated = !gathered_.trace.ranges[RangeRole::annotated_step].empty() ||
                         phases_.contains({RangeRole::forward, true});
  std::array<IntervalSet, kPhaseCount> phases;
  IntervalSet taken;
  // Where phases nest, as a closure's passes do inside the optimizer, the inner one comes first here.
  for (const auto& [role, phase] : {std::pair(RangeRole::data, Phase::data),
                                    {RangeRole::backward, Phase::backward},
                                    {RangeRole::forward, Phase::forward},
                                    {RangeRole::optimizer, Phase::optimizer}}) {
    IntervalSet& own = phases[static_cast<std::size_t>(phase)];
    own = phases_[{role, annotated}].take().without(taken);
    taken = taken.joined(own);
  }
  return phases;
}

std::array<IntervalSet, kPauseCount> Gatherer::take_pauses() {
  const ProcessTrace& trace = gathered_.trace;
  // A summarised step has no ranges for its phases, and has trained by its end.
  IntervalSet step_ends;
  for (const RoleRange& step : trace.ranges[RangeRole::annotated_step]) {
    if (trace.summarised.holds(step.time.end - 1)) step_ends.append({step.time.end - 1, step.time.end});
  }
  const IntervalSet training =
      trace.phase(Phase::backward).joined(trace.phase(Phase::optimizer)).joined(step_ends);
  const std::size_t steps =
      std::max(trace.ranges[RangeRole::profiler_step].size(), trace.ranges[RangeRole::optimizer_step].size());
  std::array<IntervalSet, kPauseCount> seen;
  for (const auto& [role, pause] : {std::pair(RangeRole::checkpoint, Pause::checkpoint),
                                    {RangeRole::evaluation, Pause::evaluation},
                                    {RangeRole::rollouts, Pause::rollouts},
                                    {RangeRole::compilation, Pause::compilation},
                                    {RangeRole::garbage_collection, Pause::garbage_collection}}) {
    IntervalSet foreign = phases_[{role, false}].take();
    // People also call the recomputation of activations a checkpoint, and a layer's pass `eval`.
    if (is_planned(pause) && (foreign.parts().size() > steps || foreign.length_within(training) > 0))
      foreign = {};
    seen[static_cast<std::size_t>(pause)] = phases_[{role, true}].take().joined(foreign);
  }
  seen[static_cast<std::size_t>(Pause::allocator)] = allocating_.take();
  return separate_pauses(std::move(seen), training);
}

/// A loader's threads wait for their own streams, which holds no launch up.
IntervalSet Gatherer::take_synchronising() {
  const ProcessTrace& trace = gathered_.trace;
  blocking_copies_.add_waits_to(synchronising_);
  IntervalSet all;
  std::optional<std::set<ThreadId>> launching;
  for (auto& [thread, waits] : synchronising_) {
    const bool trains = trace.modules.trains_on(thread);
    if (!trains && !launching) launching = threads_of_the_model(trace);
    if (trains || launching->contains(thread)) all = all.joined(waits.take());
  }
  return all;
}

Totals Gatherer::totals() {
  for (const GpuWork& work : gathered_.trace.gpu.work) {
    const bool is_kernel = work.activity != Activity::copy && work.reach == CopyReach::none;
    // Outside windows only some kinds of kernel may have been kept, which would skew the shares.
    if (is_kernel && !gathered_.trace.uncaptured.holds(work.launch))
      facts_of(work.name).as_kernel += {1, work.time.length()};
  }
  for (const RoleRange& pause : own_pauses_) {
    if (!gathered_.trace.summarised.holds(pause.time.start))
      facts_of(pause.name).as_range += {1, pause.time.length()};
  }
  Totals totals;
  for (StringId id = 0; id < facts_.size(); ++id) {
    const NameFacts& facts = facts_[id];
    auto& kernels = facts.is_comm.value_or(false) ? totals.comm_kernels : totals.kernels;
    if (facts.as_kernel.count > 0) kernels.emplace(strings_[id], facts.as_kernel);
    if (facts.as_range.count > 0) totals.ranges.emplace(strings_[id], facts.as_range);
  }
  return totals;
}

Gathered Gatherer::finish(const Process& process) && {
  ProcessTrace& trace = gathered_.trace;
  trace.names_a_gpu = process.device.has_value();
  trace.ranges.sort();
  // The job has trained on since, so it dealt with the exception.
  Ending& ending = gathered_.stop.ending;
  const std::vector<RoleRange>& steps = trace.ranges[RangeRole::annotated_step];
  if (ending.time && !steps.empty() && steps.back().time.start > *ending.time) {
    ending.exception.clear();
    ending.time.reset();
    if (gathered_.stop.stack && gathered_.stop.stack->cause == StackCause::exception)
      gathered_.stop.stack.reset();
  }
  trace.summarised = gaps_.summarised();
  trace.uncaptured = gaps_.uncaptured();
  gathered_.window_closed = gaps_.ends_switched_off();
  std::ranges::stable_sort(trace.step_times, {}, &StepTimes::step);
  std::ranges::sort(trace.allreduce_requests);
  trace.phases = take_phases();
  trace.pauses = take_pauses();
  for (const Pause pause : kPauses) {
    if (trace.pause(pause).empty()) continue;
    trace.paused = trace.paused.joined(trace.pause(pause));
    // The others interrupt a phase, and leave it what it is.
    if (is_planned(pause)) {
      for (IntervalSet& phase : trace.phases) phase = phase.without(trace.pause(pause));
    }
  }
  trace.blocked = PackedIntervals(std::move(blocked_));
  trace.operators = operators_.take();
  trace.tensor_operators = tensor_operators_.take();
  trace.coalescing = coalescing_.take();
  trace.code.finish(trace.modules);
  trace.gpu = prepare_gpu_work(std::move(trace.gpu), trace.summarised, gathered_.notes);
  copy_engine_calls_.claim_copies(trace.gpu);
  if (place_replayed_work(std::move(graph_parts_), trace.gpu) > 0) gathered_.notes.add("graph_replays");
  trace.loaders_streams = streams_of_loaders(trace);
  trace.synchronising = take_synchronising();

  std::ranges::sort(gathered_.open_ranges, {}, [](const OpenRange& each) { return each.time.start; });
  std::ranges::stable_sort(gathered_.stop.pending, {}, &PendingCollective::order);
  std::ranges::stable_sort(gathered_.gradients, {}, &Gradient::time);
  std::ranges::stable_sort(gathered_.recompiles, {}, &Recompile::step);
  gathered_.numerics.fingerprints.sort();
  gathered_.totals = totals();
  return std::move(gathered_);
}

}  // namespace ampscope
