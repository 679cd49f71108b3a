#include "tracer/spool/segments.hpp"

#include <isa-l/igzip_lib.h>
#include <sys/mman.h>

#include <filesystem>
#include <fstream>
#include <memory>

#include "tracer/records/text.hpp"

namespace ampscope::spool {
namespace {

namespace fs = std::filesystem;

/// Far above what the library writes.
constexpr std::uint64_t kMostUnpackedBytes = 256 << 20;

std::string raw_path(const std::string& process, Segment segment) {
  return segment_path(process, segment.shelf, segment.number);
}
std::string packed_path(const std::string& process, Segment segment) {
  return raw_path(process, segment) + ".packed";
}
std::string removed_path(const std::string& process) {
  return fs::path(process).replace_extension(".removed");
}

std::uint8_t* bytes_of(std::string& text) { return reinterpret_cast<std::uint8_t*>(text.data()); }

std::string contents_of(const File& file) {
  std::string bytes(std::min(file.size(), kMostUnpackedBytes), '\0');
  const ssize_t read = ::pread(file.descriptor(), bytes.data(), bytes.size(), 0);
  bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(read, 0)));
  return bytes;
}

bool write_all(const File& file, const std::string& bytes) {
  return ::pwrite(file.descriptor(), bytes.data(), bytes.size(), 0) == std::ssize(bytes);
}

/// A packed segment is its header as it stands, and then the whole file, deflated. The chunks' own checksums
/// show any damage, so what can be inflated is kept.
std::string unpacked(std::string packed) {
  ProcessHeader header;
  if (packed.size() < sizeof header) return {};
  std::memcpy(&header, packed.data(), sizeof header);
  std::string plain(std::min(header.file_bytes, kMostUnpackedBytes), '\0');
  const auto state = std::make_unique<inflate_state>();
  isal_inflate_init(state.get());
  state->next_in = bytes_of(packed) + sizeof header;
  state->avail_in = static_cast<std::uint32_t>(packed.size() - sizeof header);
  state->next_out = bytes_of(plain);
  state->avail_out = static_cast<std::uint32_t>(plain.size());
  isal_inflate_stateless(state.get());
  plain.resize(plain.size() - state->avail_out);
  return plain;
}

/// Empty if it would be no smaller.
std::string packed(std::string plain) {
  if (plain.size() <= sizeof(ProcessHeader)) return {};
  std::string result = plain;
  std::string workspace(ISAL_DEF_LVL1_DEFAULT, '\0');
  const auto state = std::make_unique<isal_zstream>();
  isal_deflate_stateless_init(state.get());
  state->level = 1;
  state->level_buf = bytes_of(workspace);
  state->level_buf_size = static_cast<std::uint32_t>(workspace.size());
  state->end_of_stream = 1;
  state->next_in = bytes_of(plain);
  state->avail_in = static_cast<std::uint32_t>(plain.size());
  state->next_out = bytes_of(result) + sizeof(ProcessHeader);
  state->avail_out = static_cast<std::uint32_t>(result.size() - sizeof(ProcessHeader));
  if (isal_deflate_stateless(state.get()) != COMP_OK) return {};
  result.resize(result.size() - state->avail_out);
  return result;
}

}  // namespace

void count_segments_by_name(const std::string& process, ProcessHeader& header) {
  constexpr std::uint32_t kMostSegments = 1 << 24;
  const std::string stem = fs::path(process).stem();
  std::error_code error;
  for (fs::directory_iterator entry(fs::path(process).parent_path(), error), end; entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::string_view rest = name;
    if (take_until(rest, '.') != stem) continue;
    const auto number = parse_number<std::uint32_t>(take_until(rest, '.'));
    if (!number || *number > kMostSegments) continue;
    std::uint32_t& count =
        header.segments[static_cast<std::size_t>(rest.starts_with("steps") ? Shelf::steps : Shelf::detail)];
    count = std::max(count, *number);
  }
}

File open_segment(const std::string& process, Segment segment) {
  // The packed copy is in place before the other is removed, so this order misses neither.
  if (File raw(raw_path(process, segment), O_RDONLY | O_NONBLOCK); raw) return raw;
  const File stored(packed_path(process, segment), O_RDONLY | O_NONBLOCK);
  if (!stored) return File(-1);
  File plain(::memfd_create("segment", MFD_CLOEXEC));
  write_all(plain, unpacked(contents_of(stored)));
  return plain;
}

std::optional<ProcessHeader> read_segment_header(const std::string& process, Segment segment) {
  for (const std::string& path : {raw_path(process, segment), packed_path(process, segment)}) {
    if (ProcessHeader header; File(path, O_RDONLY | O_NONBLOCK).read_at(0, header) && is_sound(header))
      return header;
  }
  return std::nullopt;
}

StoredProcess as_segment_of(const StoredProcess& process, const File& segment) {
  StoredProcess stored{.path = process.path, .state = process.state, .may_grow = process.may_grow};
  if (!segment.read_at(0, stored.header) || !is_sound(stored.header)) {
    stored.header = {};
    stored.header_is_damaged = true;
  }
  return stored;
}

StoredSteps steps_in(const std::string& process, Segment segment, std::span<const StoredSteps> earlier) {
  const bool is_detail = segment.shelf == Shelf::detail;
  const std::optional<ProcessHeader> header = read_segment_header(process, segment);
  // Word of what is missing is always wanted, and costs nothing to read.
  if (is_detail && (!header || header->sealed == 0))
    return {0, std::numeric_limits<std::int64_t>::max(), true};
  if (!header) return earlier.empty() ? StoredSteps() : StoredSteps{earlier.back().end, earlier.back().end};
  return {header->first_step, header->sealed != 0 ? header->last_step : header->first_step, is_detail};
}

PackedSizes pack_segment(const std::string& process, Segment segment) {
  const std::string path = raw_path(process, segment);
  const File raw(path, O_RDONLY);
  const std::uint64_t before = raw.size();
  const std::string bytes = packed(contents_of(raw));
  if (bytes.empty()) return {before, before};
  const std::string partial = path + ".partial";
  const File copy(partial, O_WRONLY | O_CREAT | O_TRUNC);
  if (!write_all(copy, bytes) || (::fdatasync(copy.descriptor()) != 0 && errno != EINVAL) ||
      ::rename(partial.c_str(), packed_path(process, segment).c_str()) != 0) {
    ::unlink(partial.c_str());
    return {before, before};
  }
  ::unlink(path.c_str());
  return {before, bytes.size()};
}

void remove_segment(const std::string& process, Segment segment, RemovedTime time) {
  std::ofstream(removed_path(process), std::ios::app)
      << static_cast<int>(segment.shelf) << ' ' << segment.number << ' ' << time.start << ' ' << time.end
      << '\n';
  ::unlink(raw_path(process, segment).c_str());
  ::unlink(packed_path(process, segment).c_str());
}

QualityNote note_of_removal(Shelf shelf) {
  if (shelf == Shelf::detail)
    return {
        "detail_dropped", 1,
        "stretches of older detail were removed to stay within --max-size; their steps keep their summaries"};
  return {"summaries_dropped", 1,
          "stretches of old steps were removed, and count in no figure, because the summaries alone passed "
          "--max-size; raise it to "
          "keep them all"};
}

std::optional<RemovedTime> RemovedSegments::find(const std::string& process, Segment segment) {
  // `record` may have removed it since the list was last read.
  if (std::error_code ignored;
      !known_.contains(segment) && fs::is_regular_file(removed_path(process), ignored)) {
    std::ifstream lines(removed_path(process));
    std::uint16_t shelf = 0;
    std::uint32_t number = 0;
    for (RemovedTime time; lines >> shelf >> number >> time.start >> time.end;)
      known_[{static_cast<Shelf>(shelf), number}] = time;
  }
  const auto found = known_.find(segment);
  return found != known_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace ampscope::spool
