#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzers/network/network.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/network.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::string joined(const std::vector<std::string>& names) { return fmt::to_string(fmt::join(names, ", ")); }

/// As NCCL's log spells it.
std::string via_text(const EdgeKind& kind) {
  constexpr auto kSpellings = names("P2P", "SHM", "NET", "COLLNET");
  return fmt::format("{}{}{}{}", kSpellings[static_cast<std::size_t>(kind.transport)],
                     kind.method.empty() ? "" : "/", kind.method, kind.gpu_direct ? "/GDRDMA" : "");
}

Table<EdgeKind> edge_table() {
  return {"nccl_edges",
          {{"via", via_text, "via", Unit::text},
           {"transport", &EdgeKind::transport},
           {"method", &EdgeKind::method},
           {"gpu_direct", &EdgeKind::gpu_direct},
           {"count", &EdgeKind::count, "connections"},
           {"host_count", [](const EdgeKind& kind) { return kind.hosts.size(); }, "hosts"}},
          [](JsonWriter& json, const EdgeKind& kind) { json.values("hosts", kind.hosts); }};
}

Table<HostSetup> host_table() {
  const auto names_of = [](NcclTopic topic) {
    return [topic](const HostSetup& host) { return joined(host.names(topic)); };
  };
  return {"nccl_hosts",
          {{"host", &HostSetup::host},
           {"network", names_of(NcclTopic::network)},
           {"version", names_of(NcclTopic::version)},
           {"driver", names_of(NcclTopic::driver)},
           {"interfaces", names_of(NcclTopic::interface)},
           {"ports", names_of(NcclTopic::port)},
           {"used_ports", [](const HostSetup& host) { return joined(host.used_ports); }},
           {"unused_ports", [](const HostSetup& host) { return joined(host.unused_ports); }}}};
}

struct DifferingValue {
  const HostDifference* difference = nullptr;
  std::string value;
  std::string hosts;
};

std::vector<DataTable> tables(const Report& report) {
  const NcclSetup& setup = report.network->setup;
  const Table<DifferingValue> differences{
      "nccl_differences",
      {{"what", [](const DifferingValue& each) { return each.difference->kind; }},
       {"name", [](const DifferingValue& each) { return each.difference->name; }},
       {"value", &DifferingValue::value},
       {"hosts", &DifferingValue::hosts}}};
  return {edge_table().data(setup.edges), host_table().data(setup.hosts),
          differences.data([&setup](const auto& take) {
            for (const HostDifference& each : setup.differences) {
              for (const auto& [value, hosts] : each.hosts_by_value) take({&each, value, joined(hosts)});
            }
          })};
}

/// Hosts that are set up alike share a line.
void add_ports(PageWriter& page, Section& section, const NcclSetup& setup) {
  std::map<std::string, std::vector<std::string>> hosts_by_text;
  for (const HostSetup& host : setup.hosts) {
    const std::vector<std::string> networks = host.names(NcclTopic::network);
    std::string text = networks.empty() ? "" : "network " + joined(networks);
    const auto add = [&text](const char* what, const std::vector<std::string>& names) {
      if (!names.empty()) text += fmt::format("{}{} {}", text.empty() ? "" : "; ", what, joined(names));
    };
    add("ports in use", host.used_ports);
    add("unused", host.unused_ports);
    if (host.used_ports.empty()) add("ports", host.names(NcclTopic::port));
    add("interfaces", host.names(NcclTopic::interface));
    if (!text.empty()) hosts_by_text[text].push_back(host.host);
  }
  std::size_t shown = 0;
  for (const auto& [text, hosts] : hosts_by_text) {
    if (shown == page.limit(3)) break;
    section.blocks.emplace_back(Paragraph{fmt::format("On {}: {}.", hosts_text(hosts), text)});
    ++shown;
  }
  page.mention_rest(section, shown, hosts_by_text.size(), "set-up");
}

void add_to_page(PageWriter& page, const Report& report) {
  const NcclSetup& setup = report.network->setup;
  const bool is_the_point =
      report.run.job.tests_links || (report.summary.steps == 0 && report.bandwidth.empty());
  if ((setup.hosts.empty() && setup.differences.empty()) || !(page.is_full() || is_the_point)) return;
  std::string lead = setup.versions.empty() ? "" : "version " + joined(setup.versions);
  if (!setup.hosts.empty())
    lead +=
        fmt::format("{}the log has {}", lead.empty() ? "" : "; ", counted(std::ssize(setup.hosts), "host"));
  Section& section = page.add_section("NCCL", lead);
  if (!setup.edges.empty())
    section.blocks.emplace_back(edge_table().text(all_of(setup.edges), {"via", "count", "host_count"}));
  add_ports(page, section, setup);
  const std::size_t shown = std::min(setup.differences.size(), page.limit(3));
  for (const HostDifference& each : std::span(setup.differences).first(shown))
    section.blocks.emplace_back(Paragraph{difference_text(each)});
  page.mention_rest(section, shown, setup.differences.size(), "difference");
}

}  // namespace

const Topic kNccl{tables, nullptr, add_to_page};

}  // namespace ampscope::reports
