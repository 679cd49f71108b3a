// Preloaded, it takes from every file system what POOR_FILE_SYSTEM names: "locks", "links" or "space".
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <cstring>

namespace {

/// Sets errno if so.
bool lacks(const char* feature, int error) {
  const char* const lacking = std::getenv("POOR_FILE_SYSTEM");
  if (lacking == nullptr || std::strstr(lacking, feature) == nullptr) return false;
  errno = error;
  return true;
}

template <typename... Arguments>
int call_real(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(::dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int flock(int file, int operation) noexcept {
  return lacks("locks", ENOSYS) ? -1 : call_real("flock", file, operation);
}

int fcntl64(int file, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* const argument = va_arg(rest, void*);
  va_end(rest);
  const bool is_lock = command == F_SETLK || command == F_SETLKW || command == F_GETLK;
  return is_lock && lacks("locks", ENOSYS) ? -1 : call_real("fcntl64", file, command, argument);
}

[[gnu::alias("fcntl64")]] int fcntl(int file, int command, ...);

int symlink(const char* target, const char* path) noexcept {
  return lacks("links", EPERM) ? -1 : call_real("symlink", target, path);
}

int mkdir(const char* path, mode_t mode) noexcept {
  return lacks("space", ENOSPC) ? -1 : call_real("mkdir", path, mode);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
