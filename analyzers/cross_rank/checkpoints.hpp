// Which of one process's checkpoints a later process began from.
#pragma once

#include <map>
#include <string_view>

#include "analyzers/model/fingerprints.hpp"

namespace ampscope {

/// By name and number of elements, since a job may be resumed with other shards.
using WeightsByName = std::map<std::pair<std::string_view, std::int64_t>, Hash>;
WeightsByName weights_by_name(const Fingerprints& own, const WeightDigests* sample);
WeightsByName first_weights_of(const Fingerprints& own);

/// The steps that were done before the process began, as far as it shows that by itself.
std::int64_t own_start_of(const Fingerprints& own);

/// The checkpoint whose weights, optimizer's count or schedule's count the later process has. May be null.
const TrainingState* checkpoint_loaded(const Fingerprints& earlier, const Fingerprints& later);

/// Whether the later process goes on with the earlier one's training.
bool continues(const Fingerprints& earlier, const Fingerprints& later);

}  // namespace ampscope
