#pragma once

#include <span>

#include "analyzers/process/lanes.hpp"

namespace ampscope {

/// The main lane's work in an even sample of the steps, in some that have marks of modules, and in those of
/// `also`. Steps are chosen by number, so that the ranks agree. `id_of` gives a text's id in the run's
/// strings.
WorkSample sample_work(const ProcessTrace& trace, const std::vector<Step>& steps,
                       const LaneMeasures& measures, std::size_t collectives, int world_size,
                       std::span<const std::int64_t> also,
                       const std::function<StringId(std::string_view)>& id_of);

}  // namespace ampscope
