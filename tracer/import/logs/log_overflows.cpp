#include "tracer/import/logs/log_overflows.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

const std::string kScale = R"((-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?))";

auto key_of(const Update& each) { return std::tuple(each.scaler, each.scale, each.next_scale); }
using Key = decltype(key_of(Update{}));

/// How often the first overflow is printed at once, in runs that other lines part. A scale also comes back by
/// growing, or when the job restarts, but that is mostly many lines or several other scales later.
std::vector<std::int64_t> runs_of_the_first(const std::vector<Update>& overflows,
                                            const std::vector<std::int64_t>& lines) {
  constexpr std::int64_t kLongestGap = 8;
  const Update& first = overflows.front();
  std::set<Key> others;
  std::vector<std::int64_t> runs{0};
  std::int64_t last_line = lines.front();
  bool parted = false;
  for (std::size_t index = 0; index < overflows.size(); ++index) {
    if (lines[index] - last_line > kLongestGap || others.size() > 1) break;
    parted = parted || (index > 0 && lines[index] - lines[index - 1] > 1);
    if (key_of(overflows[index]) == key_of(first)) {
      if (std::exchange(parted, false)) runs.push_back(0);
      ++runs.back();
      last_line = lines[index];
    } else if (overflows[index].scaler == first.scaler) {
      others.insert(key_of(overflows[index]));
    }
  }
  return runs;
}

/// Without a prefix, N ranks print each overflow N times.
std::vector<Update> without_copies(std::vector<Update> overflows, const std::vector<std::int64_t>& lines) {
  if (overflows.empty() || (!overflows.front().scale && !overflows.front().next_scale)) return overflows;
  std::map<Key, std::int64_t> counts;
  for (const Update& update : overflows) ++counts[key_of(update)];
  const auto multiples_of = [&counts](std::int64_t copies) {
    return std::ranges::count_if(counts, [copies](const auto& each) { return each.second % copies == 0; });
  };
  const std::vector<std::int64_t> runs = runs_of_the_first(overflows, lines);
  std::int64_t copies = 0;
  for (const std::int64_t run : runs) copies += run;
  // Equal runs are overflows of their own that land on one scale, unless other scales come as often.
  if (std::ranges::count(runs, runs.front()) == std::ssize(runs) && multiples_of(copies) < 2)
    copies = runs.front();
  // A few copies may be garbled, or lost when the job was killed.
  if (copies < 2 || 5 * (multiples_of(copies) + 1) < 4 * std::ssize(counts)) return overflows;

  counts.clear();
  std::erase_if(overflows, [&](const Update& each) { return counts[key_of(each)]++ % copies != 0; });
  return overflows;
}

}  // namespace

Voice voice_of(Printer printer, const Speaker& speaker, std::optional<int> named_rank) {
  if (printer != Printer::deepspeed) return {printer, speaker};
  return {printer, {speaker.place, named_rank.value_or(speaker.rank.value_or(0))}};
}

Update& OverflowReader::Account::add(const LogLine& line, std::optional<double> next_scale) {
  own_lines.push_back(line.own_number);
  return overflows.emplace_back(
      Update{.order = line.number, .outcome = Outcome::skipped, .next_scale = next_scale});
}

bool OverflowReader::take(const LogLine& line) {
  static const RE2 kRemains(
      R"(Gradient overflow\.\s+Skipping|overflow detected, ignoring|number of skipp\w*( \w*:? *)?$)");
  if (take_apex(line) || take_deepspeed(line) || take_fairseq(line)) return true;
  damaged_ += find(line.text, kRemains) ? 1 : 0;
  return false;
}

bool OverflowReader::take_apex(const LogLine& line) {
  static const RE2 kOverflow(
      R"(Gradient overflow\.\s+Skipping step,\s+(?:loss scaler (\d{1,6})\s+)?reducing loss scale to\s+)" +
      kScale);
  static const RE2 kSetting(R"(loss_scale\s+: dynamic)");
  bool found = find(line.text, kSetting);
  // Ranks that share an output run their lines together.
  re2::StringPiece rest(line.text.data(), line.text.size());
  for (std::string scaler, scale; RE2::FindAndConsume(&rest, kOverflow, &scaler, &scale); found = true) {
    accounts_[voice_of(Printer::apex, line.speaker)].add(line, number_in(scale)).scaler =
        parse_number<int>(scaler).value_or(0);
  }
  return found;
}

/// DeepSpeed's optimizers began as copies of Apex's first FP16_Optimizer, whose line is among these.
bool OverflowReader::take_deepspeed(const LogLine& line) {
  static const RE2 kSkip(R"((?:\[Rank (\d{1,6})\] )?(?:OVERFLOW!|overflow!|Overflow detected\.) )"
                         R"((?:Rank (\d{1,6}) )?Skipping step)");
  static const RE2 kScales("Attempted loss scale: " + kScale + "(?:, reducing to " + kScale +
                           "|(, but hysteresis))?");
  static const RE2 kAnnounced(R"(Grad overflow on iteration:? (\d{1,15}))");
  static const RE2 kReduced("Reducing dynamic loss scale from " + kScale + " to " + kScale);
  std::string first;
  std::string second;
  std::int64_t step = 0;
  const auto account = [&](const std::string& rank) -> Account& {
    return accounts_[voice_of(Printer::deepspeed, line.speaker, parse_number<int>(rank))];
  };
  if (find(line.text, kSkip, &first, &second)) {
    Account& own = account(first + second);
    own.from_one_rank = !first.empty() || !second.empty();
    Update& update = own.add(line, std::nullopt);
    if (std::string held; find(line.text, kScales, &first, &second, &held)) {
      update.scale = number_in(first);
      update.next_scale = held.empty() ? number_in(second) : update.scale;
    }
    if (!own.announced.empty()) update.step = own.announced.back().step;
  } else if (find(line.text, kAnnounced, &step)) {
    std::vector<Update>& announced = account({}).announced;
    if (announced.empty() || announced.back().step != step)
      announced.push_back({.order = line.number, .step = step, .outcome = Outcome::skipped});
  } else if (find(line.text, kReduced, &first, &second)) {
    if (std::vector<Update>& announced = account({}).announced; !announced.empty()) {
      announced.back().scale = number_in(first);
      announced.back().next_scale = number_in(second);
    }
  } else {
    return false;
  }
  return true;
}

bool OverflowReader::take_fairseq(const LogLine& line) {
  static const RE2 kSkip(R"(overflow detected,(?: ignoring gradient,)? setting loss scale to:\s*)" + kScale);
  static const RE2 kRetry(R"(AMP: overflow detected, setting scale to (?:to )?)" + kScale);
  const auto account = [&]() -> Account& { return accounts_[voice_of(Printer::fairseq, line.speaker)]; };
  if (std::string scale; find(line.text, kSkip, &scale)) {
    account().add(line, number_in(scale));
  } else if (find(line.text, kRetry, &scale)) {
    account().add(line, number_in(scale)).outcome = Outcome::replayed;
  } else if (contains(line.text, "AMP: skipping this batch")) {
    // The retries have run out, so the overflow before this line was not replayed.
    if (account().overflows.empty()) account().add(line, std::nullopt);
    account().overflows.back().outcome = Outcome::skipped;
  } else {
    return false;
  }
  return true;
}

void OverflowReader::distrust(std::int64_t last_line) {
  for (auto& [voice, each] : accounts_) {
    for (std::vector<Update>* updates : {&each.overflows, &each.announced}) {
      if (updates->empty() || updates->back().order != last_line) continue;
      Update& last = updates->back();
      const auto earlier = std::find_if(std::next(updates->rbegin()), updates->rend(),
                                        [&last](const Update& other) { return other.scaler == last.scaler; });
      const auto before = last.scale || earlier == updates->rend() ? last.scale : earlier->next_scale;
      if (!before || !last.next_scale || *last.next_scale > *before / 10) continue;
      last.next_scale.reset();
      ++damaged_;
    }
  }
}

std::map<Voice, std::vector<Update>> OverflowReader::overflows() const {
  std::map<Voice, std::vector<Update>> result;
  for (const auto& [voice, account] : accounts_) {
    result[voice] = account.from_one_rank        ? account.overflows
                    : !account.announced.empty() ? account.announced
                                                 : without_copies(account.overflows, account.own_lines);
  }
  return result;
}

std::int64_t OverflowReader::lines() const {
  std::int64_t count = 0;
  for (const auto& [voice, account] : accounts_) count += std::ssize(account.overflows);
  return count;
}

}  // namespace ampscope::import
