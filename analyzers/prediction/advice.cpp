#include "analyzers/prediction/advice.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analyzers/step_findings.hpp"
#include "analyzers/units.hpp"

namespace ampscope {
namespace {

void quote_change(const Forecast& forecast, const Change& change, Finding& finding) {
  const auto gain = forecast.gain_of(change);
  if (!gain) return;
  finding.predicted_gain = std::max<Nanoseconds>(0, *gain);
  finding.advice += is_worth_telling(*gain, forecast.predictor.measured())
                        ? fmt::format(" Predicted gain: {} a step.", duration_text(*gain))
                        : " That alone is predicted to leave the median step as it is.";
}

/// A simulated size takes the place of the finding's rule of thumb.
void quote_bucket_size(const Forecast& forecast, Finding& finding) {
  const Recommendation& best = *forecast.best_bucket_size;
  finding.predicted_gain = best.gain;
  finding.advice =
      fmt::format("Use {}: `{}`. Predicted gain: {} a step.", change_text(best.prediction.change),
                  forecast.predictor.workload().from_trainer ? best.trainer_flags : best.pytorch,
                  duration_text(best.gain));
}

}  // namespace

void quote_predictions(const Forecast& forecast, Findings& findings) {
  if (!forecast.predictor.can_advise()) return;
  const Workload& workload = forecast.predictor.workload();
  for (Finding& finding : findings) {
    const bool blames_buckets = finding.id == "single_bucket" || finding.id == "small_buckets";
    if (forecast.best_bucket_size && (blames_buckets || finding.id == "exposed_comm")) {
      quote_bucket_size(forecast, finding);
    } else if (blames_buckets && !forecast.by_bucket_size.empty()) {
      finding.predicted_gain = 0;
      finding.advice =
          "No bucket size is predicted to save 3% of a step. `ampscope predict` tries other changes.";
    } else if (finding.id == "fp32_gradients") {
      quote_change(forecast, {.comm_dtype = "bf16"}, finding);
    } else if (finding.id == "reduction_every_micro_batch" && workload.micro_batches) {
      quote_change(forecast, {.accumulate = workload.micro_batches}, finding);
    } else if (finding.id == "straggler" && std::ranges::count(findings, finding.id, &Finding::id) == 1) {
      quote_change(forecast, {.without_straggler = true}, finding);
    }
  }
}

}  // namespace ampscope
