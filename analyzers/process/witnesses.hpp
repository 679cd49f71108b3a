// What several witnesses say of the same collectives, put together.
#pragma once

#include <map>
#include <vector>

#include "analyzers/model/collective.hpp"

namespace ampscope {

using Calls = std::vector<const CollectiveCall*>;

/// What each witness saw of one launch. None has an empty list.
using Testimony = std::map<Witness, Calls>;

Collective from_call(const CollectiveCall& call);

/// PyTorch builds some operations from sends and receives, and NCCL sees only the parts. Drops those.
void keep_the_whole_of_its_parts(Testimony& testimony);

/// The calls that say how many collectives there are: those of the closest witness that missed none.
const Calls& leading_calls(const Testimony& testimony);

/// Fills in what holds for all that a call encloses: its bucket, its purpose and its unit.
void inherit(Collective& collective, const CollectiveCall& enclosing);

/// One collective for each of the leading calls, completed by what the other witnesses saw of it.
std::vector<Collective> combine(const Testimony& testimony);

}  // namespace ampscope
