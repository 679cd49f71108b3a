#include "tracer/capture/library/process_file.hpp"

#include <sys/file.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "tracer/capture/library/guest.hpp"

namespace ampscope::capture {
namespace {

constexpr std::size_t kLargestExtent = 256 << 10;
constexpr std::size_t kSpareExtents = 4;

[[noreturn]] void fail(int error) { throw std::system_error(error, std::generic_category()); }

std::size_t page_bytes() { return std::max<std::size_t>(::sysconf(_SC_PAGESIZE), spool::kBlockBytes); }

/// Writing the zeros makes a full disk an error here, and not a SIGBUS at some later store.
void reserve(const spool::File& file, std::uint64_t offset, std::size_t bytes) {
  // Past this limit the kernel would end the job with SIGXFSZ.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes > limit.rlim_cur) fail(EFBIG);
  static char zeros[kLargestExtent];
  while (bytes > 0) {
    const ssize_t written =
        ::pwrite(file.descriptor(), zeros, std::min(bytes, sizeof zeros), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) fail(written < 0 ? errno : ENOSPC);
    offset += static_cast<std::size_t>(written);
    bytes -= static_cast<std::size_t>(written);
  }
}

}  // namespace

ProcessFile::ProcessFile(const std::string& spool_path) {
  const spool::File manifest(spool_path + '/' + std::string(spool::kManifestName), O_RDWR);
  if (!manifest) fail(errno);
  if (!manifest.read_at(0, request_) || request_.magic != spool::kManifestMagic ||
      request_.version != spool::kVersion) {
    fail(EPROTO);
  }
  manifest_ = Mapping(manifest, 0, sizeof request_);

  // The time tells apart the programs that one process runs in turn, and orders the files.
  const std::int64_t unix_time = spool::read_clock(CLOCK_REALTIME);
  spool::ProcessHeader initial{.pid = ::getpid(),
                               .unix_offset = unix_time - spool::read_clock(CLOCK_MONOTONIC)};
  spool::host_name().copy(initial.host, sizeof initial.host - 1);
  initial.identity_crc = spool::identity_crc(initial);
  path_ = spool_path + '/' + std::to_string(unix_time) + '-' + std::to_string(initial.pid) +
          std::string(spool::kProcessSuffix);

  const spool::File file(path_, O_RDWR | O_CREAT | O_EXCL);
  if (!file) fail(errno);
  // The mapping keeps this lock until the process ends, however it ends.
  ::flock(file.descriptor(), LOCK_EX);
  size_ = page_bytes();
  reserve(file, 0, size_);
  header_ = Mapping(file, 0, size_);
  std::memcpy(header_.data(), &initial, sizeof initial);
  count_against_limit(size_);
}

void ProcessFile::count_against_limit(std::size_t bytes) {
  const std::atomic_ref used(reinterpret_cast<spool::Manifest*>(manifest_.data())->used_bytes);
  if (used.fetch_add(bytes) + bytes > request_.max_bytes) over_limit_ = true;
}

bool ProcessFile::is_first_to_warn(std::string_view id) {
  const std::uint64_t bit = std::uint64_t{1} << std::hash<std::string_view>()(id) % 64;
  const std::atomic_ref warned(reinterpret_cast<spool::Manifest*>(manifest_.data())->warned);
  return (warned.fetch_or(bit) & bit) == 0;
}

Extent ProcessFile::make_extent(std::size_t bytes) {
  const spool::File file(path_, O_RDWR);
  if (!file) fail(errno);
  // An aligned extent takes the kernel one large page of cache. Readers skip the hole before it.
  const std::uint64_t offset = bytes == kLargestExtent ? spool::round_up(size_, bytes) : size_;
  reserve(file, offset, bytes);
  size_ = offset + bytes;
  header(&spool::ProcessHeader::file_bytes) = size_;
  count_against_limit(bytes);
  return {Mapping(file, offset, bytes), offset};
}

std::optional<Extent> ProcessFile::take_spare(std::uint64_t after) {
  const std::scoped_lock lock(spares_mutex_);
  if (!std::exchange(spares_wanted_, true))
    start_background_thread("ampscope-spool", [this] { make_spares(); });
  spare_taken_.notify_one();
  // A stream's extents must lie in order, so the spares made before it grew busy stay empty.
  while (!spares_.empty() && spares_.front().offset < after) spares_.pop_front();
  if (spares_.empty()) return std::nullopt;
  Extent spare = std::move(spares_.front());
  spares_.pop_front();
  return spare;
}

Extent ProcessFile::take_extent(std::size_t bytes, std::uint64_t after) {
  const auto spare = [&] { return bytes == kLargestExtent ? take_spare(after) : std::nullopt; };
  if (std::optional<Extent> ready = spare()) return std::move(*ready);
  const std::scoped_lock lock(growing_);
  if (std::optional<Extent> just_made = spare()) return std::move(*just_made);
  return make_extent(bytes);
}

void ProcessFile::make_spares() noexcept {
  // The job could otherwise close our descriptor and reuse its number, and get the zeros in its own file.
  if (!leave_the_jobs_descriptors()) return;
  try {
    while (true) {
      {
        std::unique_lock lock(spares_mutex_);
        spare_taken_.wait(lock, [this] { return spares_.size() < kSpareExtents; });
      }
      const std::scoped_lock growing(growing_);
      Extent spare = make_extent(kLargestExtent);
      const std::scoped_lock lock(spares_mutex_);
      spares_.push_back(std::move(spare));
    }
  } catch (const std::exception&) {
    // This thread has no stderr. Writers now make their own extents, and report the error if it lasts.
    return;
  }
}

void Stream::begin_chunk(std::size_t record_bytes) {
  using spool::ProcessHeader;
  const std::size_t bytes =
      spool::round_up(sizeof(spool::CheckedChunkHeader) + record_bytes, spool::kBlockBytes);
  if (bytes > extent_bytes_ - extent_used_) {
    // Extents start small, because most threads write little.
    const std::size_t wanted =
        spool::round_up(std::max(std::min(2 * extent_bytes_, kLargestExtent), bytes), page_bytes());
    const SystemCalls unnoticed;
    extent_ = file_.take_extent(wanted, extent_.offset);
    extent_bytes_ = wanted;
    extent_used_ = 0;
  }
  const std::size_t place = std::exchange(extent_used_, extent_used_ + bytes);
  spool::CheckedChunkHeader header{
      .chunk = {.bytes = static_cast<std::uint32_t>(bytes), .stream = id_, .thread = thread_},
      .number_in_file = file_.header(&ProcessHeader::chunks_begun)++,
      .number_in_stream = chunks_++};
  header.fill.crc = crc_ = spool::crc_of_empty_chunk(header, extent_.offset + place);
  chunk_ = extent_.mapping.data() + place;
  std::memcpy(chunk_, &header, sizeof header);
  ++file_.header(&ProcessHeader::chunks_ready);
  next_ = chunk_ + sizeof header;
  room_ = bytes - sizeof header;
}

}  // namespace ampscope::capture
