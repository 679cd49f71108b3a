#include "reports/wording/predictions.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analyzers/base/statistics.hpp"
#include "analyzers/replay/edits.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::string link_text(const LinkModel& link) {
  return fmt::format("a latency of {} and a bus bandwidth of {}", duration_text(std::llround(link.latency())),
                     rate_text(link.rate()));
}

std::string slowdown_text(const Workload& workload, const std::optional<LinkModel>& link) {
  const std::string longer = percent_text(workload.slowdown(link) - 1);
  if (workload.measured_slowdown)
    return fmt::format("Kernels run {} longer beside a collective, as measured in this run.", longer);
  if (workload.on_gpu || !workload.sizes_known)
    return "Compute is no slower beside a collective: the run has too little to measure that by.";
  return fmt::format(
      "Compute runs {} longer beside a collective, and each bucket and cast takes some of its time. That is "
      "assumed for a CPU, not measured.",
      longer);
}

void add_for_change(const Workload& workload, const Change& change, std::vector<std::string>& notes) {
  if (change.bucket_size) {
    notes.push_back(
        workload.rule->cap > 0
            ? fmt::format(
                  "Buckets follow DDP's rule{}, which gives the recorded buckets exactly.",
                  workload.rule->order == BucketOrder::definition ? " for find_unused_parameters" : "")
            : fmt::format(
                  "DDP's buckets take the place of {}, and the rest of the step stays the same.",
                  workload.job.reduction ? name_of(*workload.job.reduction) : "the job's own reductions"));
  }
  if (!change.comm_dtype.empty() && change.comm_dtype != workload.comm_dtype)
    notes.emplace_back(workload.on_gpu ? "Casts take no time. Another dtype rounds the sum differently."
                                       : "Another dtype rounds the sum differently.");
  if (change.ranks && change.ranks != workload.ranks) {
    notes.push_back(
        fmt::format("Each rank keeps its batch, a processor of its own and the same bus bandwidth. Latency "
                    "grows as in a {}.",
                    workload.on_gpu ? "tree, or at worst a ring" : "ring"));
  }
  if (change.ranks && change.ranks != workload.ranks && workload.data_ranks != workload.ranks)
    notes.push_back(fmt::format("A replica keeps its {} ranks.", workload.ranks / *workload.data_ranks));
  if (change.ranks && change.ranks != workload.ranks && workload.shards_with_data_ranks)
    notes.emplace_back(
        "The model is sharded over all the data ranks, and the optimizer's work goes with the shard.");
  if (change.accumulate) {
    notes.push_back(fmt::format(
        "Each micro-batch keeps its size, and only the last one{} reduces. The recorded step had {}.",
        workload.has_closure ? fmt::format(" of each of the closure's {} evaluations", workload.rounds) : "",
        *workload.micro_batches));
  }
  if (change.without_straggler)
    notes.emplace_back("No rank is late by habit, or stalls. Chance differences between ranks stay.");
  if (change.without_resharding) {
    notes.push_back(
        fmt::format("The backward pass needs no gather. The recorded step had {}.",
                    std::ranges::count(workload.usual_step().operations, true, &Operation::gathers_again)));
  }
  if (change.chunks) {
    notes.push_back(
        fmt::format("The same batch goes through {}, in place of {}. Its passes take as long in all, which "
                    "holds only while a "
                    "chunk fills a device, and the batch must divide by {}.",
                    alternates_passes(workload) ? "1F1B's schedule" : "GPipe's schedule",
                    counted(*workload.chunks, "chunk"), *change.chunks));
  }
  for (const SpeedUp& each : change.speed_ups) {
    std::vector<std::string> parts;
    if (!each.modules.empty()) parts.push_back(counted(std::ssize(each.modules), "module"));
    if (!each.kernels.empty()) parts.push_back(counted(std::ssize(each.kernels), "kernel"));
    if (!each.phases.empty()) parts.push_back(counted(std::ssize(each.phases), "phase"));
    notes.push_back(fmt::format("{} matches {}, on every rank. Collectives take as long as they did.",
                                each.pattern, fmt::join(parts, " and ")));
  }
  if (!change.speed_ups.empty() && std::ranges::any_of(workload.usual_step().ranks, &RankGraph::host_bound))
    notes.emplace_back(
        "The GPU often waits for its host, and a kernel before such a wait saves nothing by ending sooner.");
}

}  // namespace

std::string change_text(const Change& change) {
  std::vector<std::string> parts;
  if (change.bucket_size) parts.push_back(bytes_text(*change.bucket_size) + " buckets");
  if (!change.comm_dtype.empty()) parts.push_back("gradients sent in " + change.comm_dtype);
  if (change.link_rate) {
    const double megabits = *change.link_rate * 8 / 1e6;
    parts.push_back(megabits < 1000 ? fmt::format("a link of {:g} Mbit/s", megabits)
                                    : fmt::format("a link of {:g} Gbit/s", megabits / 1000));
  }
  if (change.ranks) parts.push_back(counted(*change.ranks, "rank"));
  if (change.accumulate) parts.push_back(fmt::format("accumulation over {}", *change.accumulate));
  if (change.without_straggler) parts.emplace_back("no straggler");
  if (change.without_resharding) parts.emplace_back("no resharding after forward");
  if (change.chunks) parts.push_back(counted(*change.chunks, "chunk"));
  for (const SpeedUp& each : change.speed_ups)
    parts.push_back(fmt::format("{} {:g} times as fast", each.pattern, each.factor));
  return parts.empty() ? "the recorded configuration" : fmt::format("{}", fmt::join(parts, ", "));
}

std::string extrapolation_text(const Extrapolation& extrapolation) {
  std::vector<std::string> ways;
  if (const auto ranks = extrapolation.ranks)
    ways.push_back(fmt::format("{} ranks from {}", ranks->asked, ranks->measured));
  if (const auto rate = extrapolation.rate)
    ways.push_back(
        fmt::format("a link of {} from one of {}", rate_text(rate->asked), rate_text(rate->measured)));
  if (const auto bytes = extrapolation.far_smaller_message)
    ways.push_back(fmt::format("messages of {}, far smaller than any measured", bytes_text(*bytes)));
  if (const auto bytes = extrapolation.far_larger_message)
    ways.push_back(fmt::format("messages of {}, far larger than any measured", bytes_text(*bytes)));
  return fmt::to_string(fmt::join(ways, "; "));
}

std::string memory_text(const MemoryChange& memory) {
  std::vector<std::string> parts;
  if (memory.gathered_weights)
    parts.push_back(
        fmt::format("{} more for the weights that stay gathered", bytes_text(*memory.gathered_weights)));
  if (memory.shards) {
    parts.push_back(fmt::format(
        "{} {} for its shards of the weights and gradients, and the optimizer's state in proportion",
        bytes_text(std::abs(*memory.shards)), *memory.shards > 0 ? "more" : "less"));
  }
  if (memory.whole_gradients)
    parts.push_back(fmt::format("{} more for gradients that stay whole between micro-batches",
                                bytes_text(*memory.whole_gradients)));
  if (memory.activations_factor) {
    parts.push_back(*memory.activations_factor == 1
                        ? "as much for activations"
                        : fmt::format("{:.2g} times as much for activations, on the first stage",
                                      *memory.activations_factor));
  }
  return parts.empty() ? "" : fmt::format("A rank needs {}.", fmt::join(parts, "; "));
}

std::vector<std::string> assumptions_of(const Predictor& predictor, const Prediction& prediction) {
  const Workload& workload = predictor.workload();
  const Change& change = prediction.change;
  std::vector<std::string> notes;
  if (const std::string ways = extrapolation_text(prediction.extrapolation); !ways.empty()) {
    notes.push_back(fmt::format(
        "This is an extrapolation: {}. The range does not cover what the data cannot show, such as a slower "
        "network between machines; a --baseline from there would.",
        ways));
  }
  notes.push_back(
      workload.has_steps()
          ? fmt::format("Each rank's own work stays as it was in {}.",
                        counted(std::ssize(workload.steps), "steady step"))
          : "The trace has no steps, so all of it counts as one. Name its steps with --step-range REGEX.");

  const auto link = predictor.link_for(change);
  const auto measured = link ? link_of_baseline(predictor.baseline(), link->ranks()) : std::nullopt;
  if (!workload.sizes_known) {
    notes.emplace_back("Each collective takes as long as it did.");
  } else if (measured) {
    notes.push_back(fmt::format(
        "Each collective takes what the baseline on {} ranks took for its size: {}.{}", measured->ranks(),
        link_text(*measured),
        workload.fit ? fmt::format(" The run's own had {}.", link_text(workload.fit->link)) : ""));
  } else if (link && workload.fit) {
    notes.push_back(fmt::format("The recorded link has {}, fitted on {}{}.", link_text(workload.fit->link),
                                counted(workload.fit->transfers, "transfer"),
                                workload.fit->latency_measured
                                    ? ""
                                    : ". Their sizes are too alike to show the latency, which is assumed"));
  }
  if (!link && (change.link_rate || predictor.has_baseline()))
    notes.emplace_back("One rank uses no link. Add --ranks to see the link's effect.");
  if (change.link_rate && link) {
    const double efficiency = change.link_efficiency.value_or(kLinkEfficiency);
    notes.push_back(fmt::format(
        "The new link's efficiency is {} of its nominal rate{}: it has {}.", percent_text(efficiency),
        change.link_efficiency ? ""
                               : fmt::format(" ({} to {} in the range)", percent_text(kLeastLinkEfficiency),
                                             percent_text(kMostLinkEfficiency)),
        link_text(*link)));
  }
  if (link && workload.sizes_known) notes.push_back(slowdown_text(workload, link));
  if (workload.ranks_traced < workload.ranks) {
    notes.push_back(
        fmt::format("The input has {} of {} ranks, so waiting for the others counts as the link's time.",
                    workload.ranks_traced, workload.ranks));
  }
  if (change.link_rate || predictor.has_baseline()) {
    if (workload.has_two_links) {
      notes.emplace_back("The new link is the one between machines. Groups within a machine keep theirs.");
    } else if (workload.data_ranks && workload.data_ranks != workload.ranks) {
      notes.emplace_back(
          "Every group gets the new link, since the input does not show which of them span machines.");
    }
  }
  add_for_change(workload, change, notes);
  return notes;
}

std::string_view option_of(Question question) {
  constexpr auto kOptions = names("--bucket-size", "--comm-dtype", "--link", "--ranks", "--baseline",
                                  "--accumulate", "--no-straggler", "--no-reshard", "--chunks");
  return kOptions[static_cast<std::size_t>(question)];
}

std::string_view reason_text(Gap::Reason reason) {
  using enum Gap::Reason;
  switch (reason) {
    case no_sizes:
      return "Its collectives have no sizes. Use `ampscope record`, or torch.profiler with "
             "record_shapes=True.";
    case no_gradient_times:
      return "It does not say when each gradient was ready. Read steps 3 to 7 of a recording by `ampscope "
             "record`, "
             "or use "
             "torch.profiler with record_shapes=True.";
    case buckets_unexplained:
      return "Its buckets do not follow from its gradients, as with compression, unused parameters or "
             "several "
             "models. Measure bucket sizes with `ampscope sweep`.";
    case no_dtype:
      return "It does not say which dtype was sent. Record the job with `ampscope record`.";
    case no_micro_batches:
      return "It does not say what a micro-batch is. Record the job with `ampscope record`.";
    case runs_on_one_rank:
      return "It ran on one rank, which waits for no other.";
    case one_rank_traced:
      return "It has the steps of one rank only. Give the traces of all ranks.";
    case baseline_lacks_allreduce:
      return "The baseline has no allreduce between ranks. Give the output of all_reduce_perf.";
    case no_buckets:
      return "It has no buckets of whole gradients that all ranks share, as DDP has. Measure a sharded job's "
             "or a "
             "pipeline's with `ampscope sweep`.";
    case no_gradients:
      return "It reduces no gradients, so it has no data-parallel group to change.";
    case no_collectives:
      return "Its steps have no collectives. If it has several ranks, name its kernels with --comm-kernel.";
    case uneven_replicas:
      return "Its model spans several ranks. Give a multiple of their number.";
    case is_pipeline:
      return "A pipeline's micro-batches are its chunks. Use --chunks.";
    case no_second_gathers:
      return "Its backward pass gathers no parameters, so it has no resharding to leave out.";
    case no_pipeline:
      return "It is no pipeline. For more micro-batches, use --accumulate.";
    case unusual_schedule:
      return "It needs every stage's trace, and one stage on each rank, as in GPipe and 1F1B. Measure other "
             "schedules with `ampscope sweep`.";
    case too_many_chunks:
      return "That makes over 4 million messages in the replayed steps. Read fewer with --last N.";
    case shows_no_link:
      break;
  }
  return "It ran on one rank, so it shows no link. Add --link or --baseline.";
}

}  // namespace ampscope::reports
