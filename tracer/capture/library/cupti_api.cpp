#include "tracer/capture/library/cupti_api.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <type_traits>

#include "tracer/capture/cupti_search.hpp"

namespace ampscope::capture {
namespace {

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* found) {
        static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

std::optional<CuptiApi> bind(void* library, std::string_view path) {
  const auto find = [library](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(::dlsym(library, name));
    return function != nullptr;
  };
  CuptiApi api;
  decltype(&cuptiGetVersion) get_version = nullptr;
  find(api.enable_runtime_call, "cuptiActivityEnableRuntimeApi");
  find(api.enable_driver_call, "cuptiActivityEnableDriverApi");
  const bool complete =
      find(get_version, "cuptiGetVersion") && find(api.result_string, "cuptiGetResultString") &&
      find(api.callback_name, "cuptiGetCallbackName") && find(api.subscribe, "cuptiSubscribe") &&
      find(api.unsubscribe, "cuptiUnsubscribe") && find(api.enable_callback, "cuptiEnableCallback") &&
      find(api.timestamp, "cuptiGetTimestamp") && find(api.set_attribute, "cuptiActivitySetAttribute") &&
      find(api.set_thread_id_type, "cuptiSetThreadIdType") &&
      find(api.register_clock, "cuptiActivityRegisterTimestampCallback") &&
      find(api.register_buffers, "cuptiActivityRegisterCallbacks") &&
      find(api.enable, "cuptiActivityEnable") && find(api.disable, "cuptiActivityDisable") &&
      find(api.flush, "cuptiActivityFlushAll") && find(api.next_record, "cuptiActivityGetNextRecord") &&
      find(api.dropped_records, "cuptiActivityGetNumDroppedRecords");
  const bool usable =
      complete && get_version(&api.version) == CUPTI_SUCCESS && is_supported_cupti(path, api.version);
  return usable ? std::optional(api) : std::nullopt;
}

}  // namespace

std::optional<CuptiApi> CuptiApi::load() {
  const std::vector<std::string> loaded = loaded_libraries();
  for (const std::string& candidate : cupti_candidates(loaded)) {
    void* const library = ::dlopen(candidate.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) continue;
    if (const std::optional<CuptiApi> api = bind(library, candidate)) return api;
    ::dlclose(library);
    // A second copy beside the job's own would fight it for the driver.
    if (std::ranges::find(loaded, candidate) != loaded.end()) break;
  }
  return std::nullopt;
}

std::string CuptiApi::describe(CUptiResult result) const {
  const char* name = nullptr;
  result_string(result, &name);
  return name != nullptr ? name : "CUPTI error " + std::to_string(result);
}

}  // namespace ampscope::capture
