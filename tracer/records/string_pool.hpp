#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>

namespace ampscope {

using StringId = std::uint32_t;
/// The empty string, which also means "unknown".
inline constexpr StringId kNoString = 0;

/// Holds each distinct name once. Ids count up from 0, and views stay valid while the pool lives.
class StringPool {
 public:
  StringPool() { intern({}); }
  StringPool(const StringPool&) = delete;
  StringPool& operator=(const StringPool&) = delete;
  ~StringPool() = default;

  StringId intern(std::string_view text) {
    if (const auto found = ids_.find(text); found != ids_.end()) return found->second;
    const auto id = static_cast<StringId>(texts_.size());
    ids_.emplace(texts_.emplace_back(text), id);
    return id;
  }

  /// kNoString for a text that the pool lacks.
  StringId find(std::string_view text) const {
    const auto found = ids_.find(text);
    return found != ids_.end() ? found->second : kNoString;
  }

  std::string_view operator[](StringId id) const { return texts_[id]; }
  std::size_t size() const { return texts_.size(); }

 private:
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, StringId> ids_;
};

}  // namespace ampscope
