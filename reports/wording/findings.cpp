#include "reports/wording/findings.hpp"

#include <fmt/format.h>

#include "reports/wording/code_lines.hpp"
#include "reports/wording/gains.hpp"
#include "reports/wording/machines.hpp"
#include "reports/wording/network.hpp"
#include "reports/wording/predictions.hpp"
#include "reports/wording/remedies.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::string with_gain(const std::string& advice, const Finding& finding, const JobSettings& job) {
  const PredictedGain& gain = *finding.gain;
  if (gain.supposes == PredictedGain::Supposes::as_measured) return advice;
  const std::string note = gain_note(finding);
  const std::string saved = gain_text(finding) + (note.empty() ? "" : " ") + note;
  if (gain.buckets) {
    return fmt::format("{} {}",
                       with_code("Use " + change_text(*gain.buckets),
                                 bucket_size_code(job, *gain.buckets->bucket_size, gain.bucket_order)),
                       saved);
  }
  if (gain.worth_it || gain.with_the_others) return fmt::format("{} {}", advice, saved);
  if (finding.id == FindingId::single_bucket || finding.id == FindingId::small_buckets)
    return "No other bucket size is predicted to save as much as 3% of a step. Run `ampscope predict` to try "
           "other changes.";
  return advice + " On its own, this is predicted to save less than 3% of the run time." +
         (note.empty() ? "" : " ") + note;
}

/// What the trace shows is worded first, as if the machine were not known to be the cause.
Wording word_trace(Finding finding, const JobSettings& job) {
  if (finding.machine && finding.machine->cause && !finding.machine->fault) finding.cause = finding.side;
  return std::visit([&](const auto& details) { return word_details(details, {finding, job}); },
                    finding.details);
}

}  // namespace

Wording word(const Finding& finding, const JobSettings& job) {
  Wording wording = word_trace(finding, job);
  if (!finding.lines.empty()) wording = with_lines(std::move(wording), finding);
  if (finding.machine) wording = with_machine(std::move(wording), *finding.machine);
  if (finding.id == FindingId::hang && finding.cause == Cause::uneven_inputs) {
    wording.message += " It happened at the end of an epoch, so the ranks had different numbers of batches.";
    wording.advice = kAdviceOnUnevenInputs;
  }
  if (finding.gain) wording.advice = with_gain(wording.advice, finding, job);
  if (finding.follows_from) return wording;
  if (finding.hides_slow_link)
    wording.advice = fmt::format("{} Otherwise: {}", hidden_link_text(), wording.advice);
  if (finding.job_step && finding.id != FindingId::bad_resume)
    wording.message += fmt::format(" Step {} here is the job's step {}.", *finding.step, *finding.job_step);
  if (!finding.saved_batch.empty())
    wording.message += fmt::format(" The batch is saved in {}.", finding.saved_batch);
  return wording;
}

}  // namespace ampscope::reports
