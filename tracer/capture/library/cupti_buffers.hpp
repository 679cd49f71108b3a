// The buffers that CUPTI writes its records to.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

namespace ampscope::capture {

class CuptiBuffers {
 public:
  /// Empty if all are lent, unless the pool must grow past its cap because CUPTI cannot be refused.
  std::span<std::uint8_t> lend(std::int64_t now, bool may_refuse) {
    const std::scoped_lock lock(mutex_);
    auto free = std::ranges::find_if(buffers_, [](const Buffer& each) { return !each.lent_at; });
    if (free == buffers_.end()) {
      if (may_refuse && buffers_.size() >= kMostBuffers) return {};
      free = buffers_.insert(
          free, {std::make_unique_for_overwrite<std::uint64_t[]>(kBytes / sizeof(std::uint64_t))});
    }
    free->lent_at = now;
    return {free->data(), kBytes};
  }

  /// False for another client's, whose callbacks we replaced.
  bool owns(const std::uint8_t* data) const {
    const std::scoped_lock lock(mutex_);
    return std::ranges::count(buffers_, data, &Buffer::data) > 0;
  }

  void take_back(const std::uint8_t* data) {
    const std::scoped_lock lock(mutex_);
    std::ranges::find(buffers_, data, &Buffer::data)->lent_at.reset();
  }

  /// When the oldest that CUPTI still holds was lent.
  std::optional<std::int64_t> held_since() const {
    const std::scoped_lock lock(mutex_);
    std::optional<std::int64_t> oldest;
    for (const Buffer& each : buffers_) {
      if (each.lent_at && (!oldest || each.lent_at < oldest)) oldest = each.lent_at;
    }
    return oldest;
  }

  bool is_over_cap() const {
    const std::scoped_lock lock(mutex_);
    return buffers_.size() > kMostBuffers;
  }

 private:
  static constexpr std::size_t kBytes = 1 << 20;
  static constexpr std::size_t kMostBuffers = 128;

  struct Buffer {
    std::unique_ptr<std::uint64_t[]> words;
    std::optional<std::int64_t> lent_at;

    std::uint8_t* data() const { return reinterpret_cast<std::uint8_t*>(words.get()); }
  };

  mutable std::mutex mutex_;
  std::vector<Buffer> buffers_;
};

}  // namespace ampscope::capture
