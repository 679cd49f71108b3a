// --steps and --last: reading only some of a run's steps.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "analyzers/process/classifier.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope {

using ReadSources = std::function<void(const std::vector<Source>&, Sink&)>;

/// Sources that give only the records of the window's steps, so that no sink ever holds the rest. Records
/// come in any order, so this first calls `read` to find when those steps were. Throws InputError if the run
/// has steps, and none of them in the window.
std::vector<Source> cut_to_window(std::vector<Source> sources, const StepWindow& window,
                                  const Classifier& classifier, const ReadSources& read);

}  // namespace ampscope
