#include "reports/wording/machines.hpp"

#include <fmt/format.h>

#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

using C = MachineCondition;

const char* usual_text(const MachineTrouble& machine) {
  return machine.usual_is_its_past ? "in its usual steps" : "on a typical rank";
}

std::string shares_text(const MachineTrouble& machine, std::optional<double> C::* figure) {
  return fmt::format("{} of the time, compared with {} {}",
                     percent_text(std::min(1.0, (machine.own.*figure).value_or(0))),
                     percent_text(std::min(1.0, (machine.usual.*figure).value_or(0))), usual_text(machine));
}

std::string gpu_text(std::optional<std::int64_t> index) {
  return index ? fmt::format("GPU {}", *index) : "its GPU";
}

Wording word_contention(const MachineTrouble& machine) {
  const C& own = machine.own;
  const std::string rival = own.rival.empty()
                                ? ""
                                : fmt::format(" The busiest other process on its cores is {} (pid {}).",
                                              own.rival, own.rival_pid.value_or(0));
  return {fmt::format("other processes compete for the CPU: rank {} waits for a core for {}.{}",
                      machine.rank.value, shares_text(machine, &C::cpu_wait), rival),
          "Stop or move what competes with it, or give the rank cores of its own (`taskset`, or `srun "
          "--cpu-bind`). If it is the job's own threads or workers, use fewer of them."};
}

Wording word_throttling(const MachineTrouble& machine) {
  const std::string clocks =
      fmt::format("{} runs at {:.0f} MHz, compared with {:.0f} MHz {}", gpu_text(machine.own.gpu),
                  *machine.own.gpu_clock, *machine.usual.gpu_clock, usual_text(machine));
  switch (machine.reason) {
    case ThrottleReason::heat:
      return {clocks + ", because it is too hot.",
              "Have its cooling checked, and run without this host until then."};
    case ThrottleReason::hardware:
      return {clocks + ", because the hardware slows it down.",
              "Have its power supply and its cooling checked, and run without this host until then."};
    case ThrottleReason::setting:
      return {clocks + ", because its clocks are set lower.",
              "Have its clocks reset (`nvidia-smi -rgc` and `nvidia-smi -rac`)."};
    case ThrottleReason::power_limit:
      break;
  }
  return {fmt::format("{}, because its power limit is {:.0f} W and not {:.0f} W.", clocks,
                      *machine.own.power_limit / 1000, *machine.usual.power_limit / 1000),
          "Have its power limit raised to that of the others (`nvidia-smi -pl`)."};
}

/// The message follows "On host a, ".
Wording word_cause(const MachineTrouble& machine) {
  const C& own = machine.own;
  const C& usual = machine.usual;
  switch (*machine.cause) {
    case Cause::cpu_contention:
      return word_contention(machine);
    case Cause::cpu_quota:
      return {fmt::format("the CPU quota of rank {}'s cgroup throttles it for {}.", machine.rank.value,
                          shares_text(machine, &C::cpu_throttled)),
              "Raise the container's CPU limit, or use fewer DataLoader workers and OpenMP threads."};
    case Cause::swapping:
      return {fmt::format("rank {} reads {:.0f} pages a second back from swap, compared with {:.0f} {}.",
                          machine.rank.value, *own.swap_faults, *usual.swap_faults, usual_text(machine)),
              "Free some of the host's memory, or ask for more. Fewer DataLoader workers need less."};
    case Cause::gpu_throttled:
      return word_throttling(machine);
    case Cause::gpu_shared:
      return {fmt::format("another process computes on {} for {}.", gpu_text(own.gpu),
                          shares_text(machine, &C::gpu_shared)),
              "Find that process with `nvidia-smi`, and stop it or move it to another GPU."};
    case Cause::pcie_width:
      return {fmt::format(
                  "the PCIe link of {} has width x{:.0f}, compared with x{:.0f} {}, which slows its copies.",
                  gpu_text(own.gpu), *own.pcie_width, *usual.pcie_width, usual_text(machine)),
              "Have the card reseated, and run without this host until then."};
    default:
      return {own.links_downed > 0
                  ? fmt::format("port {} went down in those steps.", own.port)
                  : fmt::format("the RDMA ports count {} errors a second, most on {}, compared with {} {}.",
                                value_text(*own.port_errors), own.port, value_text(*usual.port_errors),
                                usual_text(machine)),
              "Have that port, its cable and its switch checked, and run without this host until then."};
  }
}

std::string fault_text(const MachineTrouble& machine) {
  const MachineSample& fault = *machine.fault;
  if (machine.cause == Cause::network) return fmt::format("The port is {}.", fault.port);
  const std::string what = fault.xid              ? fmt::format("Xid {}", *fault.xid)
                           : fault.ecc_errors > 0 ? counted(*fault.ecc_errors, "uncorrectable memory error")
                                                  : "that it was lost";
  return fmt::format("For {}, which rank {} used, the driver reported {}.", gpu_text(fault.gpu),
                     machine.rank.value, what);
}

std::string clear_text(const MachineTrouble& machine) {
  return fmt::format("Its machine was sampled, and the {} showed nothing that explains this.",
                     machine.own.gpu_clock ? "cores, memory and GPU" : "cores and memory");
}

}  // namespace

Wording with_machine(Wording wording, const MachineTrouble& machine) {
  if (machine.fault) {
    wording.message += " " + fault_text(machine);
  } else if (machine.cause) {
    const Wording own = word_cause(machine);
    wording.message += fmt::format(" On host {}, {}", machine.host, own.message);
    wording.advice = own.advice;
  } else {
    wording.evidence.push_back(clear_text(machine));
  }
  return wording;
}

}  // namespace ampscope::reports
