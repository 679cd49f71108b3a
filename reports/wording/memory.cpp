#include "reports/wording/memory.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzers/endings/standings.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/stacks.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

using enum ShortageCause;

std::string size_text(std::optional<std::int64_t> bytes) { return bytes_text(bytes.value_or(0)); }

std::string rise_text(const MemoryGrowth& growth) {
  return fmt::format("by {} per step, from {} to {}", bytes_text(growth.bytes_per_step),
                     bytes_text(growth.first), bytes_text(growth.last));
}

/// " Each step keeps 2 MiB (fp32 [16, 64]) that is made in main (train.py:41)."
std::string kept_text(const MemoryGrowth& growth) {
  if (growth.kept.empty()) return "";
  const MemoryHolder& most = growth.kept.front();
  return fmt::format(" Step {} kept {}{} that was made in {}{}.", most.step, bytes_text(most.bytes),
                     most.name.empty() ? "" : fmt::format(" ({})", most.name), place_of(most),
                     most.has_graph ? ", as part of an autograd graph" : "");
}

std::string advice_on_gpu_leak(const MemoryGrowth& growth) {
  if (growth.kept.empty())
    return "Look for tensors that are kept from step to step, such as a loss that is summed or logged "
           "without "
           "`.detach()`.";
  return growth.kept.front().has_graph
             ? "Find the loss or output that is stored with its graph, and store `.item()` or "
               "`.detach().cpu()` instead. "
               "Run evaluations under `torch.no_grad()`."
             : "Stop keeping that tensor from step to step, or keep `.item()` or `.cpu()` of it.";
}

const char* advice_on_host_growth(const MemoryGrowth& growth, const JobSettings& job) {
  if (growth.is_copying)
    return "Forked workers copy every page of Python objects that they read. Keep the dataset's index in "
           "NumPy arrays or "
           "tensors rather than in lists and dicts, or use fewer workers.";
  if (growth.place == MemoryPlace::workers)
    return "Look for what the dataset or its transforms keep from sample to sample, such as a cache or open "
           "files.";
  return job.on_gpu ? "Look for what the loop keeps on the CPU from step to step, such as outputs, metrics "
                      "or a loss with "
                      "its graph."
                    : "Look for tensors that are kept from step to step, such as a loss that is summed or "
                      "logged without "
                      "`.detach()`.";
}

std::string batch_text(const FailedAllocation& moment) {
  const char* const unit = moment.length ? "tokens" : "input elements";
  return fmt::format(
      "{} batch had {} {}{}, which is {:.3g} times the usual {}{}",
      moment.phase == MemoryPhase::evaluation ? "an evaluation's" : "one", *moment.elements, unit,
      moment.length ? fmt::format(" ({} x {})", moment.samples.value_or(1), *moment.length) : "",
      share(*moment.elements, *moment.usual_elements), *moment.usual_elements,
      moment.phase == MemoryPhase::evaluation ? " of training" : "");
}

std::string too_large_text(const GpuShortage& shortage) {
  const AllocatorState& state = shortage.allocator;
  if (shortage.is_one_tensor)
    return fmt::format("one tensor of {} is larger than all that the job may use",
                       size_text(state.requested));
  if (const auto& fitting = shortage.fitting; fitting && fitting->is_tight()) {
    return fmt::format("a step needs {}{}, and there is room for {}", fitting->is_estimate ? "about " : "",
                       bytes_text(std::max(fitting->needed, *state.allocated + *state.requested)),
                       bytes_text(fitting->room));
  }
  const bool cache_counts = state.cached > state.requested;
  return fmt::format("the job's tensors took {}{}{}, and it asked for {} more", size_text(state.allocated),
                     cache_counts ? " and small free pieces " + size_text(state.cached) : "",
                     state.room() ? fmt::format(" of the {} that it could use", size_text(state.room())) : "",
                     size_text(state.requested));
}

std::string evaluation_text(const MemoryHolder& kept) {
  return fmt::format("an evaluation keeps its outputs{}: what it holds grew by {} over {} batches",
                     kept.name.empty() ? "" : fmt::format(" ({})", kept.name), bytes_text(kept.bytes),
                     kept.count);
}

std::string advice_on_evaluation(const MemoryHolder& kept, const JobSettings& job) {
  if (kept.has_graph)
    return "Run the evaluation under `torch.no_grad()`: each output keeps its autograd graph.";
  return with_code("Reduce each batch's output to its metric at once, or move it to the CPU",
                   job.framework == Framework::transformers
                       ? Code("TrainingArguments(eval_accumulation_steps=1)")
                       : std::nullopt);
}

std::string reason_text(const GpuShortage& shortage) {
  const AllocatorState& state = shortage.allocator;
  switch (*shortage.cause) {
    case too_large:
      return too_large_text(shortage);
    case batch:
      return batch_text(*shortage.moment);
    case leak:
      return shortage.leak ? "of a leak: what the job holds between steps grew " + rise_text(*shortage.leak)
                           : evaluation_text(*shortage.kept_in_evaluation);
    case fragmentation:
      return fmt::format("of fragmentation: PyTorch's cache held {}, but not {} in one piece",
                         size_text(state.cached), size_text(state.requested));
    case neighbour:
      return fmt::format("other processes hold {} of it", size_text(state.others));
    case outside_pytorch:
      break;
  }
  return fmt::format("{} {} of it outside PyTorch's allocator",
                     state.others ? "the process holds" : "this process or another holds",
                     size_text(state.outside));
}

std::string sized_advice(const Fitting& fitting, const JobSettings& job) {
  std::vector<std::string> parts;
  const auto fitting_ones = std::ranges::count_if(fitting.remedies, &MemoryRemedy::fits);
  if (fitting_ones > 1) parts.emplace_back("Any one of these is enough.");
  if (fitting_ones == 0) {
    parts.push_back(
        fmt::format("No single change is predicted to fit with room to spare. The weights, gradients and "
                    "optimizer state take {}: {}.",
                    bytes_text(fitting.lasting),
                    2 * fitting.lasting > fitting.room
                        ? "shard them over more GPUs with FSDP or ZeRO 3, or train fewer weights"
                        : "combine the changes, or use shorter samples"));
  }
  for (const MemoryRemedy& each : fitting.remedies) {
    if (!each.fits && fitting_ones > 0) continue;
    parts.push_back(remedy_text(each, fitting.trace, job));
    if (!each.fits)
      parts.emplace_back(each.peak > fitting.room ? "That is not enough on its own." : "That may just fit.");
  }
  if (fitting.is_estimate && !fitting.remedies.empty())
    parts.emplace_back("The part of the step that never ran is estimated from the model's shapes.");
  return fmt::to_string(fmt::join(parts, " "));
}

const char* advice_on_too_large(const GpuShortage& shortage) {
  if (shortage.is_one_tensor) return "Check its shape at the line in the traceback, or compute it in parts.";
  if (!shortage.moment)
    return "Use a smaller micro-batch, activation checkpointing, or more sharding. If many steps ran before "
           "this one, a "
           "leak or one large batch is more likely: run the job under `ampscope record`, which tells them "
           "apart and "
           "sizes each remedy.";
  const MemoryPhase phase = shortage.moment->phase;
  if (phase == MemoryPhase::evaluation)
    return "Use a smaller batch in the evaluation, or free what training holds before it.";
  if (shortage.fitting && shortage.fitting->trace.is_complete)
    return "A usual step fits, and no leak or unusual batch was seen. Look at what this step does that "
           "others do not, "
           "at the line in the traceback.";
  if (!shortage.moment->elements)
    return "It happened before the first batch. Load the weights in a narrower dtype, or shard them while "
           "they load.";
  return "Use a much smaller micro-batch, activation checkpointing, or more sharding, and record again: a "
         "run that gets "
         "through one step shows how large a batch would fit.";
}

std::string advice_for(const GpuShortage& shortage, const JobSettings& job) {
  const auto& fitting = shortage.fitting;
  const bool is_sized =
      fitting && (!fitting->remedies.empty() || (shortage.cause == too_large && fitting->is_tight()));
  if (is_sized && !(shortage.is_one_tensor && fitting->remedies.empty())) return sized_advice(*fitting, job);
  switch (*shortage.cause) {
    case too_large:
      return advice_on_too_large(shortage);
    case batch:
      return shortage.moment->phase == MemoryPhase::evaluation
                 ? "Use a smaller batch in the evaluation."
                 : "Truncate long samples, or batch by size, so that no batch is much larger than the usual "
                   "one.";
    case leak:
      return (shortage.leak ? advice_on_gpu_leak(*shortage.leak)
                            : advice_on_evaluation(*shortage.kept_in_evaluation, job)) +
             " A smaller batch would only delay the failure.";
    case fragmentation:
      return shortage.has_expandable_segments ? "Expandable segments are on already. Pad batches to a few "
                                                "fixed sizes, or use a smaller micro-batch."
                                              : "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, or "
                                                "else use a smaller micro-batch.";
    case neighbour:
      return "Find the other processes with nvidia-smi, and stop them or use a free GPU. If they are the "
             "job's own ranks, "
             "call `torch.cuda.set_device()` first, and load checkpoints with `map_location=\"cpu\"`. A "
             "smaller batch "
             "does not address this.";
    case outside_pytorch:
      break;
  }
  return fmt::format(
      "{}Look for what allocates by itself: NCCL's buffers, which each process group adds to, or a library "
      "such as TensorFlow, JAX, CuPy or DALI. A smaller batch does not address this.",
      shortage.allocator.others ? "" : "Check with nvidia-smi that no other process is on the GPU. ");
}

std::vector<std::string> figures_of(const GpuShortage& shortage) {
  const AllocatorState& state = shortage.allocator;
  std::vector<std::string> parts;
  for (const auto& [bytes, what] : {std::pair(state.allocated, "in tensors"),
                                    {state.cached, "cached"},
                                    {state.outside, "outside PyTorch"},
                                    {state.others, "in other processes"},
                                    {state.free, "free"},
                                    {state.limit, "allowed to the job"}}) {
    if (bytes) parts.push_back(fmt::format("{} {}", bytes_text(*bytes), what));
  }
  std::vector<std::string> lines{
      fmt::format("The GPU has {}: {}.", size_text(state.total), fmt::join(parts, ", "))};
  for (const MemoryHolder& each : shortage.tensors) {
    if (share(each.bytes, state.allocated.value_or(0)) >= thresholds::kLargeShare)
      lines.push_back(
          fmt::format("{} in {} ({}).", bytes_text(each.bytes), counted(each.count, "tensor"), each.name));
  }
  return lines;
}

}  // namespace

std::string moment_text(MemoryPhase phase, std::string_view module) {
  constexpr auto kPlaces = names("", "while loading a batch", "in the forward pass", "in the backward pass",
                                 "in the optimizer's step", "in an evaluation");
  const std::string_view place = kPlaces[static_cast<std::size_t>(phase)];
  return module.empty() ? std::string(place)
                        : fmt::format("{}{}in {}", place, place.empty() ? "" : ", ", module);
}

std::string place_of(const MemoryHolder& holder) { return place_text(frames_of(holder.frames)); }

Wording word_shortage(const GpuShortage& shortage, const JobSettings& job) {
  if (const AllocatorState& state = shortage.allocator; !shortage.cause && state.had_room()) {
    return {fmt::format("A GPU's driver refused {}, although it says that {} is free.",
                        size_text(state.requested), size_text(state.free)),
            "Look for a limit that PyTorch does not see, such as a shared GPU's quota or a lack of CPU "
            "memory, and "
            "for a process that held the memory just before. Otherwise suspect the driver.",
            figures_of(shortage)};
  }
  if (!shortage.cause) {
    return {"A GPU ran out of memory.",
            "The message does not say who held it. Check with nvidia-smi that no other process is on the "
            "GPU. If NCCL, "
            "cuBLAS or CUDA itself failed, leave them room with "
            "`torch.cuda.set_per_process_memory_fraction(0.9)`. "
            "Otherwise use a smaller micro-batch, activation checkpointing, or more sharding."};
  }
  Wording wording{fmt::format("A GPU ran out of memory, because {}.", reason_text(shortage)),
                  advice_for(shortage, job), figures_of(shortage)};
  if (shortage.leak) wording.message += kept_text(*shortage.leak);
  return wording;
}

Wording word_shortage(const HostShortage& shortage, const JobSettings& job) {
  const HostMemory& last = *shortage.last;
  Wording wording;
  if (const auto& growth = shortage.growth) {
    wording.message = fmt::format(" The CPU memory of {} had grown {}.",
                                  growth->place == MemoryPlace::workers ? "its workers" : "the process",
                                  rise_text(*growth));
    wording.advice = advice_on_host_growth(*growth, job);
  }
  if (shortage.was_near_limit) {
    wording.message += fmt::format(" After step {}, its cgroup used {} of its limit of {}.", last.step,
                                   size_text(last.group_used), size_text(last.group_limit));
  }
  return wording;
}

Wording word_details(const MemoryGrowth& growth, const Subject& subject) {
  const Finding& finding = subject.finding;
  const bool on_gpu = growth.place == MemoryPlace::gpu;
  Wording wording{
      fmt::format("The {}memory of {}rank {} grows steadily, {}.{}",
                  on_gpu               ? "GPU "
                  : subject.job.on_gpu ? "CPU "
                                       : "",
                  growth.place == MemoryPlace::workers ? "the workers of " : "", finding.rank->value,
                  rise_text(growth), kept_text(growth)),
      fmt::format("{} Unless this is a cache with a size limit, the job will run out of memory{}.",
                  on_gpu ? advice_on_gpu_leak(growth) : advice_on_host_growth(growth, subject.job),
                  growth.steps_left ? fmt::format(": it reaches {} in about {}", size_text(growth.limit),
                                                  counted(*growth.steps_left, "more step"))
                                    : "")};
  if (finding.ranks.size() > 1) wording.message += fmt::format(" It grows on {}.", ranks_text(finding.ranks));
  return wording;
}

}  // namespace ampscope::reports
