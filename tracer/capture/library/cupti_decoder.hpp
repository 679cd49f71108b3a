#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <unordered_map>

#include "tracer/capture/library/cupti_api.hpp"
#include "tracer/capture/library/cupti_clock.hpp"
#include "tracer/capture/library/recorder.hpp"

namespace ampscope::capture {

/// Turns CUPTI's buffers into spool records, one buffer at a time. It reads only fields that lie at the same
/// place in every release of CUDA 12 and 13.
class CuptiDecoder {
 public:
  CuptiDecoder(const CuptiApi& api, Recorder& recorder)
      : api_(api), recorder_(recorder), stream_(recorder.new_stream(spool::Shelf::detail, 0)) {}

  void decode(std::span<std::uint8_t> buffer);

  /// For a CUPTI that keeps its own clock. Call it before the first record is made, and then now and again.
  void compare_clocks();

  /// The end of the latest API call so far, or 0.
  std::int64_t latest_call() const { return latest_call_; }

  /// Calls that frameworks make around every operator, and that neither launch nor wait.
  static std::span<const CUpti_CallbackId> trivial_calls(CUpti_CallbackDomain domain);

 private:
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  void decode(const CUpti_Activity& record);
  void add_kernel(const CUpti_ActivityKernel9& kernel);
  void add_call(const CUpti_ActivityAPI& call, CUpti_CallbackDomain domain);
  template <typename Transfer>
  void add_copy(const Transfer& transfer, spool::Direction direction);
  void add_device(const CUpti_ActivityDevice5& device);

  template <typename Record>
  spool::GpuWork work_of(const Record& record) const;
  bool is_timed(std::uint64_t start, std::uint64_t end);
  void prepare_stream();
  std::uint64_t kernel_name(std::string_view name);
  std::uint64_t call_name(CUpti_CallbackDomain domain, CUpti_CallbackId id);

  const CuptiApi& api_;
  Recorder& recorder_;
  Stream stream_;
  CuptiClock clock_;
  std::unordered_map<std::string, std::uint64_t, TextHash, std::equal_to<>> kernel_names_;
  std::map<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>, std::uint64_t> call_names_;
  std::int64_t latest_call_ = 0;
  std::int64_t untimed_ = 0;
};

}  // namespace ampscope::capture
