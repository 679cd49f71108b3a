// Ranks, collectives and reasons as a person reads them.
#pragma once

#include <string>
#include <vector>

#include "analyzers/diagnosis/details/across_ranks.hpp"
#include "analyzers/diagnosis/details/stopped.hpp"
#include "analyzers/measure/layout.hpp"
#include "analyzers/measure/run_time.hpp"
#include "analyzers/numerics/amp.hpp"

namespace ampscope::reports {

/// "rank 3", "ranks 0, 1 and 5", "ranks 0, 1, 2, 3 and 60 more"
std::string ranks_text(const std::vector<RankNumber>& ranks);
/// "a", "a and b", "a, b and 3 more". There is at least one name.
std::string listed_text(const std::vector<std::string>& names, std::size_t most);
/// "host a", "hosts a, b, c, d and 3 more"
std::string hosts_text(const std::vector<std::string>& hosts);
/// Each line of each quote, after its file's name if it has one.
std::vector<std::string> quotes_text(const std::vector<Quote>& quotes);
/// "allreduce #7 of 25.0 MiB in group 0"
std::string collective_text(const CollectiveName& collective);
/// "step 4 > backward"
std::string open_ranges_text(const RankStanding& standing);
/// "FSDP 4 x tensor 2"
std::string layout_text(const Layout& layout, const JobSettings& job);
/// ", in data loading", ", between steps", or nothing
std::string phase_text(std::optional<Phase> phase);
/// "garbage collection"
std::string cause_text(Cause cause);
/// "start-up"
std::string part_text(RunPart part);
/// A C++ kernel's name without its namespaces, types and parameters: "reduce_kernel: MeanOps".
std::string short_kernel_name(std::string_view name);
/// "no overflow in 30 steps"
std::string reason_text(const AmpReason& reason);

}  // namespace ampscope::reports
