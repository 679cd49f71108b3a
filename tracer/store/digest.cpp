#include "tracer/store/digest.hpp"

#include <isa-l/crc64.h>

#include <bit>
#include <cstring>

namespace ampscope::store {
namespace {

static_assert(std::endian::native == std::endian::little);

std::uint64_t crc_of(std::uint64_t before, std::string_view bytes) {
  return crc64_ecma_refl(before, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

}  // namespace

std::int64_t Digest::of_text(std::string_view text) { return static_cast<std::int64_t>(crc_of(0, text)); }

void Digest::add(int column, std::int64_t value) {
  char bytes[1 + sizeof value] = {static_cast<char>(column)};
  std::memcpy(&bytes[1], &value, sizeof value);
  waiting_.append(bytes, sizeof bytes);
}

void Digest::add(int column, double value) {
  // SQLite drops the sign of a zero.
  add(column, value == 0 ? 0 : std::bit_cast<std::int64_t>(value));
}

void Digest::end_row() {
  constexpr std::size_t kBatchBytes = 4096;
  ++rows_;
  waiting_ += '\xff';
  if (waiting_.size() < kBatchBytes) return;
  crc_ = crc_of(crc_, waiting_);
  waiting_.clear();
}

std::int64_t Digest::value() const { return static_cast<std::int64_t>(crc_of(crc_, waiting_)); }

}  // namespace ampscope::store
