#include "tracer/records/rank_list.hpp"

#include <algorithm>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// Cuts what follows the separator off `text`, and returns it.
std::optional<std::string_view> take_after(std::string_view& text, char separator) {
  const std::size_t at = text.find(separator);
  if (at == std::string_view::npos) return std::nullopt;
  const std::string_view rest = text.substr(at + 1);
  text = text.substr(0, at);
  return rest;
}

}  // namespace

std::optional<RankList> RankList::parse(std::string_view text) {
  RankList list;
  while (!text.empty()) {
    std::string_view word = text;
    text = take_after(word, ',').value_or("");
    const auto step = parse_number<int>(take_after(word, '/').value_or("1"));
    const auto last_word = take_after(word, '-');
    const auto first = parse_number<int>(word);
    const auto last = last_word ? parse_number<int>(*last_word) : first;
    if (!(first >= 0 && last >= first && last < kMostRanks && step > 0)) return std::nullopt;
    const int count = (*last - *first) / *step + 1;
    if (count > kMostRanks - list.size_) return std::nullopt;
    // One by one until a run has the step, so that equal lists have equal runs however they were written.
    int appended = 0;
    for (; appended < std::min(count, 3); ++appended) list.append(*first + appended * *step);
    list.runs_.back().count += count - appended;
    list.size_ += count - appended;
  }
  return list;
}

void RankList::append(int rank) {
  ++size_;
  if (!runs_.empty()) {
    Run& run = runs_.back();
    if (run.count == 1 && rank > run.first) run.step = rank - run.first;
    if (rank == run.last() + run.step) {
      ++run.count;
      return;
    }
  }
  runs_.push_back({rank});
}

std::optional<int> RankList::member(int position) const {
  if (position < 0) return std::nullopt;
  for (const Run& run : runs_) {
    if (position < run.count) return run.first + position * run.step;
    position -= run.count;
  }
  return std::nullopt;
}

std::optional<int> RankList::position_of(int rank) const {
  int before = 0;
  for (const Run& run : runs_) {
    if (run.first <= rank && rank <= run.last() && (rank - run.first) % run.step == 0)
      return before + (rank - run.first) / run.step;
    before += run.count;
  }
  return std::nullopt;
}

std::vector<int> RankList::all() const {
  std::vector<int> ranks;
  ranks.reserve(static_cast<std::size_t>(size_));
  for (const Run& run : runs_) {
    for (int index = 0; index < run.count; ++index) ranks.push_back(run.first + index * run.step);
  }
  return ranks;
}

std::string RankList::text() const {
  std::string text;
  for (const Run& run : runs_) {
    text += (text.empty() ? "" : ",") + std::to_string(run.first);
    if (run.count > 1) text += '-' + std::to_string(run.last());
    if (run.count > 1 && run.step > 1) text += '/' + std::to_string(run.step);
  }
  return text;
}

}  // namespace ampscope
