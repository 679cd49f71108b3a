#pragma once

#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "tracer/records/sink.hpp"
#include "tracer/spool/system.hpp"

namespace ampscope::cli {

/// The words after `--` exactly as they were typed: the argument parser takes "[a,b]" for a list.
inline std::vector<std::string> command_as_typed(const std::vector<std::string>& parsed) {
  std::istringstream arguments(spool::read_small_file("/proc/self/cmdline"));
  std::optional<std::vector<std::string>> words;
  for (std::string word; std::getline(arguments, word, '\0');) {
    if (words) {
      words->push_back(word);
    } else if (word == "--") {
      words.emplace();
    }
  }
  if (words && (words->empty() || words->front() != parsed.front()))
    throw InputError(parsed.front(), "comes before `--`. Put the whole command after it.");
  return words.value_or(parsed);
}

}  // namespace ampscope::cli
