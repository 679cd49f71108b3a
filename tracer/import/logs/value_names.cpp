#include "tracer/import/logs/value_names.hpp"

#include <map>
#include <string>

#include "tracer/import/logs/log_lines.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

using P = Progress;
using enum ValueName::Kind;

struct Row {
  ValueName::Kind kind;
  std::optional<double> Progress::* member;
  std::string_view names;  ///< The best first. One that begins with "=" must be the whole name.
  double unit = 1;
};

// clang-format off
constexpr Row kRows[] = {
    {step, nullptr, "num_updates global_step global_step/max_steps global_steps =train_step =optimizer_step step =steps "
                    "iteration iter =iters =iter_train =it =update =batch =batch_idx step_idx step_index iter_idx "
                    "iteration_index =batch_index"},
    {loss, &P::loss, "lm_loss reduced_train_loss train_loss training_loss train_loss_step loss/train train/loss total_loss "
                     "loss loss_step crossentropyloss cross_entropy_loss ce_loss avg_loss mean_loss loss_avg loss_mean"},
    {policy_loss, nullptr, "pg_loss policy_loss"},
    {other, &P::gradient_norm, "grad_norm grad_norm_step total_grad_norm gradient_norm global_grad_norm gnorm gradnorm =norm"},
    {other, &P::learning_rate, "actor/lr learning_rate lr"},
    {other, &P::scale, "loss_scale grad_scale"},
    {other, &P::skipped, "number_of_skipped_iterations =skipped"},
    {other, &P::nan_losses, "number_of_nan_iterations"},
    {other, &P::epoch, "epoch =epoch_train =train"},
    {time, &P::step_seconds, "elapsed_time_per_iteration_ms ms/batch ms/step ms/iter ms/it step_time_ms", 1e-3},
    {time, &P::step_seconds, "elapsed_time_per_iteration_s iter_time_s train_step_timing_in_s timing_s/step step_time step_time_s "
                             "step_time_sec iter_time iteration_time time_per_step time/step =batch_time s/step sec/step s/iter =s/it =dt"},
    {time, &P::plain_seconds, "=time =time_s"},
    {time, &P::data_seconds, "data_time =data dataloader_time data_load_time"},
    {time, &P::evaluation_seconds, "timing_s/testing"},
    {time, &P::checkpoint_seconds, "timing_s/save_checkpoint"},
    {time, &P::clock, "train_runtime =elapsed_time =elapsed =train_time"},
    {other, &P::steps_per_second, "=ups steps/s steps/sec steps_per_second batches_per_second train_speed_iter/s"},
    {other, &P::samples, "global_batch_size =bsz =batch_size"},
    {other, &P::samples_so_far, "consumed_samples"},
    {other, &P::tokens, "=wpb tokens/step tokens_per_step"},
    {other, &P::tokens_so_far, "consumed_tokens num_input_tokens_seen throughput/total_tokens"},
    {other, &P::samples_per_second, "samples/sec samples/s samples_per_second currsamplespersec img/s images/sec"},
    {other, &P::device_tokens_per_second, "=tps device/tokens_per_second tokens_per_second_per_gpu tokens/s/gpu"},
    {other, &P::tokens_per_second, "=wps tok/s tok/sec tokens/s tokens/sec =tokens_per_second =tokens_per_sec"},
    {other, &P::tflops, "tflop/s/gpu =tflops tflops_per_sec_per_gpu tflops_per_gpu"},
    {other, &P::memory_gib, "=memory_gib maxmemallocated =memory"},
};
// clang-format on

struct Entry {
  ValueName name;
  bool must_be_whole = false;
};

const std::map<std::string_view, Entry>& entries() {
  static const auto kEntries = [] {
    std::map<std::string_view, Entry> all;
    for (const Row& row : kRows) {
      for (std::string_view names = row.names; !names.empty();) {
        const std::string_view name = take_until(names, ' ');
        const bool must_be_whole = name.starts_with('=');
        all[name.substr(must_be_whole ? 1 : 0)] = {
            {row.kind, row.member, row.unit, static_cast<int>(all.size())}, must_be_whole};
      }
    }
    return all;
  }();
  return kEntries;
}

/// In lower case, with one space for each run of punctuation between words.
std::string words_of(std::string_view name) {
  std::string words;
  for (const char c : lower_case(name)) {
    const bool is_kept = is_letter(c) || is_digit(c) || (c == '/' && !words.empty());
    if (is_kept || (!words.empty() && words.back() != ' ')) words += is_kept ? c : ' ';
  }
  if (words.ends_with(' ')) words.pop_back();
  return words;
}

}  // namespace

bool speaks_of_evaluation(std::string_view text) {
  static const RE2 kWord(
      R"((?i)(?:^|[^a-z])(?:val|valid|validat(?:e|ing|ion)|eval|evaluat(?:e|ing|ion)|test|testing|sanity)(?:[^a-z]|$))");
  return find(text, kWord);
}

ValueName value_named(std::string_view name) {
  constexpr int kPartial = 1000;
  const std::string words = words_of(name);
  std::string key = words;
  std::ranges::replace(key, ' ', '_');
  const bool is_of_evaluation = speaks_of_evaluation(words);
  for (std::size_t at = 0; at != std::string::npos;) {
    const auto found = entries().find(std::string_view(key).substr(at));
    const std::string_view before = std::string_view(words).substr(0, at);
    const bool is_whole = at == 0 || before == "train/" || before == "training/" || before == "train " ||
                          before.ends_with("info ");
    // "lr/step" and "tokens/iter" count something else.
    if (found != entries().end() &&
        (is_whole ||
         (!found->second.must_be_whole && (found->second.name.kind != step || before.back() != '/')))) {
      ValueName value = found->second.name;
      value.is_partial = !is_whole;
      value.priority += is_whole ? 0 : kPartial;
      value.is_of_evaluation = is_of_evaluation;
      return value;
    }
    at = words.find_first_of(" /", at);
    if (at != std::string::npos) ++at;
  }
  const bool is_a_loss =
      is_of_evaluation && (key.ends_with("loss") || key.ends_with("loss_epoch") || key.starts_with("loss/"));
  if (is_a_loss || key.ends_with("loss_value"))
    return {.kind = loss, .priority = 2 * kPartial, .is_of_evaluation = true};
  return {.is_of_evaluation = is_of_evaluation};
}

}  // namespace ampscope::import
