#include "analyzers/measure/windows.hpp"

#include <algorithm>
#include <map>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

const Window* window_of(const std::vector<Window>& windows, std::int64_t step) {
  const auto found = std::ranges::upper_bound(windows, step, {}, &Window::end_step);
  return found != windows.end() && found->first_step <= step ? &*found : nullptr;
}

}  // namespace

bool Windows::hold(std::int64_t step) const { return window_of(all, step) != nullptr; }

double Windows::weight_of(std::int64_t step) const {
  const Window* window = window_of(all, step);
  return window != nullptr ? share(window->stands_for, window->steps) : 1;
}

Windows find_windows(const Run& run) {
  std::map<std::int64_t, bool> has_detail;
  for (const Rank& rank : run.traced_ranks()) {
    auto next = has_detail.begin();
    for (const Step& step : rank.steps) {
      const auto entry = has_detail.try_emplace(next, step.number, false);
      entry->second = entry->second || step.has_detail;
      next = std::next(entry);
    }
  }
  Windows windows;
  bool is_open = false;
  for (const auto& [number, detail] : has_detail) {
    if (detail && !is_open) windows.all.push_back({.first_step = number});
    is_open = detail;
    ++(detail ? windows.steps_with_detail : windows.steps_without);
    if (windows.all.empty()) continue;
    Window& last = windows.all.back();
    ++last.stands_for;
    if (!detail) continue;
    ++last.steps;
    last.end_step = number + 1;
  }
  return windows;
}

}  // namespace ampscope
