// The command line's grammar. It hides CLI11, whose header adds many seconds to each file that has it.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace ampscope::cli {

/// An option that has been added to a command. Each method adds a rule, so calls can be chained.
class Option {
 public:
  explicit Option(CLI::Option& option) : option_(&option) {}

  /// What --help calls the value.
  Option& value_name(const std::string& name);
  /// --help shows the variable's current value as the default.
  Option& show_default();
  Option& required();
  /// For a list: each value needs the option's name before it.
  Option& repeated();
  /// For a list: commas separate values too.
  Option& comma_separated();

  Option& one_of(std::initializer_list<const char*> choices);
  Option& between(int least, int most);
  Option& positive();
  Option& positive_between(double least, double most);

  Option& needs(const Option& other);
  Option& excludes(const Option& other);
  Option& excludes(const std::string& name);

 private:
  CLI::Option* option_;
};

/// The options of one command. The variables that they fill must outlive the parsing.
class Parser {
 public:
  explicit Parser(CLI::App& app) : app_(&app) {}

  /// `names` is "-o,--output", or a word in capitals for a positional argument. The end of arguments.cpp
  /// lists the types.
  template <typename Value>
  Option add_option(const std::string& names, Value& value, const std::string& help);
  Option add_flag(const std::string& names, bool& value, const std::string& help);
  /// `take` is called during parsing, so what it throws stops the command before its work.
  Option add_list(const std::string& names, const std::function<void(const std::vector<std::string>&)>& take,
                  const std::string& help);

 private:
  CLI::App* app_;
};

struct Command {
  std::string name;
  std::string summary;
  /// Adds the options, and returns what to call once they are parsed, which returns the exit code.
  std::function<int()> (*define)(Parser& parser);
};

struct Program {
  std::string name;
  std::string summary;
  std::string version;
  std::vector<Command> commands;
};

/// Runs the command that the arguments name, or answers --help or --version. Returns the exit code.
/// Throws std::invalid_argument for bad usage.
int run_command_line(const Program& program, int argc, char** argv);

}  // namespace ampscope::cli
