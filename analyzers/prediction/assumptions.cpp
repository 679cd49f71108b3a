// What a prediction rests on, and what a run cannot answer, in words.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzers/prediction/predictor.hpp"
#include "analyzers/statistics.hpp"
#include "analyzers/units.hpp"

namespace ampscope {
namespace {

constexpr const char* kRecord = "Record the job with `ampscope record`.";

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
            : fmt::format("DDP's buckets take the place of {}, and the rest of the step stays the same.",
                          workload.strategy.empty() ? "the job's own reductions" : workload.strategy));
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

std::vector<Gap> Predictor::gaps() const {
  std::vector<Gap> gaps;
  if (!workload_.sizes_known) {
    for (const char* option : {"--bucket-size", "--comm-dtype", "--link", "--ranks", "--baseline"}) {
      gaps.push_back({option,
                      "Its collectives have no sizes. Use `ampscope record`, or torch.profiler with "
                      "record_shapes=True."});
    }
  } else {
    if (workload_.gradients.empty()) {
      gaps.push_back({"--bucket-size",
                      "It does not say when each gradient was ready. Record at least 8 steps with `ampscope "
                      "record`, or use torch.profiler with record_shapes=True."});
    } else if (!workload_.rule) {
      gaps.push_back(
          {"--bucket-size",
           "Its buckets do not follow from its gradients, as with compression, unused parameters or "
           "several models. Measure bucket sizes with `ampscope sweep`."});
    }
    if (std::ranges::any_of(workload_.buckets, [](const Payload& bucket) { return bucket.elements == 0; }))
      gaps.push_back({"--comm-dtype", fmt::format("It does not say which dtype was sent. {}", kRecord)});
  }
  if (!workload_.micro_batches)
    gaps.push_back({"--accumulate", fmt::format("It does not say what a micro-batch is. {}", kRecord)});
  if (workload_.ranks_traced < 2) {
    gaps.push_back(
        {"--no-straggler", workload_.ranks == 1
                               ? "It ran on one rank, which waits for no other."
                               : "It has the steps of one rank only. Give the traces of all ranks."});
  }
  return gaps;
}

std::optional<Gap> Predictor::gap_for(const Change& change) const {
  const std::pair<const char*, bool> asked[] = {{"--bucket-size", change.bucket_size.has_value()},
                                                {"--comm-dtype", !change.comm_dtype.empty()},
                                                {"--link", change.link_rate.has_value()},
                                                {"--ranks", change.ranks.has_value()},
                                                {"--accumulate", change.accumulate.has_value()},
                                                {"--no-straggler", change.without_straggler},
                                                {"--baseline", !baseline_.empty()}};
  for (const Gap& gap : gaps()) {
    if (std::ranges::any_of(asked, [&](const auto& each) { return each.second && gap.option == each.first; }))
      return gap;
  }
  const int ranks = change.ranks.value_or(workload_.ranks);
  if (!baseline_.empty() && !link_of_baseline(baseline_, ranks)) {
    return Gap{"--baseline",
               "The baseline has no allreduce between ranks. Give the output of all_reduce_perf."};
  }
  if (ranks > 1 && !workload_.fit && !change.link_rate && baseline_.empty())
    return Gap{"--ranks", "It ran on one rank, so it shows no link. Add --link or --baseline."};
  return std::nullopt;
}

std::string Predictor::extrapolation_of(const Change& change) const {
  const auto link = link_for(change);
  if (!link || !workload_.sizes_known) return "";
  std::vector<std::string> ways;
  if (link->ranks() > ranks_covered(change))
    ways.push_back(fmt::format("{} ranks from {}", link->ranks(), ranks_covered(change)));

  constexpr double kFar = 8;
  const auto measured = link_of_baseline(baseline_, link->ranks());
  const auto known = measured ? measured : recorded_link();
  if (known && std::abs(std::log(link->rate() / known->rate())) > std::log(kFar))
    ways.push_back(
        fmt::format("a link of {} from one of {}", rate_text(link->rate()), rate_text(known->rate())));

  const std::vector<Payload> buckets = buckets_for(change);
  const double largest = std::ranges::max(buckets, {}, &Payload::bytes).bytes;
  const double bus_bytes = largest * bus_factor(CollectiveOp::allreduce, link->ranks()).value_or(1);
  // Between a measured latency and a measured rate, a smaller message is no guess.
  const bool too_small = measured ? bus_bytes * kFar < measured->smallest_measured()
                                  : workload_.fit && !workload_.fit->latency_measured &&
                                        bus_bytes * kFar < static_cast<double>(workload_.fit->sizes.start) &&
                                        link->time(bus_bytes) < kFar * link->latency();
  const bool too_large =
      measured ? bus_bytes > kFar * measured->largest_measured()
               : workload_.fit && bus_bytes > kFar * static_cast<double>(workload_.fit->sizes.end);
  if (too_small || too_large) {
    ways.push_back(fmt::format("messages of {}, far {} than any measured", bytes_text(std::llround(largest)),
                               too_small ? "smaller" : "larger"));
  }
  return fmt::format("{}", fmt::join(ways, "; "));
}

std::vector<std::string> Predictor::assumptions(const Change& change) const {
  std::vector<std::string> notes;
  if (const std::string ways = extrapolation_of(change); !ways.empty()) {
    notes.push_back(fmt::format(
        "This is an extrapolation: {}. The range does not cover what the data cannot show, such as a slower "
        "network between machines; a --baseline from there would.",
        ways));
  }
  notes.push_back(fmt::format("Each rank's own work stays as it was in {}.",
                              counted(std::ssize(workload_.steps), "steady step")));

  const auto link = link_for(change);
  const auto measured = link ? link_of_baseline(baseline_, link->ranks()) : std::nullopt;
  if (!workload_.sizes_known) {
    notes.emplace_back("Each allreduce takes as long as it did.");
  } else if (measured) {
    notes.push_back(fmt::format(
        "Each allreduce takes what the baseline on {} ranks took for its size: {}.{}", measured->ranks(),
        link_text(*measured),
        workload_.fit ? fmt::format(" The run's own had {}.", link_text(workload_.fit->link)) : ""));
  } else if (link && workload_.fit) {
    notes.push_back(fmt::format("The recorded link has {}, fitted on {}{}.", link_text(workload_.fit->link),
                                counted(workload_.fit->transfers, "transfer"),
                                workload_.fit->latency_measured
                                    ? ""
                                    : ". Their sizes are too alike to show the latency, which is assumed"));
  }
  if (!link && (change.link_rate || has_baseline()))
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
  if (link && workload_.sizes_known) notes.push_back(slowdown_text(workload_, link));
  if (workload_.ranks_traced < workload_.ranks) {
    notes.push_back(
        fmt::format("The input has {} of {} ranks, so waiting for the others counts as the link's time.",
                    workload_.ranks_traced, workload_.ranks));
  }
  if (workload_.sizes_known && workload_.other_exposed > 0.02 * static_cast<double>(measured_)) {
    notes.push_back(
        fmt::format("Other collectives, exposed for {} a step, change in proportion with the link.",
                    duration_text(std::llround(workload_.other_exposed))));
  }
  add_for_change(workload_, change, notes);
  return notes;
}

}  // namespace ampscope
