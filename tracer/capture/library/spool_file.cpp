#include "tracer/capture/library/spool_file.hpp"

#include <sys/file.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "tracer/capture/library/guest.hpp"

namespace ampscope::capture {
namespace {

constexpr std::size_t kLargestExtent = 64 << 10;
constexpr std::size_t kLargestSlab = 4 << 20;

[[noreturn]] void fail(int error) { throw std::system_error(error, std::generic_category()); }

std::size_t page_bytes() { return std::max<std::size_t>(::sysconf(_SC_PAGESIZE), spool::kBlockBytes); }

void write_all(const spool::File& file, std::uint64_t offset, std::string_view bytes) {
  // Past this limit the kernel would end the job with SIGXFSZ.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes.size() > limit.rlim_cur)
    fail(EFBIG);
  while (!bytes.empty()) {
    const ssize_t written =
        ::pwrite(file.descriptor(), &bytes.front(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) fail(written < 0 ? errno : ENOSPC);
    offset += static_cast<std::size_t>(written);
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

}  // namespace

SpoolFile::SpoolFile(std::string path, const spool::ProcessHeader& initial, Sizes sizes,
                     std::uint64_t& used_bytes)
    : path_(std::move(path)), sizes_(sizes), used_bytes_(used_bytes), taken_(page_bytes()) {
  const spool::File file(path_, O_RDWR | O_CREAT | O_EXCL);
  if (!file) fail(errno);
  // The mapping keeps this lock until the process ends, however it ends.
  if (path_.ends_with(spool::kProcessSuffix)) ::flock(file.descriptor(), LOCK_EX);
  add_slab(file, std::max(sizes.first_slab, page_bytes()));
  first_slab_ = slab_;
  header() = initial;
  header(&spool::ProcessHeader::file_bytes) = size_;
}

void SpoolFile::add_slab(const spool::File& file, std::size_t bytes) {
  // Never written to, so its pages are all the kernel's one page of zeros.
  static char zeros[kLargestSlab];
  bytes = spool::round_up(std::min(bytes, kLargestSlab), page_bytes());
  // Writing the zeros makes a full disk an error here, and not a SIGBUS at some later store.
  write_all(file, size_, {zeros, bytes});
  slab_ = std::make_shared<Mapping>(file, size_, bytes);
  slab_offset_ = std::exchange(size_, size_ + bytes);
  std::atomic_ref(used_bytes_) += spool::kCostOfRawByte * bytes;
}

Extent SpoolFile::take_extent(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (taken_ + bytes > size_) {
    const spool::File file(path_, O_RDWR);
    if (!file) fail(errno);
    const std::uint64_t until_full = sizes_.full - std::min<std::uint64_t>(sizes_.full, size_);
    add_slab(file, std::max(bytes, std::min(3 * size_, until_full)));
    header(&spool::ProcessHeader::file_bytes) = size_;
    taken_ = slab_offset_;
  }
  const std::uint64_t offset = taken_.fetch_add(bytes);
  if (taken_ + kLargestExtent > sizes_.full) is_full_ = true;
  char* const data = slab_->data() + (offset - slab_offset_);
  Mapping::bring_in(data, bytes);
  return {slab_, data, offset};
}

void Stream::move_to(std::shared_ptr<SpoolFile> file) {
  file_ = std::move(file);
  extent_ = {};
  room_ = extent_bytes_ = extent_used_ = chunks_ = 0;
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
    if (extent_.slab) Mapping::let_go(extent_.data, extent_bytes_);
    extent_ = file_->take_extent(wanted);
    extent_bytes_ = wanted;
    extent_used_ = 0;
  }
  const std::size_t place = std::exchange(extent_used_, extent_used_ + bytes);
  spool::CheckedChunkHeader header{
      .chunk = {.bytes = static_cast<std::uint32_t>(bytes), .stream = id_, .thread = thread_},
      .number_in_file = file_->header(&ProcessHeader::chunks_begun)++,
      .number_in_stream = chunks_++};
  header.fill.crc = crc_ = spool::crc_of_empty_chunk(header, extent_.offset + place);
  chunk_ = extent_.data + place;
  std::memcpy(chunk_, &header, sizeof header);
  ++file_->header(&ProcessHeader::chunks_ready);
  next_ = chunk_ + sizeof header;
  room_ = bytes - sizeof header;
}

}  // namespace ampscope::capture
