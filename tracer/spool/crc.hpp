// CRC-32C for the capture library, which may link nothing. The reader checks chunks with ISA-L's.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tracer/spool/format.hpp"

namespace ampscope::spool {

/// The register is neither inverted before nor after.
inline constexpr std::uint32_t kCrcStart = 0xffffffff;

inline std::uint32_t crc_by_table(std::uint32_t crc, std::uint64_t word) {
  static constexpr auto kTable = [] {
    constexpr std::uint32_t kCastagnoli = 0x82f63b78;
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * kCastagnoli;
    }
    return table;
  }();
  for (int byte = 0; byte < 8; ++byte, word >>= 8) crc = crc >> 8 ^ kTable[(crc ^ word) & 0xff];
  return crc;
}

inline std::uint32_t crc_of_word(std::uint32_t crc, std::uint64_t word) {
#ifdef __x86_64__
  // SSE 4.2, of 2008. Written so, it is inlined with no compiler flag.
  std::uint64_t wide = crc;
  asm("crc32q %1, %0" : "+r"(wide) : "r"(word));
  return static_cast<std::uint32_t>(wide);
#else
  return crc_by_table(crc, word);
#endif
}

/// `bytes` is a multiple of 8.
inline std::uint32_t crc_of_words(std::uint32_t crc, const void* data, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, static_cast<const char*>(data) + at, sizeof word);
    crc = crc_of_word(crc, word);
  }
  return crc;
}

/// The CRC of a chunk with no record yet. It covers the offset, so that a page in the wrong place fails.
inline std::uint32_t crc_of_empty_chunk(const CheckedChunkHeader& header, std::uint64_t offset) {
  return crc_of_words(crc_of_word(kCrcStart, offset), &header, offsetof(CheckedChunkHeader, fill));
}

/// Of the fields that never change.
inline std::uint32_t identity_crc(const ProcessHeader& header) {
  std::uint32_t crc = crc_of_words(kCrcStart, header.host, sizeof header.host);
  for (const std::int64_t field : {std::int64_t{header.version}, header.pid, header.unix_offset})
    crc = crc_of_word(crc, static_cast<std::uint64_t>(field));
  return crc;
}

inline std::uint32_t crc_of(const LastCollective& slot) {
  return crc_of_words(kCrcStart, &slot.start, sizeof slot - offsetof(LastCollective, start));
}

/// A heartbeat changes in one store, so its lowest bits, worth 66 microseconds, check the others.
inline constexpr std::int64_t kHeartbeatCheckBits = 0xffff;

inline std::int64_t checked_heartbeat(std::int64_t time) {
  const std::int64_t kept = time & ~kHeartbeatCheckBits;
  return kept | (crc_of_word(0, static_cast<std::uint64_t>(kept)) & kHeartbeatCheckBits);
}

}  // namespace ampscope::spool
