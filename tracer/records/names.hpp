// Enumerators to and from their public spellings, which appear in the database and in JSON.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

namespace ampscope {

/// Specialise with names(...), in the order of the enumerators.
template <typename Enum>
inline constexpr auto kNames = std::array<std::string_view, 0>{};

template <typename... Text>
constexpr std::array<std::string_view, sizeof...(Text)> names(Text... text) {
  return {text...};
}

template <typename Enum>
constexpr std::string_view name_of(Enum value) {
  static_assert(!kNames<Enum>.empty(), "specialise kNames for this enumeration");
  return kNames<Enum>[static_cast<std::size_t>(value)];
}

template <typename Enum>
constexpr std::optional<Enum> from_name(std::string_view name) {
  for (std::size_t index = 0; index < kNames<Enum>.size(); ++index) {
    if (kNames<Enum>[index] == name) return static_cast<Enum>(index);
  }
  return std::nullopt;
}

}  // namespace ampscope
