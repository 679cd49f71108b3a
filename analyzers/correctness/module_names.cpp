#include "analyzers/correctness/module_names.hpp"

#include <string_view>

namespace ampscope {

std::vector<std::string> outermost_modules(const std::vector<std::string>& chosen,
                                           const std::set<std::string>& all) {
  const std::set<std::string_view> is_chosen(chosen.begin(), chosen.end());
  std::set<std::string_view> holds_others;
  for (const std::string_view name : all) {
    if (is_chosen.contains(name)) continue;
    for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1))
      holds_others.insert(name.substr(0, dot));
  }
  std::vector<std::string> modules;
  std::set<std::string_view> listed;
  for (const std::string_view name : chosen) {
    std::size_t dot = name.find('.');
    while (dot != std::string_view::npos && holds_others.contains(name.substr(0, dot)))
      dot = name.find('.', dot + 1);
    if (listed.insert(name.substr(0, dot)).second) modules.emplace_back(name.substr(0, dot));
  }
  return modules;
}

}  // namespace ampscope
