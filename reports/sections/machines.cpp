#include "analyzers/machine/condition.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

struct Machine : MachineCondition {
  RankNumber rank;
  std::string host;
};

std::vector<Machine> machines_of(const Report& report) {
  std::vector<Machine> machines;
  for (const Rank& rank : report.run.traced_ranks()) {
    const MachineCondition condition = condition_of(rank, [](Interval /*sample*/) { return true; });
    if (condition.length > 0) machines.push_back({condition, rank.number, rank.traced->host});
  }
  return machines;
}

Column<Machine> whole_column(std::string_view key, std::optional<double> MachineCondition::* figure,
                             std::string_view heading, bool is_a_rate = false) {
  return {key,
          [figure, is_a_rate](const Machine& each) {
            const double factor = is_a_rate ? share(each.length, thresholds::kSecond) : 1;
            return each.*figure ? Value(std::llround(*(each.*figure) * factor)) : Value();
          },
          heading};
}

Table<Machine> machine_table() {
  using M = Machine;
  return {"machines",
          {{"rank", &M::rank},
           {"host", &M::host, "host", Unit::text},
           {"sampled_ns", &M::length},
           {"cpu_wait_share", &M::cpu_wait, "no core", Unit::share},
           {"cpu_throttled_share", &M::cpu_throttled, "quota", Unit::share},
           whole_column("swap_faults", &M::swap_faults, "swap faults", true),
           whole_column("port_errors", &M::port_errors, "port errors", true),
           whole_column("links_downed", &M::links_downed, "links down", true),
           {"gpu", &M::gpu, "GPU"},
           whole_column("gpu_clock_mhz", &M::gpu_clock, "MHz"),
           {"gpu_hot_share", &M::gpu_hot, "too hot", Unit::share},
           {"gpu_braked_share", &M::gpu_braked},
           {"gpu_locked_share", &M::gpu_locked},
           {"gpu_capped_share", &M::gpu_capped, "power cap", Unit::share},
           {"gpu_shared_share", &M::gpu_shared},
           whole_column("power_limit_mw", &M::power_limit, ""),
           whole_column("pcie_width", &M::pcie_width, "PCIe")}};
}

std::vector<DataTable> tables(const Report& report) {
  return {machine_table().data(
      [&report](const auto& take) { std::ranges::for_each(machines_of(report), take); })};
}

void add_to_page(PageWriter& page, const Report& report) {
  const std::vector<Machine> machines = page.is_full() ? machines_of(report) : std::vector<Machine>();
  if (machines.empty()) return;
  const Table<Machine> table = machine_table();
  const auto rows = heaviest(machines, page.limit(0), &Machine::cpu_wait);
  Section& section = page.add_section(
      "Machines", "after warm-up; \"no core\" is the time that a rank was ready to run and had to wait");
  for (std::vector<std::string_view> keys :
       {std::vector<std::string_view>{"cpu_wait_share", "cpu_throttled_share", "swap_faults", "port_errors",
                                      "links_downed"},
        {"gpu", "gpu_clock_mhz", "gpu_hot_share", "gpu_capped_share", "pcie_width"}}) {
    std::erase_if(keys, [&](std::string_view key) { return !table.has_any(rows, key); });
    if (keys.empty()) continue;
    keys.insert(keys.begin(), {"rank", "host"});
    page.add_table(section, table.text(rows, keys), machines.size(), "rank");
  }
}

}  // namespace

const Topic kMachines{tables, nullptr, add_to_page};

}  // namespace ampscope::reports
