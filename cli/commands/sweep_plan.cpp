#include "cli/commands/sweep_plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <sstream>

#include "tracer/records/sink.hpp"

namespace ampscope::cli {
namespace {

using Choice = std::vector<std::pair<std::string, std::string>>;

bool is_name_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-';
}

std::pair<std::string, std::vector<std::string>> parse_list(const std::string& list) {
  const std::size_t equals = list.find('=');
  const std::string name = list.substr(0, equals);
  if (equals == std::string::npos || equals + 1 == list.size() || name.empty() ||
      !std::ranges::all_of(name, is_name_character)) {
    throw InputError("--vary " + list, "is not NAME=A,B,... with a name of letters, digits, _ and -.");
  }
  std::vector<std::string> values(1);
  for (std::size_t at = equals + 1; at < list.size(); ++at) {
    if (list[at] == ',') {
      values.emplace_back();
    } else {
      if (list.compare(at, 2, "\\,") == 0) ++at;
      values.back() += list[at];
    }
  }
  return {name, values};
}

/// In one pass, so that braces in a value stay as they are.
std::string substituted(std::string_view argument, const Choice& choice, std::set<std::string>& used) {
  std::string result;
  while (!argument.empty()) {
    const auto found = std::ranges::find_if(
        choice, [&](const auto& each) { return argument.starts_with('{' + each.first + '}'); });
    if (found != choice.end()) used.insert(found->first);
    result += found != choice.end() ? std::string_view(found->second) : argument.substr(0, 1);
    argument.remove_prefix(found != choice.end() ? found->first.size() + 2 : 1);
  }
  return result;
}

std::string file_stem_of(const std::string& name) {
  std::string stem = name.substr(0, 80);
  std::ranges::replace_if(stem, [](char c) { return !is_name_character(c) && c != '=' && c != '.'; }, '_');
  // Names that differ only in what was replaced get different files. This is FNV-1a, which never changes.
  std::uint32_t hash = 2166136261U;
  for (const char c : name) hash = (hash ^ static_cast<unsigned char>(c)) * 16777619U;
  return fmt::format("{}-{:08x}", stem, hash);
}

Configuration configure(const Choice& choice, const std::vector<std::string>& command) {
  Configuration configuration;
  std::set<std::string> used;
  for (const std::string& argument : command) {
    const auto spread =
        std::ranges::find_if(choice, [&](const auto& each) { return argument == '{' + each.first + "...}"; });
    if (spread == choice.end()) {
      configuration.command.push_back(substituted(argument, choice, used));
      continue;
    }
    used.insert(spread->first);
    std::istringstream words(spread->second);
    for (std::string word; words >> word;) configuration.command.push_back(word);
  }
  for (const auto& [name, value] : choice) {
    configuration.name += fmt::format("{}{}={}", configuration.name.empty() ? "" : " ", name, value);
    if (used.contains(name)) continue;
    // A mistyped placeholder would otherwise run one configuration many times over.
    if (std::ranges::any_of(name, [](char c) { return (c >= 'a' && c <= 'z') || c == '-'; })) {
      throw InputError(
          "--vary " + name,
          fmt::format(
              "the command has no {{{}}}. Add it, or give an environment variable's name in capitals.",
              name));
    }
    configuration.variables[name] = value;
  }
  configuration.file_stem = file_stem_of(configuration.name);
  return configuration;
}

}  // namespace

std::vector<Configuration> plan_sweep(const std::vector<std::string>& lists,
                                      const std::vector<std::string>& command) {
  constexpr std::size_t kMostConfigurations = 10'000;
  std::vector<Choice> choices(1);
  std::set<std::string> names;
  for (const std::string& list : lists) {
    const auto [name, values] = parse_list(list);
    if (!names.insert(name).second)
      throw InputError("--vary " + name, "is given twice. Put all its values in one list.");
    if (choices.size() * values.size() > kMostConfigurations)
      throw InputError("--vary", "makes over 10,000 configurations. Use shorter lists.");
    std::vector<Choice> longer;
    for (const Choice& choice : choices) {
      for (const std::string& value : values) longer.emplace_back(choice).emplace_back(name, value);
    }
    choices = std::move(longer);
  }

  std::vector<Configuration> configurations;
  std::map<std::string, int> seen;
  for (const Choice& choice : choices) {
    Configuration& configuration = configurations.emplace_back(configure(choice, command));
    // A value given twice measures the noise between equal configurations.
    if (const int count = ++seen[configuration.name]; count > 1) {
      configuration.name += fmt::format(" ({})", count);
      configuration.file_stem = file_stem_of(configuration.name);
    }
  }
  return configurations;
}

}  // namespace ampscope::cli
