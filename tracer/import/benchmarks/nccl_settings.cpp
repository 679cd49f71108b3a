#include "tracer/import/benchmarks/nccl_settings.hpp"

#include <re2/re2.h>

#include "tracer/records/text.hpp"

namespace ampscope::import {

void NcclSettings::keep(const std::string& key, const std::string& value) {
  constexpr std::size_t kMostKeys = 256;
  constexpr std::size_t kMostValues = 8;
  if (values_.size() == kMostKeys && !values_.contains(key)) return;
  if (std::set<std::string>& values = values_[key]; values.size() < kMostValues) values.insert(value);
}

void NcclSettings::take(std::string_view line) {
  static const RE2 kVariable(R"(\b([NR]CCL_\w{1,60}) set by environment to (\S{0,199}[^\s.]))");
  static const RE2 kChoice(R"(Bytes -> Algo (\w{1,30}) proto (\w{1,30}))");
  static const RE2 kVersion(R"([NR]CCL version (\d[\w.+]{0,40}))");
  static const RE2 kDevice(R"(#\s+Rank\s.* device\s+\d+ \[[^\]]*\] (.{0,79}\S))");
  static const RE2 kGraph(R"(# nThread .* graph: (\d{1,9}))");
  if (!contains(line, "CCL") && !contains(line, "#")) return;
  const re2::StringPiece text(line.data(), line.size());
  std::string first;
  std::string second;
  if (RE2::PartialMatch(text, kChoice, &first, &second)) {
    keep("algorithm", first);
    keep("protocol", second);
  } else if (RE2::PartialMatch(text, kVariable, &first, &second)) {
    keep(first, second);
  } else if (RE2::PartialMatch(text, kVersion, &first)) {
    keep("nccl_version", first);
  } else if (RE2::PartialMatch(text, kDevice, &first)) {
    keep("device_name", first);
  } else if (RE2::PartialMatch(text, kGraph, &first)) {
    keep("graph_launches", first);
  }
}

void NcclSettings::write(ProcessWriter& writer) const {
  for (const auto& [key, values] : values_) {
    std::string all;
    for (const std::string& value : values) all += (all.empty() ? "" : "/") + value;
    contains(key, "CCL_") ? writer.add_environment(key, all)
                          : writer.add(Setting{SettingScope::config, key, all});
  }
}

}  // namespace ampscope::import
