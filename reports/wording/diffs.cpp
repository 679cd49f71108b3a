#include "reports/wording/diffs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "reports/wording/names.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

/// With as many digits as it takes to tell them apart.
std::string values_text(const Both<double>& values, const Diff& diff) {
  constexpr int kMostDigits = 17;
  int digits = 4;
  const auto text = [&](std::size_t run) { return fmt::format("{:.{}g}", values[run], digits); };
  while (digits < kMostDigits && text(0) == text(1)) ++digits;
  return fmt::format("{} in {} and {} in {}", text(0), diff.runs[0].name, text(1), diff.runs[1].name);
}

std::string tensor_text(const Difference& difference) {
  const std::string& module = difference.module;
  const std::string& parameter = difference.parameter;
  switch (*difference.role) {
    case TensorRole::weights:
      return fmt::format("the weights of {} differ", parameter);
    case TensorRole::batch:
      return fmt::format("a tensor that is given to {} differs", module);
    case TensorRole::received:
      return fmt::format("a tensor that {} gets from outside the model differs", module);
    case TensorRole::input:
      return fmt::format("in the forward pass, a tensor that {} computes for one of its parts differs",
                         module);
    case TensorRole::output:
      return fmt::format("in the forward pass, the output of {} differs", module);
    case TensorRole::loss:
      return "the modules' outputs are equal and the loss differs, so look at the labels and the loss "
             "function";
    case TensorRole::output_gradient:
      return fmt::format("in the backward pass, the gradient of the output of {} differs", module);
    case TensorRole::input_gradient:
      return fmt::format("in the backward pass, a gradient that {} computes differs", module);
    case TensorRole::weight_gradient:
      return fmt::format("in the backward pass, the gradient of {} differs", parameter);
    case TensorRole::gradient:
      return fmt::format("the gradient of {} differs once it is accumulated and reduced", parameter);
    case TensorRole::updated:
      break;
  }
  return parameter.empty() ? "the gradients agree, and the optimizer's update of most parameters differs"
                           : fmt::format("the optimizer's update of {} differs", parameter);
}

std::string parameters_text(const Difference& difference) {
  if (difference.parameter.empty()) return "all " + counted(difference.parameters, "parameter");
  return difference.parameters == 1 ? difference.parameter
                                    : fmt::format("{} and {}", difference.parameter,
                                                  counted(difference.parameters - 1, "other parameter"));
}

std::string scale_text(const GradientScale& scale, const Diff& diff) {
  const std::size_t larger = scale.ratio > 1 ? 1 : 0;
  const double factor = std::max(scale.ratio, 1 / scale.ratio);
  std::string text = fmt::format(
      "the gradient has a wrong scale. Its norm in {} is {:.3g} times that in {}{}", diff.runs[larger].name,
      factor, diff.runs[1 - larger].name, scale.also_in_loss ? ", and so is the loss" : "");
  const auto is = [factor](int count) { return std::abs(factor / count - 1) <= thresholds::kSteadyScale; };
  for (const DiffedRun& run : diff.runs) {
    const int micro_batches = run.job.micro_batches.value_or(1);
    if (is(run.ranks))
      return text + fmt::format(
                        ". That is the number of ranks of {}: look for a sum over ranks where a mean is "
                        "meant, or for a mean that is taken twice",
                        run.name);
    if (is(micro_batches))
      return text + fmt::format(
                        ". That is the number of micro-batches of {}: see that its loss is divided by it "
                        "exactly once",
                        run.name);
    if (is(run.ranks * micro_batches))
      return text + fmt::format(
                        ". That is the ranks times the micro-batches of {}: see what its loss is "
                        "divided by",
                        run.name);
  }
  return text;
}

std::string evidence_text(const Difference& difference, const Diff& diff) {
  const std::string values = difference.values ? values_text(*difference.values, diff) : "";
  switch (difference.evidence) {
    case DiffEvidence::batches:
      return "the batches differ";
    case DiffEvidence::samples:
      return fmt::format("{} of the samples of all ranks together differ", percent_text(*difference.error));
    case DiffEvidence::random_state:
      return fmt::format(
          "PyTorch's random state differs, and so does {}, from the same data. Seed both runs alike",
          difference.module.empty() ? "the loss" : "the output of " + difference.module);
    case DiffEvidence::weights:
      return fmt::format("the {}weights differ, in {}", difference.step == 0 ? "initial " : "",
                         parameters_text(difference));
    case DiffEvidence::gradients:
      return fmt::format(
          "the gradients differ, in {}. That comes from the backward pass or from the reduction",
          parameters_text(difference));
    case DiffEvidence::tensor:
      return tensor_text(difference);
    case DiffEvidence::loss:
      return "the loss is " + values;
    case DiffEvidence::loss_gap:
      return "by now the losses have drifted apart, to a mean of " + values;
    case DiffEvidence::loss_noise:
      return "the losses rise and fall independently of each other, as they do on different batches";
    case DiffEvidence::gradient_norm:
      return "the gradient norm is " + values;
    case DiffEvidence::gradient_scale:
      return scale_text(*diff.gradient_scale, diff);
    case DiffEvidence::learning_rate:
      return "the learning rate is " + values;
    case DiffEvidence::skipped_step:
      break;
  }
  const std::size_t skipper = (*difference.values)[0] > 0 ? 1 : 0;
  return fmt::format("{} skipped the update, and {} applied it", diff.runs[skipper].name,
                     diff.runs[1 - skipper].name);
}

std::string place_text(const Difference& first) {
  const std::string of_module = first.module.empty() ? "" : " of " + first.module;
  if (first.evidence == DiffEvidence::gradient_scale) return "the gradient's scale";
  if (!first.what || (first.what == StepPart::forward && first.module.empty())) return "the loss";
  constexpr auto kParts = names("the data", "the random state", "the weights", "the forward pass",
                                "the backward pass", "the reduced gradient", "the update");
  return std::string(kParts[static_cast<std::size_t>(*first.what)]) +
         (first.what >= StepPart::weights ? of_module : "");
}

std::string type_text(const Diff& diff) {
  const bool is_tf32 = diff.rounding_type == FloatType::fp16 && diff.runs[0].job.dtype != FloatType::fp16 &&
                       diff.runs[1].job.dtype != FloatType::fp16;
  return is_tf32 ? "TF32" : std::string(name_of(diff.rounding_type));
}

void add_limits_of_run(const DiffedRun& run, std::vector<std::string>& limits) {
  if (run.recorded_ranks == 0) {
    limits.push_back(run.name +
                     " is a log, so only what it printed is compared, and bf16's rounding is allowed for.");
  } else if (run.recorded_ranks < run.ranks) {
    limits.push_back(fmt::format("{} holds {} of its {} ranks. Pass a folder with the files of all.",
                                 run.name, run.recorded_ranks, run.ranks));
  }
  if (run.is_damaged) limits.push_back(run.name + " has lost records. `ampscope report` on it says which.");
  if (run.has_compiled_modules)
    limits.push_back(run.name + " uses torch.compile, and a compiled module is compared as a whole.");
}

}  // namespace

std::string error_text(double relative_error) {
  if (std::isinf(relative_error)) return "Inf or NaN";
  if (relative_error >= 0.1) return percent_text(relative_error);
  return relative_error >= 1e-3 ? fmt::format("{:.2g}%", 100 * relative_error)
                                : fmt::format("{:.2g}", relative_error);
}

std::string headline_of(const Diff& diff) {
  if (diff.verdict == DiffVerdict::identical) return "identical, in every bit that was compared";
  const std::string place =
      diff.first ? fmt::format("at step {}, in {}", diff.first->step, place_text(*diff.first)) : "";
  if (diff.verdict == DiffVerdict::different) return "different; the runs part " + place;
  return diff.first
             ? fmt::format("rounding; the runs part {}, by no more than rounding in {} explains", place,
                           type_text(diff))
             : fmt::format("rounding; nothing that was compared differs by more than rounding in {} explains",
                           type_text(diff));
}

std::string message_of(const Difference& difference, const Diff& diff) {
  std::string text = fmt::format("Step {}", difference.step);
  if (!difference.ranks.empty() && std::max(diff.runs[0].ranks, diff.runs[1].ranks) > 1)
    text += ", " + ranks_text(difference.ranks);
  text += ": " + evidence_text(difference, diff) + ".";
  if (difference.error && std::isinf(*difference.error)) {
    text += " Only one run has Inf or NaN there.";
  } else if (difference.error && difference.allowed_error) {
    text +=
        fmt::format(" The relative error is {}, where rounding in {} explains up to {}.",
                    error_text(*difference.error), type_text(diff), error_text(*difference.allowed_error));
  } else if (difference.error > 0.0 && difference.evidence == DiffEvidence::tensor) {
    text += fmt::format(" The relative error is {}.", error_text(*difference.error));
  }
  const bool may_be_weights =
      difference.evidence == DiffEvidence::weights || difference.evidence == DiffEvidence::loss;
  if (may_be_weights && difference.weights_equal_at == difference.step) {
    text += " The weights are still equal.";
  } else if (may_be_weights && difference.weights_equal_at && !difference.allowed_error) {
    text += fmt::format(" The weights were last seen to be equal at step {}.", *difference.weights_equal_at);
  }
  return text;
}

std::vector<std::string> remarks_on(const Diff& diff) {
  std::vector<std::string> remarks;
  const std::optional<Difference>& beyond = diff.beyond_rounding;
  if (diff.gradient_scale && beyond && beyond->evidence != DiffEvidence::gradient_scale)
    remarks.push_back(fmt::format("From step {}, {}.", diff.gradient_scale->first_step,
                                  scale_text(*diff.gradient_scale, diff)));
  if (const std::optional<LossGap>& gap = diff.final_gap) {
    remarks.push_back(fmt::format("Over steps {} to {}, the mean loss is {}.", gap->first_step,
                                  gap->last_step, values_text(gap->means, diff)));
  }
  for (const PairedCurve& losses : diff.losses) {
    const auto last_finite = std::find_if(losses.rbegin(), losses.rend(), [](const PairedReading& each) {
      return std::isfinite(each.values[0]) || std::isfinite(each.values[1]);
    });
    if (last_finite != losses.rbegin())
      remarks.push_back(fmt::format("Both losses are Inf or NaN from step {} on.", last_finite.base()->step));
  }
  if (!diff.first) return remarks;
  if (beyond && beyond->evidence == DiffEvidence::loss_gap)
    remarks.emplace_back(
        "Training can amplify rounding this far. Two runs of one configuration show whether yours does.");
  if (!beyond && diff.likeness.same_arithmetic() && diff.runs[0].recorded_ranks > 0) {
    remarks.emplace_back(
        "Nondeterministic kernels, torch.compile and another order of summing all do this. If the runs "
        "should "
        "be equal bit for bit, use torch.use_deterministic_algorithms(True) in both.");
  }
  if (diff.first->what == StepPart::forward && !diff.likeness.same_split &&
      diff.runs[0].draws_random_numbers) {
    remarks.emplace_back(
        "The job draws random numbers, and dropout's masks depend on how the batch is split. Turn dropout "
        "off "
        "in both runs to compare them.");
  }
  const Difference& first = *diff.first;
  if (!diff.tensors.steps.contains(first.step) && first.what != StepPart::data &&
      first.what != StepPart::random_state && first.evidence != DiffEvidence::learning_rate &&
      first.evidence != DiffEvidence::gradient_scale &&
      !(first.what == StepPart::weights && first.step == 0)) {
    const bool is_from_equal_weights = first.weights_equal_at && diff.likeness.same_arithmetic();
    remarks.push_back(fmt::format(
        "To find the rank, module and pass, record both runs with --fingerprint {}:{}.",
        is_from_equal_weights ? *first.weights_equal_at : std::max<std::int64_t>(0, first.step - 1),
        first.step + 1));
  }
  return remarks;
}

std::vector<std::string> limits_of(const Diff& diff) {
  std::vector<std::string> limits;
  const auto& [first, second] = diff.runs;
  const DigestTallies& digests = diff.digests;
  if (first.steps != second.steps) {
    limits.push_back(fmt::format("{} has {} and {} has {}. Only those that both have are compared.",
                                 first.name, counted(first.steps, "step"), second.name, second.steps));
  }
  for (const DiffedRun& run : diff.runs) add_limits_of_run(run, limits);
  if (first.recorded_ranks == 0 || second.recorded_ranks == 0) return limits;
  if (!diff.likeness.same_type)
    limits.emplace_back("The runs compute in different types, so bits are expected to differ.");
  if (!diff.likeness.same_split)
    limits.emplace_back("The runs split their batches differently, so ranks and micro-batches are added up.");
  if (digests.batches.steps.empty() && digests.samples.steps.empty())
    limits.emplace_back("The data could not be compared.");
  if (diff.data_is_excused) {
    limits.emplace_back(
        "The batches' digests differ, but what is computed from them agrees. They are taken to be the same "
        "samples, in another type, padding or batch size.");
  }
  if (digests.random_states.differs() && !(diff.first && diff.first->what == StepPart::random_state))
    limits.push_back(
        fmt::format("The random states differ from step {}, and are not seen to be the cause of anything.",
                    digests.random_states.first->step));
  if (!digests.parameters_left_out.empty()) {
    limits.push_back(fmt::format(
        "The bits of {}, such as {}, are not compared: only one run has them, or they are in other types or "
        "shards.",
        counted(std::ssize(digests.parameters_left_out), "parameter"), *digests.parameters_left_out.begin()));
  }
  if (diff.tensors.steps.empty() && (first.has_tensors || second.has_tensors)) {
    limits.emplace_back("No module is compared. Give both runs the same --fingerprint A:B.");
  } else if (diff.tensors.steps.empty() && diff.verdict == DiffVerdict::rounding && !diff.first) {
    limits.emplace_back(
        "A small fault can hide in the loss. To check each module, record both runs with --fingerprint 0:2.");
  }
  if (diff.tensors.unpaired > 0) {
    limits.push_back(
        fmt::format("{} had no match in the other run, whose calls, shapes or backward graph differ there.",
                    counted(diff.tensors.unpaired, "tensor")));
  }
  if (diff.tensors.begins_apart)
    limits.emplace_back(
        "The weights are already apart in the first step with fingerprints, which hides a module's own "
        "error. Begin at step 0.");
  return limits;
}

std::string why_no_verdict(const Diff& diff) {
  for (const DiffedRun& run : diff.runs) {
    if (run.losses.empty()) {
      return fmt::format(
          "{}: has no loss, and no fingerprint that the other run has too. Record the job with `ampscope "
          "record`, "
          "or pass a log that prints its loss. For a profiler's traces, use `ampscope compare`.",
          run.name);
    }
  }
  return fmt::format(
      "{} and {} have no step in common with a finite loss. Pass runs that cover the same steps.",
      diff.runs[0].name, diff.runs[1].name);
}

}  // namespace ampscope::reports
