#include "analyzers/run.hpp"

#include <algorithm>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

std::optional<std::string> first_value(const std::vector<Rank>& ranks,
                                       std::map<std::string, std::string> Rank::* settings,
                                       const std::string& key) {
  for (const Rank& rank : ranks) {
    if (const auto found = (rank.*settings).find(key); found != (rank.*settings).end()) return found->second;
  }
  return std::nullopt;
}

}  // namespace

void QualityNotes::add(const QualityNote& note) {
  const auto [kept, is_new] = notes_.try_emplace(note.id, note);
  if (!is_new) kept->second.count = saturating_add(kept->second.count, note.count);
}

const Lane* Rank::main_lane() const {
  if (lanes.empty()) return nullptr;
  return &*std::ranges::max_element(lanes, {}, [](const Lane& lane) { return lane.total.compute; });
}

std::optional<Split> Rank::split_of(std::size_t step) const {
  const Lane* lane = main_lane();
  return lane != nullptr ? lane->steps[step] : std::nullopt;
}

const Step* Rank::find_step(std::int64_t number) const {
  const auto found = std::ranges::lower_bound(steps, number, {}, &Step::number);
  return found != steps.end() && found->number == number ? &*found : nullptr;
}

std::optional<std::string> Run::config(const std::string& key) const {
  return first_value(ranks, &Rank::config, key);
}

std::optional<std::string> Run::variable(const std::string& name) const {
  return first_value(ranks, &Rank::environment, name);
}

std::optional<Nanoseconds> Run::wait_in(const Collective& collective) const {
  const Match* match = match_of(collective);
  if (match == nullptr || match->members.size() < 2 || !match->transfer) return std::nullopt;
  return std::max<Nanoseconds>(0, collective.time.length() - *match->transfer);
}

}  // namespace ampscope
