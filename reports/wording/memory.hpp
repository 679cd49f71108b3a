// Memory as a person reads it: why it ran out, and what would fit.
#pragma once

#include "analyzers/memory/shortage.hpp"
#include "reports/wording/findings.hpp"
#include "reports/wording/remedies.hpp"

namespace ampscope::reports {

/// "in the backward pass, in blocks.3.up". Empty for a moment that is in no phase and no module.
std::string moment_text(MemoryPhase phase, std::string_view module);
/// "main (train.py:41)", or nothing if the holder has no stack.
std::string place_of(const MemoryHolder& holder);

/// Why the GPU's memory ran out, in a sentence or two, with the advice and the figures behind it.
Wording word_shortage(const GpuShortage& shortage, const JobSettings& job);
/// What a recording adds to a process's being killed. The advice is empty unless memory grew.
Wording word_shortage(const HostShortage& shortage, const JobSettings& job);

/// "Use a micro-batch of 8 instead of 32: `code`", with its predicted peak.
std::string remedy_text(const MemoryRemedy& remedy, const MemoryTrace& trace, const JobSettings& job);
Code remedy_code(const MemoryRemedy& remedy, const MemoryTrace& trace, const JobSettings& job);

}  // namespace ampscope::reports
