#include <filesystem>
#include <memory>
#include <sstream>

#include "cli/commands/commands.hpp"
#include "cli/options/comparison_options.hpp"

namespace ampscope::cli {
namespace {

struct CompareOptions {
  std::vector<std::string> runs;
  ComparisonOptions shared;
};

/// A path, or [NAME=]PATH,PATH,... for the repeats of one configuration.
Contender read_contender(const std::string& argument, const ComparisonOptions& options) {
  std::error_code ignored;
  const auto exists = [&ignored](const std::string& path) { return std::filesystem::exists(path, ignored); };
  if (exists(argument)) return {argument, {options.profile(argument)}};

  std::vector<std::string> paths;
  std::istringstream list(argument);
  for (std::string path; std::getline(list, path, ',');) paths.push_back(path);
  if (paths.empty()) paths.emplace_back();
  Contender contender{paths.front()};
  if (const std::size_t equals = paths.front().find('=');
      equals != std::string::npos && !exists(paths.front())) {
    contender.name.resize(equals);
    paths.front().erase(0, equals + 1);
  }
  for (const std::string& path : paths) contender.runs.push_back(options.profile(path));
  return contender;
}

int run_compare(CompareOptions& options) {
  if (options.runs.size() < 2)
    throw InputError("compare needs two runs or more. For one, use `ampscope report`.");
  options.shared.prepare();
  std::vector<Contender> contenders;
  contenders.reserve(options.runs.size());
  for (const std::string& run : options.runs) contenders.push_back(read_contender(run, options.shared));
  return options.shared.present(compare_runs(contenders, options.shared.judging()));
}

}  // namespace

std::function<int()> define_compare(Parser& parser) {
  const auto options = std::make_shared<CompareOptions>();
  parser
      .add_option(
          "RUN", options->runs,
          "A database, trace or folder of one run; or [NAME=]A,B,... for repeats of one configuration")
      .required();
  options->shared.output.add_to(parser);
  options->shared.add_to(parser);
  return [options] { return run_compare(*options); };
}

}  // namespace ampscope::cli
