#include "analyzers/memory/allocator_message.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <string>
#include <vector>

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// The allocator gives no figure past this.
constexpr std::int64_t kExbibyte = std::int64_t{1} << 60;

/// A pattern in which SIZE stands for a number with its unit.
class SizePattern {
 public:
  explicit SizePattern(std::string pattern)
      : pattern_(pattern.replace(pattern.find("SIZE"), 4, R"(([\d.]+ (?:[KMGT]iB|b))(?:ytes)?)"),
                 RE2::Latin1) {}

  std::vector<std::int64_t> all_in(std::string_view message) const {
    constexpr std::size_t kMost = 1000;
    std::vector<std::int64_t> sizes;
    re2::StringPiece rest(message.data(), message.size());
    for (std::string text; sizes.size() < kMost && RE2::FindAndConsume(&rest, pattern_, &text);) {
      if (const auto size = parse_byte_size(text)) sizes.push_back(std::min(*size, kExbibyte));
    }
    return sizes;
  }

  std::optional<std::int64_t> first_in(std::string_view message) const {
    const std::vector<std::int64_t> sizes = all_in(message);
    return sizes.empty() ? std::nullopt : std::optional(sizes.front());
  }

 private:
  RE2 pattern_;
};

/// "(GPU 0; 16 GiB total capacity; 14 GiB already allocated; 1 GiB free; 15 GiB reserved in total by
/// PyTorch)"
void read_older_form(std::string_view message, AllocatorState& state) {
  static const SizePattern kTotal("SIZE total capacity");
  static const SizePattern kAllocated("SIZE already allocated");
  static const SizePattern kFree("SIZE free;");
  static const SizePattern kReserved("SIZE reserved in total");
  state.total = kTotal.first_in(message);
  state.allocated = kAllocated.first_in(message);
  state.free = kFree.first_in(message);
  if (const auto reserved = kReserved.first_in(message); reserved && state.allocated)
    state.cached = std::max<std::int64_t>(0, *reserved - *state.allocated);
}

void share_out_the_rest(std::string_view message, AllocatorState& state) {
  static const SizePattern kOwn("this process has SIZE");
  static const SizePattern kProcess(R"(Process \d+ has SIZE)");
  const std::int64_t reserved = state.allocated.value_or(0) + state.cached.value_or(0);
  std::vector<std::int64_t> processes = kProcess.all_in(message);
  std::ranges::sort(processes);
  std::optional<std::int64_t> own = kOwn.first_in(message);
  // In a container this process is listed like any other, as the smallest that could hold its tensors.
  if (!own && !processes.empty()) {
    const auto place = std::min(std::ranges::lower_bound(processes, state.allocated.value_or(0)),
                                std::prev(processes.end()));
    own = *place;
    processes.erase(place);
  }
  const std::int64_t used = state.free ? *state.total - *state.free : 0;
  if (own) {
    std::int64_t listed = 0;
    for (const std::int64_t each : processes) listed = saturating_add(listed, each);
    // The driver does not list the processes of other containers. A small rest is its own, or from rounding.
    state.others = used - *own - listed > *state.total / 100 ? used - *own : listed;
  }
  if (state.allocated && state.cached && (own || state.free))
    state.outside = std::max<std::int64_t>(0, own.value_or(used) - reserved);
}

}  // namespace

std::optional<std::int64_t> AllocatorState::room() const {
  if (!allocated || !free) return limit;
  const std::int64_t within_reach = *allocated + cached.value_or(0) + *free;
  return std::min(within_reach, limit.value_or(within_reach));
}

bool AllocatorState::had_room() const {
  if (!requested || !free || !total || limit || requested > total) return false;
  return share(*free - *requested, *total) > thresholds::kFragmentedMemory;
}

AllocatorState read_allocator_message(std::string_view message) {
  static const RE2 kDevice(R"(\bGPU (\d{1,4})(?: has|;))");
  static const SizePattern kRequest("Tried to allocate SIZE");
  static const SizePattern kTotal("total capaci?ty of SIZE");
  static const SizePattern kFree("of which SIZE is free");
  static const SizePattern kLimit("SIZE allowed;");
  static const SizePattern kAllocated("SIZE is allocated by PyTorch");
  static const SizePattern kCached("SIZE is reserved by PyTorch but unallocated");
  AllocatorState state{
      .requested = contains(message, "more than 1EB") ? kExbibyte : kRequest.first_in(message),
      .total = kTotal.first_in(message),
      .free = kFree.first_in(message),
      .limit = kLimit.first_in(message),
      .allocated = kAllocated.first_in(message),
      .cached = kCached.first_in(message)};
  if (int device = 0; RE2::PartialMatch({message.data(), message.size()}, kDevice, &device))
    state.device = device;
  if (!state.total) read_older_form(message, state);
  if (state.total) share_out_the_rest(message, state);
  return state;
}

}  // namespace ampscope
