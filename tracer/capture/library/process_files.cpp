#include "tracer/capture/library/process_files.hpp"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "tracer/capture/library/guest.hpp"

namespace ampscope::capture {
namespace {

using spool::ProcessHeader;
using spool::Shelf;

constexpr std::size_t kSmallestSlab = 2 * spool::kBlockBytes;

/// A segment is what `record` reduces at a time, and what is left to do when the job ends.
std::size_t segment_bytes(Shelf shelf, std::uint64_t max_bytes) {
  constexpr std::uint64_t kFewestInLimit = 128;
  const std::uint64_t most = shelf == Shelf::detail ? 2 << 20 : 1 << 20;
  return spool::round_up(std::clamp<std::uint64_t>(max_bytes / kFewestInLimit, 128 << 10, most),
                         spool::kBlockBytes);
}

}  // namespace

ProcessFiles::ProcessFiles(const std::string& spool_path) {
  const spool::File manifest(spool_path + '/' + std::string(spool::kManifestName), O_RDWR);
  if (!manifest) throw std::system_error(errno, std::generic_category());
  if (!manifest.read_at(0, request_) || request_.magic != spool::kManifestMagic ||
      request_.version != spool::kVersion)
    throw std::system_error(EPROTO, std::generic_category());
  manifest_ = Mapping(manifest, 0, sizeof request_);

  // The time tells apart the programs that one process runs in turn, and orders the files.
  const std::int64_t unix_time = spool::read_clock(CLOCK_REALTIME);
  identity_ = {.pid = ::getpid(), .unix_offset = unix_time - spool::read_clock(CLOCK_MONOTONIC)};
  spool::host_name().copy(identity_.host, sizeof identity_.host - 1);
  identity_.identity_crc = spool::identity_crc(identity_);
  std::string path = spool_path + '/' + std::to_string(unix_time) + '-' + std::to_string(identity_.pid) +
                     std::string(spool::kProcessSuffix);
  ShelfPlace& lasting = shelves_.front();
  lasting.file = std::make_shared<SpoolFile>(std::move(path), identity_,
                                             SpoolFile::Sizes{kSmallestSlab, SIZE_MAX}, shared().used_bytes);
  lasting.current = lasting.file.get();
}

double ProcessFiles::share_used() const {
  const auto now = [](auto& field) {
    return static_cast<double>(std::atomic_ref(field).load(std::memory_order_relaxed));
  };
  return (now(shared().used_bytes) + now(shared().correction_bytes)) /
         static_cast<double>(request_.max_bytes);
}

bool ProcessFiles::is_first_to_warn(std::string_view id) const {
  const std::uint64_t bit = std::uint64_t{1} << std::hash<std::string_view>()(id) % 64;
  return (std::atomic_ref(shared().warned).fetch_or(bit) & bit) == 0;
}

void ProcessFiles::make_current(Stream& stream, std::int64_t step, std::int64_t now) {
  const SystemCalls unnoticed;
  const std::scoped_lock lock(mutex_);
  const ShelfPlace& place = place_of(stream.shelf());
  // Detail can be reduced only with its steps, so the shelves move on together.
  if (place.file && place.file->is_full()) seal_all(step, now);
  if (!place.file) begin_segment(stream.shelf(), step);
  stream.move_to(place.file);
}

void ProcessFiles::begin_segment(Shelf shelf, std::int64_t step) {
  ShelfPlace& place = shelves_[static_cast<std::size_t>(shelf)];
  const std::atomic_ref count(own().header().segments[static_cast<std::size_t>(shelf)]);
  ProcessHeader header = identity_;
  header.first_step = step;
  const std::size_t full = segment_bytes(shelf, request_.max_bytes);
  const SpoolFile::Sizes sizes{std::clamp<std::size_t>(2 * place.last_bytes, kSmallestSlab, full), full};
  place.file = std::make_shared<SpoolFile>(spool::segment_path(own().path(), shelf, count + 1), header, sizes,
                                           shared().used_bytes);
  place.current = place.file.get();
  // Only now, so that a reader never looks for one that is half made.
  ++count;
}

std::uint64_t ProcessFiles::detail_bytes() {
  const std::scoped_lock lock(mutex_);
  const ShelfPlace& place = place_of(Shelf::detail);
  return place.sealed_bytes + (place.file ? place.file->bytes_taken() : 0);
}

void ProcessFiles::seal(std::int64_t step, std::int64_t now) {
  const std::scoped_lock lock(mutex_);
  seal_all(step, now);
}

void ProcessFiles::seal_all(std::int64_t step, std::int64_t now) {
  for (const Shelf shelf : spool::kSegmentedShelves) {
    ShelfPlace& place = shelves_[static_cast<std::size_t>(shelf)];
    if (!place.file) continue;
    place.current = nullptr;
    place.sealed_bytes += place.last_bytes = place.file->bytes_taken();
    place.file->header(&ProcessHeader::last_step) = step;
    place.file->header(&ProcessHeader::gpu_unflushed_since) =
        own().header(&ProcessHeader::gpu_unflushed_since).load();
    place.file->header(&ProcessHeader::sealed) = now;
    place.file.reset();
  }
}

}  // namespace ampscope::capture
