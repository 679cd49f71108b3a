// The few system calls that both the capture library and the spool's readers need.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <string>
#include <utility>

namespace ampscope::spool {

/// An open file, or none: then errno says why.
class File {
 public:
  File(const std::string& path, int flags) : descriptor_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&&) = delete;
  ~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

  template <typename Struct>
  bool read_at(std::uint64_t offset, Struct& into) const {
    return ::pread(descriptor_, &into, sizeof into, static_cast<off_t>(offset)) == sizeof into;
  }

  template <typename Struct>
  bool write_at(std::uint64_t offset, const Struct& from) const {
    return ::pwrite(descriptor_, &from, sizeof from, static_cast<off_t>(offset)) == sizeof from;
  }

  /// 0 if it is not open.
  std::uint64_t size() const {
    return static_cast<std::uint64_t>(std::max<off_t>(::lseek(descriptor_, 0, SEEK_END), 0));
  }

 private:
  int descriptor_;
};

/// All of a small file, such as those in /proc. Empty if it cannot be read.
inline std::string read_small_file(const std::string& path) {
  const File file(path, O_RDONLY);
  std::string text;
  char block[4096];
  for (ssize_t bytes = 0; file && (bytes = ::read(file.descriptor(), block, sizeof block)) > 0;) {
    text.append(block, static_cast<std::size_t>(bytes));
  }
  return text;
}

inline std::int64_t read_clock(clockid_t clock) {
  timespec now{};
  ::clock_gettime(clock, &now);
  return now.tv_sec * std::int64_t{1'000'000'000} + now.tv_nsec;
}

inline std::string host_name() {
  char name[128] = {};
  ::gethostname(name, sizeof name - 1);
  return name;
}

}  // namespace ampscope::spool
