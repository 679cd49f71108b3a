#include "reports/wording/predictions.hpp"

#include <fmt/format.h>

#include "analyzers/base/statistics.hpp"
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
  if (change.accumulate) {
    notes.push_back(fmt::format(
        "Each micro-batch keeps its size, and only the last one{} reduces. The recorded step had {}.",
        workload.has_closure ? fmt::format(" of each of the closure's {} evaluations", workload.rounds) : "",
        *workload.micro_batches));
  }
  if (change.without_straggler)
    notes.emplace_back("No rank is late by habit, or stalls. Chance differences between ranks stay.");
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
  notes.push_back(fmt::format("Each rank's own work stays as it was in {}.",
                              counted(std::ssize(workload.steps), "steady step")));

  const auto link = predictor.link_for(change);
  const auto measured = link ? link_of_baseline(predictor.baseline(), link->ranks()) : std::nullopt;
  if (!workload.sizes_known) {
    notes.emplace_back("Each allreduce takes as long as it did.");
  } else if (measured) {
    notes.push_back(fmt::format(
        "Each allreduce takes what the baseline on {} ranks took for its size: {}.{}", measured->ranks(),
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
  if (workload.sizes_known && workload.other_exposed > 0.02 * static_cast<double>(predictor.measured())) {
    notes.push_back(
        fmt::format("Other collectives, exposed for {} a step, change in proportion with the link.",
                    duration_text(std::llround(workload.other_exposed))));
  }
  add_for_change(workload, change, notes);
  return notes;
}

std::string_view option_of(Question question) {
  constexpr auto kOptions = names("--bucket-size", "--comm-dtype", "--link", "--ranks", "--baseline",
                                  "--accumulate", "--no-straggler");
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
    case shows_no_link:
      break;
  }
  return "It ran on one rank, so it shows no link. Add --link or --baseline.";
}

}  // namespace ampscope::reports
