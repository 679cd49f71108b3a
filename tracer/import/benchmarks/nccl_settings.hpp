// The settings that nccl-tests' header and NCCL's own log show, by which two benchmarks may differ.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "tracer/records/process_writer.hpp"

namespace ampscope::import {

class NcclSettings {
 public:
  /// Takes any line, with or without its prefix.
  void take(std::string_view line);
  void write(ProcessWriter& writer) const;

 private:
  void keep(const std::string& key, const std::string& value);

  std::map<std::string, std::set<std::string>> values_;
};

}  // namespace ampscope::import
