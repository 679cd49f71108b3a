#include "cli/options/arguments.hpp"

#include <CLI/CLI.hpp>
#include <optional>
#include <stdexcept>

#include "cli/commands/commands.hpp"

namespace ampscope::cli {

Option& Option::value_name(const std::string& name) {
  option_->type_name(name);
  return *this;
}

Option& Option::show_default() {
  option_->capture_default_str();
  return *this;
}

Option& Option::required() {
  option_->required();
  return *this;
}

Option& Option::repeated() {
  option_->allow_extra_args(false);
  return *this;
}

Option& Option::comma_separated() {
  option_->delimiter(',');
  return *this;
}

Option& Option::one_of(std::initializer_list<const char*> choices) {
  option_->check(CLI::IsMember(std::vector<std::string>(choices.begin(), choices.end())));
  return *this;
}

Option& Option::between(int least, int most) {
  option_->check(CLI::Range(least, most));
  return *this;
}

Option& Option::positive() {
  option_->check(CLI::PositiveNumber);
  return *this;
}

Option& Option::positive_between(double least, double most) {
  option_->check(CLI::PositiveNumber & CLI::Range(least, most));
  return *this;
}

Option& Option::needs(const Option& other) {
  option_->needs(other.option_);
  return *this;
}

Option& Option::excludes(const Option& other) {
  option_->excludes(other.option_);
  return *this;
}

Option& Option::excludes(const std::string& name) {
  option_->excludes(name);
  return *this;
}

template <typename Value>
Option Parser::add_option(const std::string& names, Value& value, const std::string& help) {
  return Option(*app_->add_option(names, value, help));
}

Option Parser::add_flag(const std::string& names, bool& value, const std::string& help) {
  return Option(*app_->add_flag(names, value, help));
}

Option Parser::add_list(const std::string& names,
                        const std::function<void(const std::vector<std::string>&)>& take,
                        const std::string& help) {
  return Option(*app_->add_option_function<std::vector<std::string>>(names, take, help));
}

int run_command_line(const Program& program, int argc, char** argv) {
  CLI::App app(program.summary, program.name);
  app.set_version_flag("--version", program.name + ' ' + program.version);
  app.require_subcommand(0, 1);
  std::vector<std::pair<const CLI::App*, std::function<int()>>> defined;
  for (const Command& command : program.commands) {
    CLI::App* const subcommand = app.add_subcommand(command.name, command.summary);
    Parser parser(*subcommand);
    defined.emplace_back(subcommand, command.define(parser));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw std::invalid_argument(std::string(error.what()) + ". Run with --help for the options.");
  }
  for (const auto& [subcommand, run] : defined) {
    if (subcommand->parsed()) return run();
  }
  std::cerr << app.help();
  return kExitBadInput;
}

template Option Parser::add_option(const std::string&, int&, const std::string&);
template Option Parser::add_option(const std::string&, double&, const std::string&);
template Option Parser::add_option(const std::string&, std::string&, const std::string&);
template Option Parser::add_option(const std::string&, std::optional<int>&, const std::string&);
template Option Parser::add_option(const std::string&, std::optional<double>&, const std::string&);
template Option Parser::add_option(const std::string&, std::optional<std::string>&, const std::string&);
template Option Parser::add_option(const std::string&, std::vector<std::string>&, const std::string&);

}  // namespace ampscope::cli
