#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analyzers/memory/memory_use.hpp"
#include "reports/charts/memory_figures.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/memory.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

struct PartKind {
  const char* key;
  const char* words;
  std::int64_t MemoryPoint::* bytes;
};

constexpr PartKind kParts[] = {{"parameters", "parameters", &MemoryPoint::parameters},
                               {"gradients", "gradients", &MemoryPoint::gradients},
                               {"optimizer", "optimizer state", &MemoryPoint::optimizer},
                               {"activations", "activations", &MemoryPoint::activations},
                               {"other", "other", &MemoryPoint::other}};

struct PartRow {
  PartKind kind;
  std::int64_t bytes = 0;
  std::int64_t most = 0;
};

/// A snapshot does not say what its blocks are.
bool has_parts(const RankMemory& memory) { return memory.split && !memory.is_snapshot; }

std::vector<PartRow> parts_of(const RankMemory& memory) {
  std::vector<PartRow> rows;
  if (!has_parts(memory)) return rows;
  for (const PartKind& kind : kParts) {
    PartRow& row = rows.emplace_back(PartRow{kind, *memory.split.*kind.bytes, *memory.split.*kind.bytes});
    if (memory.step)
      row.most = std::max(row.most, std::ranges::max(memory.step->points, {}, kind.bytes).*kind.bytes);
  }
  return rows;
}

/// The largest first.
std::vector<MemoryHolder> modules_of(const RankMemory& memory) {
  std::vector<MemoryHolder> holders;
  for (const HolderKind kind : {HolderKind::module, HolderKind::block}) {
    if (memory.step) std::ranges::move(memory.step->holders_of(kind), std::back_inserter(holders));
  }
  std::ranges::stable_sort(holders, std::greater(), &MemoryHolder::bytes);
  return holders;
}

/// A member of a part that a row may lack.
template <typename Row, typename Part, typename Member>
auto within(std::optional<Part> Row::* part, Member member) {
  return [part, member](const Row& row) {
    return row.*part ? Value(std::invoke(member, *(row.*part))) : Value();
  };
}

Table<PartRow> parts_table() {
  return {"memory_parts",
          {{"name", [](const PartRow& row) { return row.kind.key; }, "part", Unit::text,
            [](const PartRow& row) { return row.kind.words; }},
           {"bytes", &PartRow::bytes, "at the peak", Unit::bytes},
           {"most_bytes", &PartRow::most, "most in the step", Unit::bytes}}};
}

Table<MemoryHolder> modules_table() {
  return {"memory_modules",
          {{"module",
            [](const MemoryHolder& row) { return row.name.empty() ? std::string(kNoModule) : row.name; },
            "module", Unit::text},
           {"activation_bytes", &MemoryHolder::bytes, "activations", Unit::bytes}}};
}

Table<MemoryHolder> lines_table() {
  const auto of_source = [](auto member) {
    return [member](const MemoryHolder& row) {
      const std::optional<Frame> source = source_of(row);
      return source ? Value(*source.*member) : Value();
    };
  };
  return {"memory_lines",
          {{"file", of_source(&Frame::file), "allocated in", Unit::text,
            [](const MemoryHolder& row) { return row.frames.empty() ? "(no Python stack)" : place_of(row); }},
           {"line", of_source(&Frame::line)},
           {"function", of_source(&Frame::function)},
           {"bytes", &MemoryHolder::bytes, "held", Unit::bytes},
           {"count", &MemoryHolder::count, "blocks"},
           {"tensor", &MemoryHolder::name}}};
}

Table<RankMemory> ranks_table() {
  std::vector<Column<RankMemory>> columns{{"rank", &RankMemory::rank},
                                          {"peak_bytes", &RankMemory::peak, "peak", Unit::bytes}};
  constexpr std::array kKeys{"parameter_bytes", "gradient_bytes", "optimizer_bytes", "activation_bytes",
                             "other_bytes"};
  for (std::size_t part = 0; part < kKeys.size(); ++part) {
    const auto bytes = [part](const RankMemory& row) {
      return has_parts(row) ? Value(*row.split.*kParts[part].bytes) : Value();
    };
    columns.push_back({kKeys[part], bytes, kParts[part].key, Unit::bytes});
  }
  columns.insert(
      columns.end(),
      {{"cached_bytes", &RankMemory::cached, "cached", Unit::bytes},
       {"outside_bytes", &RankMemory::foreign, "outside", Unit::bytes},
       {"room_bytes", &RankMemory::room},
       {"caught_failures", &RankMemory::caught_failures},
       {"host_bytes", within(&RankMemory::host, &HostMemory::resident), "CPU", Unit::bytes},
       {"workers", within(&RankMemory::host, &HostMemory::workers)},
       {"worker_bytes", within(&RankMemory::host, &HostMemory::workers_resident), "workers", Unit::bytes},
       {"cgroup_bytes", within(&RankMemory::host, &HostMemory::group_used)},
       {"cgroup_limit_bytes", within(&RankMemory::host, &HostMemory::group_limit)}});
  return {"memory_ranks", std::move(columns)};
}

Table<MemoryUse> memory_table() {
  const auto of_split = [](auto member, bool needs_parts = true) {
    return [=](const MemoryUse& use) {
      const bool is_known = needs_parts ? has_parts(use.fullest) : use.fullest.split.has_value();
      return is_known ? Value(std::invoke(member, *use.fullest.split)) : Value();
    };
  };
  const auto start = [](const MemoryUse& use) {
    return use.fullest.is_snapshot ? Value(use.fullest.step->points.front().total()) : Value();
  };
  return {
      "memory",
      {{"peak_bytes", &MemoryUse::peak},
       {"rank", [](const MemoryUse& use) { return use.ranks.empty() ? Value() : Value(use.fullest.rank); }},
       {"step", of_split(&MemoryPoint::step)},
       {"phase", of_split(&MemoryPoint::phase)},
       {"module", of_split(&MemoryPoint::module)},
       {"split_bytes", of_split(&MemoryPoint::total)},
       {"start_bytes", start},
       {"cached_bytes", [](const MemoryUse& use) { return use.fullest.cached; }},
       {"outside_bytes", [](const MemoryUse& use) { return use.fullest.foreign; }},
       {"room_bytes", [](const MemoryUse& use) { return use.fullest.room; }},
       {"largest_micro_batch", within(&MemoryUse::spare, &MemoryRemedy::size)},
       {"largest_micro_batch_peak_bytes", within(&MemoryUse::spare, &MemoryRemedy::peak)}}};
}

Table<GpuShortage> shortage_table() {
  const auto of_state = [](auto member) {
    return [member](const GpuShortage& row) { return row.allocator.*member; };
  };
  const auto of_moment = [](auto member) { return within(&GpuShortage::moment, member); };
  return {"out_of_memory",
          {{"rank", &GpuShortage::rank},
           {"step", &GpuShortage::step},
           {"requested_bytes", of_state(&AllocatorState::requested)},
           {"cause", &GpuShortage::cause},
           {"device", of_state(&AllocatorState::device)},
           {"phase", of_moment(&FailedAllocation::phase)},
           {"module", of_moment(&FailedAllocation::module)},
           {"allocated_bytes", of_state(&AllocatorState::allocated)},
           {"cached_bytes", of_state(&AllocatorState::cached)},
           {"outside_bytes", of_state(&AllocatorState::outside)},
           {"other_processes_bytes", of_state(&AllocatorState::others)},
           {"free_bytes", of_state(&AllocatorState::free)},
           {"total_bytes", of_state(&AllocatorState::total)},
           {"limit_bytes", of_state(&AllocatorState::limit)},
           {"batch_samples", of_moment(&FailedAllocation::samples)},
           {"batch_elements", of_moment(&FailedAllocation::elements)},
           {"usual_batch_elements", of_moment(&FailedAllocation::usual_elements)},
           {"leak_bytes_per_step", within(&GpuShortage::leak, &MemoryGrowth::bytes_per_step)},
           {"needed_bytes", within(&GpuShortage::fitting, &Fitting::needed)},
           {"is_estimate", within(&GpuShortage::fitting, &Fitting::is_estimate)}}};
}

/// It refers to its arguments.
DataTable remedies_table(const Report& report) {
  const auto& shortage = report.memory->shortage;
  const Fitting* fitting = shortage && shortage->fitting ? &*shortage->fitting : nullptr;
  const Table<MemoryRemedy> table{
      "memory_remedies",
      {{"remedy", &MemoryRemedy::kind},
       {"size", &MemoryRemedy::size},
       {"peak_bytes", &MemoryRemedy::peak},
       {"fits", &MemoryRemedy::fits},
       {"code", [&report, fitting](
                    const MemoryRemedy& row) { return remedy_code(row, fitting->trace, report.run.job); }}},
      [](JsonWriter& json, const MemoryRemedy& row) { json.values("modules", row.modules); }};
  return table.data(fitting != nullptr ? std::span(fitting->remedies) : std::span<const MemoryRemedy>());
}

/// The table keeps the rows.
template <typename Row>
DataTable data_of(const Table<Row>& table, std::vector<Row> rows) {
  return table.data([rows = std::move(rows)](const auto& take) { std::ranges::for_each(rows, take); });
}

DataTable renamed(DataTable table, std::string_view name) {
  table.name = name;
  return table;
}

std::vector<DataTable> lists_of(const MemoryUse& use) {
  return {data_of(parts_table(), parts_of(use.fullest)), data_of(modules_table(), modules_of(use.fullest)),
          data_of(lines_table(), use.lines), ranks_table().data(use.ranks)};
}

std::vector<DataTable> tables(const Report& report) {
  const MemoryUse& use = *report.memory;
  std::vector<DataTable> all{memory_table().data(std::span(&use, 1))};
  std::ranges::move(lists_of(use), std::back_inserter(all));
  all.push_back(shortage_table().data(std::span(use.shortage.get(), use.shortage ? 1 : 0)));
  all.push_back(remedies_table(report));
  return all;
}

void write_json(JsonWriter& json, const Report& report) {
  const MemoryUse& use = *report.memory;
  const auto write_nested = [&json](const DataTable& table) {
    json.table(renamed(table, table.name.substr(table.name.find('_') + 1)));
  };
  json.object("memory", [&] {
    json.fields(memory_table().fields(use));
    std::ranges::for_each(lists_of(use), write_nested);
    if (!use.shortage) return json.value("out_of_memory", {});
    json.object("out_of_memory", [&] {
      json.fields(shortage_table().fields(*use.shortage));
      write_nested(remedies_table(report));
      const auto& leak = use.shortage->leak;
      json.table(renamed(data_of(lines_table(), leak ? leak->kept : std::vector<MemoryHolder>()), "kept"));
    });
  });
}

std::string lead_of(const MemoryUse& use) {
  const RankMemory& memory = use.fullest;
  const std::string whose = use.ranks.size() > 1 ? fmt::format(" on rank {}", memory.rank.value) : "";
  std::string lead = fmt::format("peak {}{}{}", bytes_text(*memory.peak),
                                 memory.room ? " of " + bytes_text(*memory.room) : "", whose);
  if (!has_parts(memory)) return lead;
  const MemoryPoint& split = *memory.split;
  const std::string moment = moment_text(split.phase, split.module);
  if (share(split.total(), *memory.peak) < 1 - thresholds::kLeastGrowthShare)
    lead += fmt::format("; {} in step {}", bytes_text(split.total()), split.step);
  std::vector<std::string> parts;
  for (const PartRow& row : parts_of(memory))
    parts.push_back(fmt::format("{} {}", row.kind.words, bytes_text(row.bytes)));
  return fmt::format("{}{}{}{}: {}", lead, memory.is_at_failure ? ", when it ran out" : "",
                     moment.empty() ? "" : ", ", moment, fmt::join(parts, ", "));
}

std::vector<std::string> remarks_on(const Report& report) {
  const MemoryUse& use = *report.memory;
  const RankMemory& memory = use.fullest;
  std::vector<std::string> remarks;
  if (memory.is_snapshot) {
    remarks.push_back(
        fmt::format("The history begins with {} in use.", bytes_text(memory.step->points.front().total())));
    if (use.shortage && !report.endings.last.gpu_shortage) {
      const AllocatorState& state = use.shortage->allocator;
      remarks.push_back(fmt::format(
          "An allocation of {} failed on rank {}, with {} in tensors, {} cached and {} free.",
          bytes_text(*state.requested), use.shortage->rank->value, bytes_text(state.allocated.value_or(0)),
          bytes_text(state.cached.value_or(0)), bytes_text(state.free.value_or(0))));
    }
  } else if (memory.cached && memory.foreign) {
    remarks.push_back(
        fmt::format("Another {} is cached, and {} of the GPU is in use outside PyTorch's allocator.",
                    bytes_text(*memory.cached), bytes_text(*memory.foreign)));
  }
  const RankMemory& emptiest = *std::ranges::min_element(use.ranks, {}, &RankMemory::peak);
  if (emptiest.peak && share(*emptiest.peak, *memory.peak) < 1 - thresholds::kLargeShare)
    remarks.push_back(
        fmt::format("Rank {} peaks at only {}.", emptiest.rank.value, bytes_text(*emptiest.peak)));
  std::int64_t caught = 0;
  for (const RankMemory& each : use.ranks) caught += each.caught_failures;
  if (caught > 0)
    remarks.push_back(fmt::format("The job outlived {}.", counted(caught, "failed allocation")));
  if (use.spare && memory.step && memory.step->trace->samples)
    remarks.push_back(remedy_text(*use.spare, *memory.step->trace, report.run.job));
  return remarks;
}

template <typename Row>
void add_rows(PageWriter& page, Section& section, const Table<Row>& table, const std::vector<Row>& rows,
              std::size_t most, std::vector<std::string_view> keys, const char* noun) {
  if (rows.empty()) return;
  std::vector<const Row*> shown = all_of(rows);
  shown.resize(std::min(shown.size(), most));
  std::erase_if(keys,
                [&](std::string_view key) { return key != keys.front() && !table.has_any(shown, key); });
  TextTable text = table.text(shown, keys);
  if (page.is_full()) text.caption = fmt::format("Table of memory by {}", noun);
  page.add_table(section, std::move(text), rows.size(), noun);
}

/// On one screen, a run whose memory is not split has its peak under Throughput.
void add_to_page(PageWriter& page, const Report& report) {
  constexpr std::size_t kMostRows = 30;
  const MemoryUse& use = *report.memory;
  const RankMemory& memory = use.fullest;
  if (!memory.peak || (!memory.split && !page.is_full())) return;
  Section& section = page.add_section("Memory", lead_of(use));
  if (const std::vector<std::string> remarks = remarks_on(report); !remarks.empty())
    section.blocks.emplace_back(Paragraph{fmt::to_string(fmt::join(remarks, " "))});
  add_rows(page, section, lines_table(), use.lines, std::min(page.limit(5), kMostRows),
           {"file", "bytes", "count"}, "line");
  if (!page.is_full()) return;
  if (memory.step) add_figure(section, memory_over_step(*memory.step, !memory.is_snapshot));
  add_figure(section, memory_over_run(report.run));
  add_figure(section, host_memory_over_run(report.run));
  add_rows(page, section, parts_table(), parts_of(memory), kMostRows, {"name", "bytes", "most_bytes"},
           "part");
  add_rows(page, section, modules_table(), modules_of(memory), kMostRows, {"module", "activation_bytes"},
           "module");
  if (use.ranks.size() > 1) {
    add_rows(page, section, ranks_table(), use.ranks, page.limit(0),
             {"rank", "peak_bytes", "parameter_bytes", "gradient_bytes", "optimizer_bytes",
              "activation_bytes", "other_bytes", "host_bytes"},
             "rank");
  }
  if (memory.host && memory.host->group_limit && memory.host->group_used) {
    section.blocks.emplace_back(
        Paragraph{fmt::format("The job's cgroup uses {} of its limit of {} of CPU memory.",
                              bytes_text(*memory.host->group_used), bytes_text(*memory.host->group_limit))});
  }
}

}  // namespace

const Topic kMemory{tables, write_json, add_to_page};

}  // namespace ampscope::reports
