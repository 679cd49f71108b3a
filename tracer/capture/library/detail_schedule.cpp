#include "tracer/capture/library/detail_schedule.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <utility>
#include <vector>

namespace ampscope::capture {
namespace {

constexpr std::int64_t kChangeWindowSteps = 20;
constexpr std::int64_t kFarthestStep = std::int64_t{1} << 53;

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

bool PaceWatch::Allowance::take_if_wanted(double more) {
  left = std::min(most, left + more);
  if (!is_wanted || left < 1) return false;
  left -= 1;
  is_wanted = false;
  return true;
}

bool PaceWatch::add(std::int64_t step, std::optional<std::int64_t> time) {
  time_in_block_ += static_cast<double>(time.value_or(0));
  steps_in_block_ += time ? 1 : 0;
  if ((step + 1) % kBlockSteps != 0) return false;
  if (2 * steps_in_block_ > kBlockSteps) {
    blocks_.push_back(time_in_block_ / static_cast<double>(steps_in_block_));
    if (constexpr std::size_t kRemembered = 50; blocks_.size() > kRemembered) blocks_.pop_front();
    judge();
  }
  time_in_block_ = 0;
  steps_in_block_ = 0;
  const double blocks_for_one = std::max(400.0, ++blocks_seen_ / 5);
  const bool for_a_change = for_changes_.take_if_wanted(1 / blocks_for_one);
  return for_stalls_.take_if_wanted(0.2 / blocks_for_one) || for_a_change;
}

void PaceWatch::judge() {
  constexpr std::ptrdiff_t kLasting = 3;
  constexpr std::ptrdiff_t kFewestUsual = 4;
  constexpr std::ptrdiff_t kRecent = 30;
  if (std::ssize(blocks_) < kFewestUsual + kLasting) return;
  const auto last = blocks_.end() - kLasting;
  std::vector<double> earlier(blocks_.begin(), last);
  const double usual = median_of(earlier);
  for (double& time : earlier) time = std::abs(time - usual);
  // A tenth is what the report calls a change on a GPU. On noisy cores it takes more.
  const double margin = std::max(0.1 * usual, 5 * median_of(std::move(earlier)));
  const auto is_slow = [=](double time) { return time > usual + margin; };
  const auto is_fast = [=](double time) { return time < usual * usual / (usual + margin); };

  if (std::all_of(last, blocks_.end(), is_slow) || std::all_of(last, blocks_.end(), is_fast)) {
    for_changes_.is_wanted = true;
    // The worst so far never has to wait.
    if (const double pace = *std::min_element(last, blocks_.end());
        pace > 1.2 * std::max(usual, slowest_pace_)) {
      slowest_pace_ = pace;
      for_changes_.left = std::max(1.0, for_changes_.left);
    }
    blocks_.erase(blocks_.begin(), last);
  } else if (!is_slow(blocks_.back()) && std::count_if(blocks_.end() - std::min(kRecent, std::ssize(blocks_)),
                                                       blocks_.end(), is_slow) >= kLasting) {
    for_stalls_.is_wanted = true;
    std::erase_if(blocks_, is_slow);
  }
}

bool DetailSchedule::is_periodic(std::int64_t step) {
  // Jobs save and evaluate at round numbers. The hook's sampling.py times modules in these steps.
  constexpr std::int64_t kOffset = 445;
  constexpr std::int64_t kSteps = 10;
  const std::int64_t period = step < 10'000 ? 1000 : step < 100'000 ? 10'000 : 50'000;
  return step % period >= kOffset && step % period < kOffset + kSteps;
}

bool DetailSchedule::is_in_first_window(std::int64_t step, std::uint64_t detail_bytes) {
  if (!first_step_) {
    first_step_ = step;
    bytes_before_steps_ = detail_bytes;
  }
  if (++steps_begun_ > kFirstSteps) return false;
  if (first_window_end_ == spool::kNoStep) {
    // The others may have begun this step already. An end that has long passed is an earlier attempt's.
    const std::atomic_ref agreed(shared_.first_window_end);
    const std::uint64_t written = detail_bytes - bytes_before_steps_;
    const std::uint64_t in_a_step = written / static_cast<std::uint64_t>(steps_begun_);
    if (const std::int64_t end = agreed; end > *first_step_ && step + 1 >= end && written > kFirstBytes / 4) {
      first_window_end_ = end;
    } else if (written + 2 * in_a_step > kFirstBytes) {
      agreed = first_window_end_ = step + 1;
    }
  }
  return first_window_end_ == spool::kNoStep || step < first_window_end_;
}

void DetailSchedule::pause_passes() {
  // One that every step has is part of the pace.
  const std::int64_t before = std::exchange(last_paused_, step_);
  if (step_ != spool::kNoStep && before < step_ - 1) disturbed_.insert(step_);
}

void DetailSchedule::device_took(std::int64_t step, std::int64_t time) {
  has_device_times_ = true;
  judge_pace(std::clamp(step, -kFarthestStep, kFarthestStep), time);
}

void DetailSchedule::judge_pace(std::int64_t step, std::int64_t time) {
  wants_window_ =
      pace_.add(step, disturbed_.contains(step) ? std::nullopt : std::optional(time)) || wants_window_;
  disturbed_.erase(disturbed_.begin(), disturbed_.upper_bound(step));
}

bool DetailSchedule::follows_a_change(std::int64_t step) {
  const std::atomic_ref agreed(shared_.change_window_start);
  std::int64_t start = agreed;
  const auto is_coming = [step](std::int64_t first) {
    return first > step - kChangeWindowSteps && first <= step + 2 * kChangeWindowSteps;
  };
  if (std::exchange(wants_window_, false) && !is_coming(start)) {
    // Machines that notice a block apart still choose the same steps half of the time, and else adjoining
    // ones.
    const std::int64_t next =
        (step + PaceWatch::kBlockSteps) / kChangeWindowSteps * kChangeWindowSteps + kChangeWindowSteps;
    if (agreed.compare_exchange_strong(start, next)) start = next;
  }
  return start <= step && start > step - kChangeWindowSteps;
}

DetailSchedule::Verdict DetailSchedule::step_begins(std::int64_t step, std::int64_t now,
                                                    std::uint64_t detail_bytes) {
  step = std::clamp(step, -kFarthestStep, kFarthestStep);
  if (!has_device_times_ && step_ != spool::kNoStep) judge_pace(step_, now - step_began_);
  step_ = step;
  step_began_ = now;
  // A device that has stopped sends no more times.
  if (constexpr std::size_t kMostAhead = 4096; disturbed_.size() > kMostAhead)
    disturbed_.erase(disturbed_.begin());
  const bool is_asked_for =
      step >= std::atomic_ref(shared_.asked_first_step) && step < std::atomic_ref(shared_.asked_end_step);
  if (shared_.window == spool::Window::whole_run)
    return follows_a_change(step) || is_asked_for ? Verdict::wanted_detail : Verdict::detail;
  if (shared_.window != spool::Window::automatic) {
    const bool is_chosen = step >= shared_.first_step && step < shared_.end_step;
    return is_asked_for ? Verdict::wanted_detail : is_chosen ? Verdict::detail : Verdict::summary;
  }
  const bool is_wanted = follows_a_change(step) || is_asked_for;
  const bool is_due = is_in_first_window(step, detail_bytes) || is_periodic(step);
  // Tracing slows the steps, which is no change of their own.
  if (is_wanted || is_due) disturbed_.insert(step);
  return is_wanted ? Verdict::wanted_detail : is_due ? Verdict::detail : Verdict::summary;
}

}  // namespace ampscope::capture
