#include "cli/inputs/inputs.hpp"

#include <algorithm>
#include <utility>

#include "analyzers/process/calls.hpp"
#include "cli/inputs/attempt_files.hpp"
#include "cli/inputs/nsys_export.hpp"
#include "cli/inputs/scratch_space.hpp"
#include "cli/process/standard_streams.hpp"
#include "tracer/import/discovery.hpp"
#include "tracer/store/database_reader.hpp"

namespace ampscope::cli {
namespace {

using import::Format;

/// The outside formats, after the two that need more than tracer/import has. A spool is a folder, not a file.
std::span<const Format> file_formats() {
  static const std::vector<Format> kFormats = [] {
    // Each process in a database says what its own format was, and what that can show.
    const Format database{
        .name = "database",
        .matches_file = [](const import::Probe& file) { return store::is_ampscope_database(file.head); },
        .open_input = [](const import::Input& input) { return store::open_database(input.path); }};
    Format nsys_report = import::format_named("nsys");
    nsys_report.matches_file = import::is_nsys_report;
    nsys_report.open_input = open_nsys_report;
    std::vector all{database, nsys_report};
    std::ranges::copy(import::outside_formats(), std::back_inserter(all));
    return all;
  }();
  return kFormats;
}

}  // namespace

bool is_input_file(const std::string& path) {
  try {
    const import::Recognition found = import::recognise(path, file_formats());
    return !found.formats.empty() || found.is_packed;
  } catch (const InputError&) {
    // A damaged trace may be the only copy, so it must not be overwritten either.
    return true;
  }
}

std::vector<Source> open_inputs(const std::vector<std::string>& paths) {
  const auto scratch = std::make_shared<ScratchSpace>();
  const import::Surroundings surroundings{
      .formats = file_formats(),
      .reserve_for = [&](const std::string& name) { return scratch->reserve_for(name); },
      .claim = [&](const std::string& path) { scratch->remove_when_stopped(path); },
      .save_stream = save_stream,
      // A spool in a folder is read under its own name.
      .is_alias =
          [](const std::string& path) { return is_spool_link(path) && spool_of(path) == path + ".spool"; },
      .say = say};
  try {
    auto [sources, notes] = import::find_inputs(paths, surroundings);
    return with_calls_read(with_true_names(std::move(sources), scratch, std::move(notes)));
  } catch (const InputError& error) {
    throw InputError(scratch->with_true_names(error.what()));
  }
}

std::vector<std::string> paths_of(const std::vector<Source>& sources) {
  std::vector<std::string> paths;
  for (const Source& source : sources) {
    if (paths.empty() || paths.back() != source.path) paths.push_back(source.path);
  }
  return paths;
}

}  // namespace ampscope::cli
