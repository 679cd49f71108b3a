#pragma once

#include <set>
#include <string>
#include <vector>

namespace ampscope {

/// The outermost modules all of whose parameters are chosen, and the chosen parameters that lie in no such
/// module, in the order of `chosen`.
std::vector<std::string> outermost_modules(const std::vector<std::string>& chosen,
                                           const std::set<std::string>& all);

}  // namespace ampscope
