#include "cli/options/output_pattern.hpp"

#include "tracer/records/environment.hpp"
#include "tracer/records/sink.hpp"
#include "tracer/spool/system.hpp"

namespace ampscope::cli {

std::string expand_output_pattern(std::string_view pattern, const Environment& environment) {
  const auto refuse = [pattern](const std::string& cause) {
    return InputError("-o " + std::string(pattern), cause);
  };
  const auto variable = [&environment](std::string_view name) {
    const auto found = environment.find(std::string(name));
    return found != environment.end() ? found->second : std::string();
  };

  std::string path;
  for (std::string_view rest = pattern; !rest.empty();) {
    std::size_t used = 2;
    if (rest.front() != '%') {
      path += rest.front();
      used = 1;
    } else if (rest.starts_with("%%")) {
      path += '%';
    } else if (rest.starts_with("%h")) {
      path += spool::host_name();
    } else if (rest.starts_with("%p")) {
      path += std::to_string(::getpid());
    } else if (rest.starts_with("%r")) {
      const auto is_set = [&](const LauncherVariables& each) { return !variable(each.rank).empty(); };
      const auto* const launcher = std::ranges::find_if(kLaunchers, is_set);
      if (launcher == kLaunchers.end()) {
        throw refuse(
            "no launcher has set a rank for %r. Start `record` from torchrun, srun or mpirun, or use %h.");
      }
      path += variable(launcher->rank);
    } else if (const std::size_t close = rest.find('}');
               rest.starts_with("%q{") && close != std::string_view::npos) {
      const std::string name(rest.substr(3, close - 3));
      if (variable(name).empty())
        throw refuse("the variable " + name + " is not set. Set it, or leave it out.");
      path += variable(name);
      used = close + 1;
    } else {
      throw refuse("unknown pattern. Use %h, %p, %r, %q{NAME}, or %% for a percent sign.");
    }
    rest.remove_prefix(used);
  }
  return path;
}

}  // namespace ampscope::cli
