// What a source says of the network, as it was recorded.
#pragma once

#include <vector>

#include "tracer/records/network_records.hpp"

namespace ampscope {

struct NetworkHistory {
  std::vector<NcclFact> facts;
  std::vector<NcclEdges> edges;
  std::vector<LinkSample> links;
};

}  // namespace ampscope
