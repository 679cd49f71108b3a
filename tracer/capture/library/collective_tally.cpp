#include "tracer/capture/library/collective_tally.hpp"

#include <algorithm>

#include "tracer/capture/library/guest.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::capture {
namespace {

using spool::kLastCollectives;
using spool::LastCollective;

constexpr std::string_view kKind = "collective ";

struct Facts {
  std::string_view purpose;
  std::optional<std::int64_t> bytes;
  std::size_t series = 0;
};

Facts facts_in(std::string_view fields) {
  Facts facts;
  while (!fields.empty()) {
    std::string_view value = take_until(fields, ' ');
    const std::string_view key = take_until(value, '=');
    if (key == "purpose") facts.purpose = value;
    if (key == "bucket" && facts.purpose.empty()) facts.purpose = "gradients";
    if (key == "bytes") facts.bytes = parse_number<std::int64_t>(value);
    if (key == "op" && value == "barrier") facts.bytes = facts.bytes.value_or(0);
    if (key == "op" || key == "group") facts.series += std::hash<std::string_view>()(value);
  }
  return facts;
}

}  // namespace

std::optional<std::uint16_t> CollectiveTally::add(std::string_view fields, std::int64_t thread,
                                                  std::int64_t now, bool is_recorded) {
  is_annotated_.store(true, std::memory_order_relaxed);
  return count(fields, thread, now, is_recorded);
}

void CollectiveTally::add_unannotated(std::string_view function, const spool::NcclCall& call,
                                      std::int64_t thread, std::int64_t now, bool is_recorded) {
  if (is_annotated_.load(std::memory_order_relaxed)) return;
  char group[16];
  std::string fields = "timing=kernel op=" + std::string(function) + " ranks=" + std::to_string(call.ranks) +
                       " group=0x" +
                       std::string(group, std::to_chars(group, std::end(group), call.communicator, 16).ptr);
  if (call.sequence >= 0) fields += " seq=" + std::to_string(call.sequence);
  if (const auto slot = count(fields, thread, now, is_recorded)) end(*slot, now);
}

std::optional<std::uint16_t> CollectiveTally::count(std::string_view fields, std::int64_t thread,
                                                    std::int64_t now, bool is_recorded) {
  constexpr std::size_t kMostPurposes = 16;
  const Facts facts = facts_in(fields);
  const std::scoped_lock lock(mutex_);
  auto total = std::ranges::find(totals_, facts.purpose, &Total::purpose);
  if (total == totals_.end())
    total = totals_.size() < kMostPurposes ? totals_.insert(total, {std::string(facts.purpose)})
                                           : std::prev(total);
  ++total->count;
  total->bytes =
      total->bytes && facts.bytes ? std::optional(saturating_add(*total->bytes, *facts.bytes)) : std::nullopt;
  if (is_recorded) return std::nullopt;

  LastCollective filled{.start = now, .thread = thread};
  const std::size_t room = sizeof filled.text - kKind.size();
  // Half a field could be taken for another value.
  if (fields.size() > room) fields = fields.substr(0, std::min(room, fields.rfind(' ', room)));
  fields.copy(filled.text + kKind.copy(filled.text, kKind.size()), room);
  filled.crc = spool::crc_of(filled);
  const std::uint16_t slot = take_slot(facts.series);
  slots_[slot] = filled;
  return slot;
}

std::uint16_t CollectiveTally::take_slot(std::size_t series) {
  if (slots_ == nullptr) {
    const SystemCalls unnoticed;
    extent_ = file_.take_extent(kLastCollectives * sizeof(LastCollective));
    slots_ = reinterpret_cast<LastCollective*>(extent_.data);
    file_.header(&spool::ProcessHeader::last_collectives_block) =
        static_cast<std::uint32_t>(extent_.offset / spool::kBlockBytes);
  }
  const auto is_needed = [this](std::uint16_t slot) {
    return is_last_of_series_[slot] || (slots_[slot].start != 0 && slots_[slot].end == 0);
  };
  std::uint16_t slot = 0;
  for (std::size_t tries = 0; tries == 0 || (tries < kLastCollectives && is_needed(slot)); ++tries)
    slot = std::exchange(next_slot_, (next_slot_ + 1) % kLastCollectives);
  if (last_of_series_.size() >= kLastCollectives / 2) {
    // A job that keeps making groups must leave room for the recent ones.
    last_of_series_.clear();
    is_last_of_series_ = {};
  }
  const auto entry = last_of_series_.try_emplace(series, slot).first;
  is_last_of_series_[std::exchange(entry->second, slot)] = false;
  is_last_of_series_[slot] = true;
  return slot;
}

void CollectiveTally::end(std::uint16_t slot, std::int64_t now) {
  const std::scoped_lock lock(mutex_);
  if (slots_ != nullptr && slot < kLastCollectives) slots_[slot].end = now;
}

std::vector<std::string> CollectiveTally::take_totals(std::int64_t step) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> marks;
  for (Total& total : totals_) {
    if (total.count == 0) continue;
    std::string& text = marks.emplace_back("collectives step=" + std::to_string(step) +
                                           " count=" + std::to_string(total.count));
    if (!total.purpose.empty()) text += " purpose=" + total.purpose;
    if (total.bytes) text += " bytes=" + std::to_string(*total.bytes);
    total.count = 0;
    total.bytes = 0;
  }
  return marks;
}

}  // namespace ampscope::capture
