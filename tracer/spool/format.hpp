// The spool's layout, versions 1 to 3: see docs/reference/spool-format.md. A record never changes: new
// facts get a new Kind, which older readers skip.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace ampscope::spool {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::uint32_t kVersion = 3;
inline constexpr const char* kPathVariable = "AMPSCOPE_SPOOL";
inline constexpr std::string_view kLibraryName = "libampscope_capture.so";
inline constexpr std::string_view kManifestName = "manifest";
inline constexpr std::string_view kProcessSuffix = ".events";

constexpr std::uint64_t magic(std::string_view letters) {
  std::uint64_t value = 0;
  for (std::size_t at = 0; at < letters.size(); ++at)
    value |= static_cast<std::uint64_t>(letters[at]) << 8 * at;
  return value;
}

inline constexpr std::uint64_t kManifestMagic = magic("AMPSPOOL");
inline constexpr std::uint64_t kProcessMagic = magic("AMPSPROC");
inline constexpr std::uint64_t kChunkMagic = magic("AMPSCHK2");
inline constexpr std::uint64_t kVersion1ChunkMagic = magic("AMPSCHNK");
/// No changed byte turns 0 into this, or this into 0.
inline constexpr auto kExited = static_cast<std::uint32_t>(magic("EXIT"));

/// Chunks begin at multiples of this, so a reader finds the next one after damage.
inline constexpr std::size_t kBlockBytes = 4096;
inline constexpr std::size_t kMaxChunkBytes = 16 << 20;
inline constexpr std::size_t kMaxTextBytes = 64 << 10;
inline constexpr std::size_t kMaxNesting = 10'000;
inline constexpr std::int64_t kHeartbeatNs = 100'000'000;

/// Which steps have detail.
enum class Window : std::uint32_t { whole_run, steps, cuda_profiler_api, automatic };

inline constexpr std::int64_t kNoStep = std::numeric_limits<std::int64_t>::min();

/// What `record` asks for. Every process maps it, to share the fields from `used_bytes` on.
struct Manifest {
  std::uint64_t magic = kManifestMagic;
  std::uint32_t version = kVersion;
  Window window = Window::automatic;
  std::int64_t first_step = 0;
  std::int64_t end_step = 0;
  std::uint64_t max_bytes = 0;
  /// Processes add what they write, with the room that it will take in the database.
  std::uint64_t used_bytes = 0;
  std::uint64_t warned = 0;  ///< A bit for each warning that some process has printed.
  // Versions 1 and 2 end here. A process that decides on a window tells the others of its machine.
  std::int64_t first_window_end = kNoStep;
  std::int64_t change_window_start = kNoStep;
  /// On CLOCK_MONOTONIC. Processes without steps, such as data loaders, have detail when those with steps do.
  std::int64_t closed_until = 0;
  // Only `record` writes the rest.
  std::int64_t asked_first_step = 0;  ///< By `watch --trace`.
  std::int64_t asked_end_step = 0;
  std::int64_t correction_bytes = 0;  ///< What reducing and thinning have made of `used_bytes`.
};
inline constexpr std::size_t kVersion2ManifestBytes = offsetof(Manifest, first_window_end);

/// A byte of the spool counts this many times against the limit until `record` has reduced it.
inline constexpr std::uint64_t kCostOfRawByte = 2;

/// From version 3, a process has its own file for what lasts, and numbered segments for the other two. The
/// number of a stream, modulo 3, is its shelf.
enum class Shelf : std::uint16_t {
  lasting,  ///< What describes the process as a whole.
  steps,    ///< What every step has.
  detail,   ///< What only the steps of a window have.
};
inline constexpr std::uint32_t kShelfCount = 3;
inline constexpr std::array kSegmentedShelves{Shelf::steps, Shelf::detail};

constexpr Shelf shelf_of_stream(std::uint32_t stream) { return static_cast<Shelf>(stream % kShelfCount); }

/// `process_path` is that of the process's own file. Segments count from 1.
inline std::string segment_path(std::string_view process_path, Shelf shelf, std::uint32_t number) {
  process_path.remove_suffix(kProcessSuffix.size());
  return std::string(process_path) + '.' + std::to_string(number) +
         (shelf == Shelf::steps ? ".steps" : ".detail");
}

/// The start of a process's file and of each segment, updated in place. Times are on the process's clock (see
/// ClockPoint).
struct ProcessHeader {
  std::uint64_t magic = kProcessMagic;
  std::uint32_t version = kVersion;
  std::uint32_t exited = 0;  ///< kExited, or in version 1 the number 1, once it has.
  std::int64_t pid = 0;
  std::int64_t unix_offset = 0;  ///< CLOCK_REALTIME less CLOCK_MONOTONIC.
  std::int64_t heartbeat = 0;    ///< From version 2, as checked_heartbeat() gives it.
  std::int64_t stop_error = 0;   ///< The errno that ended the recording early, or 0.
  // Versions 1 and 2 dropped all detail past the size limit: since when, how many records, and the lowest
  // correlation among the GPU work.
  std::int64_t dropping_since = 0;
  std::int64_t dropped_detail = 0;
  std::int64_t first_dropped_correlation = 0;
  /// CUPTI may hold records from this time on, or none if 0. A segment has the value of when it was sealed.
  std::int64_t gpu_unflushed_since = 0;
  std::uint64_t file_bytes = 0;  ///< A shorter file has been cut.
  char host[128] = {};
  // The rest is zero in version 1. A chunk is counted before its header is written, and again after.
  std::uint32_t chunks_begun = 0;
  std::uint32_t chunks_ready = 0;
  std::uint64_t identity_crc = 0;
  // The rest is zero before version 3. These two are of the process's own file.
  std::uint32_t segments[kShelfCount] = {};  ///< How many each shelf has had.
  std::uint32_t last_collectives_block = 0;  ///< Where its LastCollectives are, or 0.
  // These are of a segment.
  std::int64_t first_step = 0;  ///< The steps under way as it was begun, and as it was sealed.
  std::int64_t last_step = 0;
  std::int64_t sealed = 0;  ///< When its writers were told to go on in the next, or 0.
};

/// Outside windows, an annotated collective takes the place of an older one among these.
struct LastCollective {
  std::int64_t end = 0;   ///< 0 while its range is open.
  std::uint32_t crc = 0;  ///< Of all that follows. It is wrong while the slot is being replaced.
  std::uint32_t unused = 0;
  std::int64_t start = 0;
  std::int64_t thread = 0;
  char text[224] = {};  ///< The annotation, and zeros.
};
inline constexpr std::size_t kLastCollectives = 512;

/// A stream is the records of one writer, in order, over any number of chunks.
inline constexpr std::uint32_t kProcessStream = 0;

struct ChunkHeader {
  std::uint64_t magic = kChunkMagic;
  std::uint32_t bytes = 0;  ///< With this header.
  std::uint32_t stream = 0;
  std::int64_t thread = 0;
};

/// Version 2 adds what shows any lost or changed byte. Its chunks are one block unless a record needs more,
/// so that damage costs little.
struct CheckedChunkHeader {
  ChunkHeader chunk;
  std::uint32_t number_in_file = 0;  ///< Both count from 0, in the order that chunks were begun.
  std::uint32_t number_in_stream = 0;
  /// Replaced in one store after each record, so that a chunk can be checked whenever its writer stops.
  struct Fill {
    std::uint32_t bytes = 0;  ///< Of the records, with their padding.
    std::uint32_t crc = 0;    ///< Of the chunk's offset, the fields above and the records.
  } fill;
};

inline constexpr std::uint16_t kDefaultDomain = 0;
inline constexpr std::uint16_t kAnnotationDomainId = 1;
inline constexpr std::uint16_t kNcclDomainId = 2;

/// Each comment gives the fixed part of the record, then what fills the rest.
enum class Kind : std::uint16_t {
  none = 0,
  // In the process stream.
  command = 1,      ///< Nothing; arguments, each ended by a zero byte.
  environment = 2,  ///< Nothing; NAME=VALUE.
  clock = 3,        ///< ClockPoint.
  domain = 4,       ///< Nothing; the name of the header's domain.
  schema = 5,       ///< SchemaEntry; the entry's name.
  note = 6,         ///< Count; an id, a space and a message.
  // In a thread's stream.
  push = 16,         ///< Instant; text.
  pop = 17,          ///< Instant.
  start = 18,        ///< RangeEdge; text.
  end = 19,          ///< RangeEdge.
  mark = 20,         ///< Instant; text.
  value = 21,        ///< Value, for the stream's next event.
  payload = 22,      ///< Payload, for the stream's next event; its bytes.
  thread_name = 23,  ///< Thread, or 0 for the system's name of the stream's thread; the name.
  nccl_call = 24,    ///< NcclCall; function, type, algorithm, protocol and peer, each ended by a zero.
  nccl_group = 25,   ///< NcclGroup.
  // In the GPU's stream.
  gpu_name = 32,  ///< Id; a name, which replaces any earlier one with that id.
  api_call = 33,  ///< ApiCall.
  kernel = 34,    ///< Kernel.
  copy = 35,      ///< Copy.
  device = 36,    ///< Device; its name.
};

/// The next record begins at the next multiple of 8. In version 1, a header of zeros ends the chunk.
struct RecordHeader {
  std::uint32_t bytes = 0;  ///< With this header.
  Kind kind = Kind::none;
  std::uint16_t domain = 0;
};

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

struct Nothing {};

/// The process's clock counts nanoseconds only roughly. These pairs map it onto CLOCK_MONOTONIC.
struct ClockPoint {
  std::int64_t time = 0;
  std::int64_t monotonic = 0;
};

struct SchemaEntry {
  std::uint64_t schema = 0;
  std::uint64_t index = 0;
  std::uint64_t type = 0;
  std::uint64_t offset = 0;
  std::uint64_t flags = 0;
};

struct Count {
  std::int64_t count = 0;
};

struct Instant {
  std::int64_t time = 0;
};

struct RangeEdge {
  std::int64_t time = 0;
  std::uint64_t range = 0;
};

struct Value {
  double value = 0;
};

struct Payload {
  std::uint64_t schema = 0;
};

struct Thread {
  std::int64_t thread = 0;
};

/// The stream's thread launched the kernel inside this span, unless `group` is set: then the NcclGroup
/// with that id says where.
struct NcclCall {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::uint64_t group = 0;
  std::uint64_t communicator = 0;
  std::int64_t sequence = -1;  ///< -1 for a send or a receive.
  std::int64_t count = 0;
  std::int32_t ranks = 0;
  std::int32_t rank = 0;
};

struct NcclGroup {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::uint64_t group = 0;
};

struct Id {
  std::uint64_t id = 0;
};

struct ApiCall {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::uint32_t thread = 0;
  std::uint32_t correlation = 0;
  std::uint64_t name = 0;
};

struct GpuWork {
  std::int64_t start = 0;
  std::int64_t end = 0;
  std::uint32_t device = 0;
  std::uint32_t stream = 0;
  std::uint32_t correlation = 0;
  std::uint32_t graph = 0;  ///< 0 outside graphs.
};

struct Kernel {
  GpuWork work;
  std::uint64_t name = 0;
  std::int64_t blocks = 0;  ///< 0 when unknown.
};

enum class Direction : std::uint64_t {
  other,
  host_to_device,
  device_to_host,
  device_to_device,
  peer,
  memset
};

struct Copy {
  GpuWork work;
  std::int64_t bytes = 0;
  Direction direction = Direction::other;
};

struct Device {
  std::uint64_t device = 0;
  std::uint8_t uuid[16] = {};
};

static_assert(sizeof(Manifest) == 104 && sizeof(ProcessHeader) == 272 && sizeof(LastCollective) == 256 &&
              sizeof(CheckedChunkHeader) == 40 && sizeof(ChunkHeader) == 24 && sizeof(RecordHeader) == 8 &&
              sizeof(NcclCall) == 56 && sizeof(Kernel) == 48 && sizeof(Copy) == 48 && sizeof(ApiCall) == 32);

}  // namespace ampscope::spool
