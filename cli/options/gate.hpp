#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "cli/commands/commands.hpp"
#include "cli/process/standard_streams.hpp"
#include "reports/checks.hpp"

namespace ampscope::cli {

/// --fail-on
template <typename Result>
class Gate {
 public:
  /// Each check is parsed with the arguments, so that a mistyped one stops the command before its work.
  void add_to(Parser& parser, Check<Result> (*parse)(const std::string&), const std::string& examples) {
    const auto take = [this, parse](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) checks_.emplace_back(text, parse(text));
    };
    parser
        .add_list("--fail-on", take,
                  "Exit with 1 if this is true, or if the input cannot tell; may be repeated. " + examples)
        .value_name("CHECK")
        .comma_separated()
        .repeated();
  }

  /// Whether a check fails for a reason other than a lack of data.
  bool is_sure_to_fail(const Result& result) const {
    return std::ranges::any_of(checks_, [&result](const auto& check) {
      const auto failure = check.second(result);
      return failure && !is_undecided(*failure);
    });
  }

  int exit_code(const Result& result) const {
    int code = kExitDone;
    for (const auto& [text, check] : checks_) {
      const auto failure = check(result);
      if (!failure) continue;
      say(fmt::format("--fail-on {}: {}", text, *failure));
      code = kExitCheckFailed;
    }
    return code;
  }

 private:
  std::vector<std::pair<std::string, Check<Result>>> checks_;
};

}  // namespace ampscope::cli
