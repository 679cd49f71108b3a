// NVIDIA's libraries, asked about this machine without their headers.
#pragma once

#include <dlfcn.h>

#include <string>

namespace ampscope::cli {

inline constexpr const char* kCudaDriver = "libcuda.so.1";

/// Stays loaded, because these libraries start threads of their own.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& name) : handle_(::dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {}

  explicit operator bool() const { return handle_ != nullptr; }

  /// Calls a function that returns a status, which is 0 for success. -1 if there is no such function.
  template <typename... Arguments>
  int call(const char* function, Arguments... arguments) const {
    void* const address = handle_ != nullptr ? ::dlsym(handle_, function) : nullptr;
    return address != nullptr ? reinterpret_cast<int (*)(Arguments...)>(address)(arguments...) : -1;
  }

 private:
  void* handle_;
};

}  // namespace ampscope::cli
