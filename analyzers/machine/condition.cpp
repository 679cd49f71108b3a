#include "analyzers/machine/condition.hpp"

#include <algorithm>
#include <map>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

using S = MachineSample;
using C = MachineCondition;

enum class Form { time, count, level };

struct Figure {
  S::Amount S::* sampled;
  std::optional<double> C::* summed;
  Form form = Form::time;
};

constexpr Figure kFigures[] = {{&S::cpu_time, &C::cpu_time},
                               {&S::cpu_wait, &C::cpu_wait},
                               {&S::cpu_throttled, &C::cpu_throttled},
                               {&S::gpu_hot, &C::gpu_hot},
                               {&S::gpu_braked, &C::gpu_braked},
                               {&S::gpu_locked, &C::gpu_locked},
                               {&S::gpu_capped, &C::gpu_capped},
                               {&S::gpu_shared, &C::gpu_shared},
                               {&S::swap_faults, &C::swap_faults, Form::count},
                               {&S::port_errors, &C::port_errors, Form::count},
                               {&S::links_downed, &C::links_downed, Form::count},
                               {&S::gpu_clock, &C::gpu_clock, Form::level},
                               {&S::power_limit, &C::power_limit, Form::level},
                               {&S::pcie_width, &C::pcie_width, Form::level}};

std::optional<double> over(const std::vector<const S*>& samples, const Figure& figure) {
  double sum = 0;
  double length = 0;
  for (const S* sample : samples) {
    const S::Amount amount = sample->*figure.sampled;
    if (!(amount >= 0)) continue;
    const auto own_length = static_cast<double>(sample->end - sample->start);
    sum += static_cast<double>(*amount) * (figure.form == Form::level ? own_length : 1);
    length += own_length;
  }
  if (length == 0) return std::nullopt;
  return sum / length * (figure.form == Form::count ? 1e9 : 1);
}

void name_the_culprits(const std::vector<const S*>& samples, C& condition) {
  std::map<std::string, double> waits;
  double longest_wait = 0;
  std::pair<S::Amount, S::Amount> worst_port;
  for (const S* sample : samples) {
    if (sample->gpu) condition.gpu = sample->gpu;
    if (const std::pair errors(sample->links_downed, sample->port_errors); errors > worst_port) {
      worst_port = errors;
      condition.port = sample->port;
    }
    if (sample->rival.empty()) continue;
    const double wait = waits[sample->rival] += static_cast<double>(sample->cpu_wait.value_or(0));
    if (wait <= longest_wait) continue;
    longest_wait = wait;
    condition.rival = sample->rival;
    condition.rival_pid = sample->rival_pid;
  }
}

}  // namespace

MachineCondition condition_of(const Rank& rank, const std::function<bool(Interval)>& is_chosen) {
  constexpr double kMostlyInside = 0.8;
  const auto first = std::ranges::find(rank.steps, false, &Step::warm_up);
  if (first == rank.steps.end()) return {};
  const Interval training{first->time.start, rank.steps.back().time.end};
  MachineCondition condition;
  std::vector<const S*> samples;
  for (const S& sample : rank.machine) {
    const Interval time{sample.start, sample.end};
    if (share(time.clipped_to(training).length(), time.length()) < kMostlyInside || !is_chosen(time))
      continue;
    samples.push_back(&sample);
    condition.length += time.length();
  }
  for (const Figure& figure : kFigures) condition.*figure.summed = over(samples, figure);
  name_the_culprits(samples, condition);
  return condition;
}

MachineCondition usual_condition(const std::vector<MachineCondition>& conditions) {
  MachineCondition usual;
  for (const C& each : conditions) usual.length = std::max(usual.length, each.length);
  for (const Figure& figure : kFigures) {
    std::vector<double> values;
    for (const C& each : conditions) {
      if (const std::optional<double> value = each.*figure.summed) values.push_back(*value);
    }
    usual.*figure.summed = lower_median(std::move(values));
  }
  return usual;
}

}  // namespace ampscope
