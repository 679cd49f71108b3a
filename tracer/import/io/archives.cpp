#include "tracer/import/io/archives.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <algorithm>
#include <clocale>
#include <exception>
#include <filesystem>
#include <fstream>
#include <memory>
#include <vector>

#include "tracer/import/io/byte_stream.hpp"
#include "tracer/records/sink.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kBlockBytes = std::size_t{1} << 17;

/// libarchive converts names to the thread's locale, and drops those that the locale cannot spell.
class Utf8Locale {
 public:
  Utf8Locale() : own_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), before_(uselocale(own_)) {}
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    uselocale(before_);
    if (own_ != nullptr) freelocale(own_);
  }

 private:
  locale_t own_;
  locale_t before_;
};

class ArchiveReader {
 public:
  explicit ArchiveReader(const std::string& path) : stream_(path) {
    for (const auto support :
         {archive_read_support_filter_gzip, archive_read_support_filter_bzip2, archive_read_support_filter_xz,
          archive_read_support_filter_zstd, archive_read_support_filter_lz4, archive_read_support_format_tar,
          archive_read_support_format_zip, archive_read_support_format_7zip, archive_read_support_format_raw})
      support(archive_.get());
    // libarchive does not check gzip's checksum, and ByteStream does.
    status_ = stream_.is_compressed() ? archive_read_open(archive_.get(), this, nullptr, inflate, nullptr)
                                      : archive_read_open_filename(archive_.get(), path.c_str(), kBlockBytes);
  }
  ArchiveReader(const ArchiveReader&) = delete;
  ArchiveReader& operator=(const ArchiveReader&) = delete;
  ~ArchiveReader() = default;

  /// Null at the end, and after an error. A warning is only about a name's encoding.
  archive_entry* next() {
    archive_entry* entry = nullptr;
    if (status_ == ARCHIVE_OK) status_ = archive_read_next_header(archive_.get(), &entry);
    if (status_ == ARCHIVE_WARN) status_ = ARCHIVE_OK;
    return status_ == ARCHIVE_OK ? entry : nullptr;
  }

  /// Of the present entry. Empty at its end, and after an error.
  std::string_view read() {
    const la_ssize_t count = archive_read_data(archive_.get(), data_.data(), data_.size());
    if (count < 0) status_ = ARCHIVE_FATAL;
    return {data_.data(), static_cast<std::size_t>(std::max<la_ssize_t>(0, count))};
  }

  bool is_one_file() const { return archive_format(archive_.get()) == ARCHIVE_FORMAT_RAW; }
  bool decompresses() const { return archive_filter_code(archive_.get(), 0) != ARCHIVE_FILTER_NONE; }

  /// Whether the input was whole. Throws if it is corrupt.
  bool finish() {
    if (error_) std::rethrow_exception(error_);
    // The checksum comes after tar's end.
    while (stream_.is_compressed() && status_ == ARCHIVE_EOF && stream_.append_to(block_, kBlockBytes))
      block_.clear();
    if (status_ == ARCHIVE_EOF || stream_.was_cut_off()) return !stream_.was_cut_off() && !lacks_tars_end();
    const char* const said = archive_error_string(archive_.get());
    const std::string cause = lower_case(said != nullptr ? said : "no cause is given");
    // libarchive has no code for a cut. The last two are how xz and zlib say that they ran out of input.
    for (const char* sign : {"truncated", "no progress is possible", "decompression failed (-5)"}) {
      if (contains(cause, sign)) return false;
    }
    throw InputError(stream_.path(),
                     fmt::format("cannot be unpacked ({}). Copy it again, or unpack it yourself.", cause));
  }

 private:
  /// A tar file ends with blocks of zeros, and libarchive does not mind if it stops after a member instead.
  bool lacks_tars_end() const {
    return (archive_format(archive_.get()) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR &&
           archive_filter_bytes(archive_.get(), 0) == archive_read_header_position(archive_.get());
  }

  static la_ssize_t inflate(archive* /*archive*/, void* self, const void** block) {
    auto& reader = *static_cast<ArchiveReader*>(self);
    try {
      reader.block_.clear();
      reader.stream_.append_to(reader.block_, kBlockBytes);
      *block = reader.block_.data();
      return std::ssize(reader.block_);
    } catch (...) {
      reader.error_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  Utf8Locale locale_;
  ByteStream stream_;
  std::string block_;
  std::vector<char> data_ = std::vector<char>(kBlockBytes);
  std::exception_ptr error_;
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), archive_read_free};
  int status_ = ARCHIVE_OK;
};

class Unpacker {
 public:
  Unpacker(const std::string& path, Allowance& allowance,
           const std::function<void(const std::string&)>& announce)
      : path_(path), allowance_(allowance), announce_(announce), reader_(path) {}

  Unpacked unpack_to(const fs::path& target) {
    Unpacked unpacked;
    while (archive_entry* const entry = reader_.next()) {
      count_entries(1);
      if (archive_entry_size(entry) > 0) check_room(static_cast<std::uint64_t>(archive_entry_size(entry)));
      if (reader_.is_one_file()) {
        write(target);
      } else if (archive_entry_filetype(entry) == AE_IFLNK || archive_entry_hardlink(entry) != nullptr) {
        ++unpacked.links;
      } else if (archive_entry_filetype(entry) == AE_IFREG) {
        write(place_of(entry, target));
      }
    }
    unpacked.is_whole = reader_.finish();
    if (!fs::exists(target)) make_folder(target);
    return unpacked;
  }

 private:
  void count_entries(std::int64_t count) {
    allowance_.entries -= count;
    if (allowance_.entries >= 0) return;
    throw InputError(
        path_,
        "holds over 100,000 files or 10,000 folders. Unpack it, and name the folder that holds the traces.");
  }

  /// Makes the folders above it. As no link is ever made, a name without ".." cannot lead outside.
  fs::path place_of(archive_entry* entry, const fs::path& target) {
    constexpr int kDeepest = 64;
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr) name = archive_entry_pathname_utf8(entry);
    // A name may be all that tells a file's rank.
    if (name == nullptr)
      throw InputError(path_,
                       "holds a file whose name cannot be decoded. Unpack it yourself, and give the folder.");
    fs::path place = target;
    int depth = 0;
    for (const fs::path& part : fs::path(name).relative_path()) {
      if (part.empty() || part == "." || part == "..") continue;
      if (++depth > kDeepest)
        throw InputError(path_, "holds a path over 64 folders deep. Unpack it, and name the traces' folder.");
      make_folder(place);
      place /= part;
    }
    if (depth == 0) {
      make_folder(target);
      place /= "unnamed";
    }
    for (std::error_code error; fs::exists(place, error);)
      place.replace_filename("+" + place.filename().string());
    return place;
  }

  void make_folder(const fs::path& folder) {
    std::error_code error;
    if (fs::is_directory(folder, error)) return;
    // A folder takes about as long to make, to walk and to remove as ten files.
    count_entries(10);
    announce_(folder);
    if (!fs::create_directory(folder, error)) fail_to_write(folder);
  }

  void write(const fs::path& file) {
    announce_(file);
    std::ofstream out(file, std::ios::binary);
    for (std::string_view data; out && !(data = reader_.read()).empty();) {
      check_room(data.size());
      allowance_.bytes -= data.size();
      out << data;
    }
    if (!out.flush()) fail_to_write(file);
  }

  void check_room(std::uint64_t bytes) const {
    if (bytes <= allowance_.bytes) return;
    throw InputError(path_,
                     "unpacks to over 1,000 times its size, or to over 256 GiB. If it is meant to, unpack it "
                     "yourself and give the result.");
  }

  [[noreturn]] void fail_to_write(const fs::path& file) const {
    throw InputError(path_,
                     fmt::format("cannot be unpacked, as {} cannot be written. Set TMPDIR to a folder with "
                                 "room for it, or unpack it yourself.",
                                 file.filename().string()));
  }

  const std::string& path_;
  Allowance& allowance_;
  const std::function<void(const std::string&)>& announce_;
  ArchiveReader reader_;
};

}  // namespace

bool is_packed(const std::string& path) {
  ArchiveReader reader(path);
  return reader.next() != nullptr && (!reader.is_one_file() || reader.decompresses());
}

Allowance allowance_for(const std::string& path) {
  constexpr std::uint64_t kGib = std::uint64_t{1} << 30;
  return {.bytes = std::clamp<std::uint64_t>(1000 * fs::file_size(path), kGib, 256 * kGib),
          .entries = 100'000};
}

Unpacked unpack(const std::string& path, const std::string& target, Allowance& allowance,
                const std::function<void(const std::string&)>& announce) {
  return Unpacker(path, allowance, announce).unpack_to(target);
}

}  // namespace ampscope::import
