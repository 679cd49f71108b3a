#include "tracer/spool/reader.hpp"

#include <algorithm>
#include <cstring>

#include "tracer/spool/directory.hpp"
#include "tracer/spool/process.hpp"

namespace ampscope {
namespace spool {
namespace {

bool is_process_file(const std::string& path) {
  std::uint64_t magic = 0;
  const File file(path, O_RDONLY);
  return file && file.read_at(0, magic) && magic == kProcessMagic;
}

}  // namespace
}  // namespace spool

bool is_spool(const std::string& path) {
  return spool::read_manifest(path) ||
         std::ranges::any_of(spool::process_files(path), spool::is_process_file);
}

std::vector<Source> open_spool(const std::string& path) {
  if (const auto manifest = spool::read_manifest(path); manifest && manifest->version > spool::kVersion) {
    throw InputError(path, "this spool has version " + std::to_string(manifest->version) +
                               ", from a later ampscope. Upgrade ampscope to read it.");
  }
  std::vector<Source> sources;
  std::map<std::string, std::uint64_t> bytes = spool::bytes_by_process(path);
  for (const std::string& file : spool::process_files(path)) {
    const spool::File opened(file, O_RDONLY);
    if (!opened) throw InputError(file, std::string("cannot be read: ") + std::strerror(errno));
    sources.push_back({file, bytes[file],
                       [path, snapshot = spool::take_snapshot(file, opened)](const ReadContext& context) {
                         spool::ProcessReader(path, snapshot, context.sink).read_whole(context);
                       }});
  }
  return sources;
}

}  // namespace ampscope
