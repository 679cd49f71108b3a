#include "analyzers/memory/traced_step.hpp"

#include <algorithm>
#include <tuple>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

/// No GPU holds this much, and sums of such sizes do not overflow.
constexpr std::int64_t kVast = std::int64_t{1} << 50;

std::int64_t times(std::int64_t bytes, double factor) {
  return std::llround(std::min(static_cast<double>(bytes) * factor, static_cast<double>(kVast)));
}

MemoryPoint with_activations(MemoryPoint point, std::int64_t bytes) {
  point.activations += bytes;
  point.of_batch += bytes;
  return point;
}

/// Of the forward pass.
const MemoryPoint* last_point_in(const TracedStep& step, const std::string& block) {
  const auto found = std::find_if(step.points.rbegin(), step.points.rend(), [&](const MemoryPoint& each) {
    return each.phase == MemoryPhase::forward && (each.module + '.').starts_with(block + '.');
  });
  return found == step.points.rend() ? nullptr : &*found;
}

/// The blocks that have not run are taken to add what the others did. The loss of a language model then holds
/// four tensors of the size of its logits in fp32: those, their log-softmax, and the gradients of both.
/// A block's backward pass is taken to need half its activations again.
bool add_rest_of_passes(const TracedStep& step, std::vector<MemoryPoint>& points) {
  const MemoryTrace& trace = *step.trace;
  const std::vector<MemoryHolder> blocks = step.holders_of(HolderKind::block);
  const auto run = std::min(blocks.size(), static_cast<std::size_t>(trace.blocks_run));
  const MemoryPoint* first = run > 0 ? last_point_in(step, blocks.front().name) : nullptr;
  const MemoryPoint* last = run > 0 ? last_point_in(step, blocks[run - 1].name) : nullptr;
  if (first == nullptr || last == nullptr) return false;
  const auto growth = [&](std::int64_t MemoryPoint::* part) {
    return run == 1
               ? blocks.front().bytes
               : std::max<std::int64_t>(0, last->*part - first->*part) / static_cast<std::int64_t>(run - 1);
  };
  const std::int64_t missing = trace.blocks - static_cast<std::int64_t>(run);
  const std::int64_t recomputable =
      std::ranges::max(step.points, {}, &MemoryPoint::recomputable).recomputable /
      static_cast<std::int64_t>(run);
  const std::int64_t rows = (trace.length ? trace.elements : trace.samples).value_or(0);
  const std::int64_t logits = times(rows, 4 * static_cast<double>(trace.head_width.value_or(0)));
  const std::int64_t temporaries = growth(&MemoryPoint::of_batch) / 2;

  MemoryPoint after_blocks = *last;
  after_blocks.phase = MemoryPhase::backward;
  after_blocks.activations += times(growth(&MemoryPoint::activations), static_cast<double>(missing));
  after_blocks.of_batch += times(growth(&MemoryPoint::of_batch), static_cast<double>(missing));
  after_blocks.recomputable = times(recomputable, trace.blocks);
  points.push_back(with_activations(after_blocks, 4 * logits));
  after_blocks.recomputable -= recomputable;
  points.push_back(with_activations(after_blocks, logits + temporaries));
  points.push_back(with_activations(*first, logits + temporaries));
  points.back().gradients = *trace.trainable;
  return true;
}

/// Adam's default implementation makes one temporary for every weight at once.
MemoryPoint optimizer_point(const TracedStep& step) {
  const MemoryTrace& trace = *step.trace;
  const MemoryPoint& last = step.points.back();
  const std::int64_t scratch = trace.optimizer_states >= 2 && !trace.steps_in_place ? *trace.trainable : 0;
  const std::int64_t temporaries = std::max<std::int64_t>(0, last.of_batch - last.activations);
  return {.phase = MemoryPhase::optimizer,
          .parameters = step.points.front().parameters,
          .gradients = std::max(last.gradients, *trace.trainable),
          .other = std::max<std::int64_t>(0, last.other - last.scratch - temporaries) + scratch,
          .scratch = scratch};
}

template <typename Kind>
std::span<const Kind> of_step(const std::vector<Kind>& records, std::int64_t step) {
  const auto found = std::ranges::equal_range(records, step, {}, &Kind::step);
  return {found.begin(), found.end()};
}

}  // namespace

const MemoryPoint& TracedStep::peak() const {
  return *std::ranges::max_element(points, {}, &MemoryPoint::total);
}

std::vector<MemoryHolder> TracedStep::holders_of(HolderKind kind) const {
  std::vector<MemoryHolder> found;
  std::ranges::copy_if(holders, std::back_inserter(found), [kind](auto& each) { return each.kind == kind; });
  return found;
}

std::optional<std::int64_t> TracedStep::room() const {
  if (!trace->reserved || !trace->device_free) return trace->limit;
  return std::min({*trace->reserved + *trace->device_free, trace->limit.value_or(kVast),
                   trace->device_total.value_or(kVast)});
}

std::optional<std::int64_t> TracedStep::foreign() const {
  if (!trace->reserved || !trace->device_free || !trace->device_total) return std::nullopt;
  return std::max<std::int64_t>(0, *trace->device_total - *trace->device_free - *trace->reserved);
}

std::vector<TracedStep> traced_steps(const MemoryHistory& history) {
  std::vector<TracedStep> steps;
  for (const MemoryTrace& trace : history.traces) {
    const TracedStep step{&trace, of_step(history.points, trace.step), of_step(history.holders, trace.step)};
    if (!step.points.empty() && (steps.empty() || steps.back().trace->step != trace.step))
      steps.push_back(step);
  }
  return steps;
}

std::optional<TracedStep> usual_step(const MemoryHistory& history) {
  const std::vector<TracedStep> steps = traced_steps(history);
  if (steps.empty()) return std::nullopt;
  return std::ranges::max(steps, {}, [](const TracedStep& each) {
    return std::tuple(each.trace->is_complete, each.trace->step > 0, each.peak().total());
  });
}

std::optional<WholeStep> whole_step(const TracedStep& step, std::int64_t requested) {
  const MemoryTrace& trace = *step.trace;
  WholeStep whole{.points = {step.points.begin(), step.points.end()},
                  .is_estimate = !trace.is_complete,
                  .may_keep_gradients = trace.step == 0};
  const MemoryPoint& last = step.points.back();
  std::int64_t state = last.optimizer;
  if (!trace.is_complete) {
    if (!trace.trainable) return std::nullopt;
    const bool is_in_a_pass = last.phase == MemoryPhase::forward || last.phase == MemoryPhase::backward;
    if (is_in_a_pass) whole.points.back() = with_activations(last, std::min(requested, kVast));
    if (is_in_a_pass && !add_rest_of_passes(step, whole.points) && last.phase == MemoryPhase::forward)
      return std::nullopt;
    whole.points.push_back(optimizer_point(step));
    state = std::max(state, *trace.trainable * trace.optimizer_states.value_or(0));
  }
  for (MemoryPoint& point : whole.points) point.optimizer = std::max(point.optimizer, state);
  return whole;
}

}  // namespace ampscope
