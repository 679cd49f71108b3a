#include "tracer/import/readers.hpp"

#include <re2/re2.h>

#include <filesystem>

namespace ampscope::import {

std::optional<int> rank_in_path(const std::string& path) {
  static const RE2 kInFile(R"((?i)(?:^|[^a-z])(?:rank|worker)[-_.]?(\d{1,6})(?:\D|$))");
  static const RE2 kFolder(R"((?i)(?:rank|worker)[-_.]?(\d{1,6}))");
  const std::filesystem::path whole(path);
  int rank = 0;
  const bool found = RE2::PartialMatch(whole.filename().string(), kInFile, &rank) ||
                     RE2::FullMatch(whole.parent_path().filename().string(), kFolder, &rank);
  return found ? std::optional(rank) : std::nullopt;
}

void take_rank_from_path(const std::string& path, ProcessWriter& writer) {
  if (const auto rank = rank_in_path(path)) writer.set_rank(*rank, RankSource::file_name);
}

void note_if_cut_off(const ByteStream& stream, ProcessWriter& writer) {
  if (stream.was_cut_off())
    writer.note("truncated_files",
                "files end early, such as " + stream.path() + "; what comes before the cut is used");
}

CopyKind copy_kind_of(std::int64_t cupti_kind) {
  switch (cupti_kind) {
    case 1:
      return CopyKind::host_to_device;
    case 2:
      return CopyKind::device_to_host;
    case 8:
      return CopyKind::device_to_device;
    case 10:
      return CopyKind::peer_to_peer;
    default:
      return CopyKind::other;
  }
}

}  // namespace ampscope::import
