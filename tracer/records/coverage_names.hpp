// The marks and ranges with which a recording says for which times it has what.
#pragma once

#include <string_view>

namespace ampscope {

/// A window of detail opens and closes. A recording with neither mark has detail throughout.
inline constexpr std::string_view kDetailStart = "detail_start";
inline constexpr std::string_view kDetailStop = "detail_stop";
/// CUPTI's activities are turned on and off, with a window or for another reason.
inline constexpr std::string_view kGpuCaptureStart = "gpu_capture_start";
inline constexpr std::string_view kGpuCaptureStop = "gpu_capture_stop";
/// Kernels are incomplete from this mark on, whatever is turned on later.
inline constexpr std::string_view kDetailDropped = "detail_dropped";
/// A range whose detail was recorded, and has been removed.
inline constexpr std::string_view kDetailRemoved = "detail_removed";
/// A window was opened to look into something, so it is among the last to be removed.
inline constexpr std::string_view kDetailWanted = "detail_wanted";

}  // namespace ampscope
