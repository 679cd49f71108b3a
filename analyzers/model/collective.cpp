#include "analyzers/model/collective.hpp"

namespace ampscope {

std::vector<Collective> Collectives::launched_in(Interval window) const {
  std::vector<Collective> found;
  for (std::size_t index =
           rows_.partition_point([&](const Collective& each) { return each.launch < window.start; });
       index < size(); ++index) {
    const Collective each = (*this)[index];
    if (each.launch >= window.end) break;
    found.push_back(each);
  }
  return found;
}

Match lone_match(const Collective& collective, std::optional<int> world_size) {
  const Nanoseconds duration = collective.time.length();
  const bool point_to_point = is_point_to_point(collective.op);
  // Two ranks have only one group that communicates.
  const bool is_pair = !collective.ranks && !point_to_point && world_size == 2;
  return {.op = collective.op,
          .dtype = collective.dtype,
          .group = collective.group,
          .algorithm = collective.algorithm,
          .protocol = collective.protocol,
          .bytes = collective.bytes,
          .ranks = is_pair ? 2 : collective.ranks,
          .members = 1,
          .transfer = duration > 0 ? std::optional(duration) : std::nullopt,
          .longest = duration,
          .complete = !point_to_point && collective.ranks == 1,
          .shares_kernel = collective.sharing > 1};
}

}  // namespace ampscope
