#include "cli/inputs.hpp"

#include <fstream>

#include "tracer/capture/spool_reader.hpp"
#include "tracer/store/database_reader.hpp"

namespace ampscope::cli {

bool is_input_file(const std::string& path) {
  std::string head(100, '\0');
  std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head));
  return store::is_ampscope_database(head);
}

std::vector<Source> open_inputs(const std::vector<std::string>& paths) {
  std::vector<Source> sources;
  for (const std::string& path : paths) {
    if (!is_spool(path) && !is_input_file(path)) throw InputError(path, "is not an ampscope database");
    for (Source& source : is_spool(path) ? open_spool(path) : store::open_database(path))
      sources.push_back(std::move(source));
  }
  return sources;
}

std::vector<std::string> paths_of(const std::vector<Source>& sources) {
  std::vector<std::string> paths;
  for (const Source& source : sources) {
    if (paths.empty() || paths.back() != source.path) paths.push_back(source.path);
  }
  return paths;
}

}  // namespace ampscope::cli
