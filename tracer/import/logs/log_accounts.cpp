#include "tracer/import/logs/log_accounts.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

namespace ampscope::import {
namespace {

using Rows = std::vector<Progress>;

std::optional<double> median_of(std::vector<double> values) {
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty()) return std::nullopt;
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

/// A restart, and the step at which values go bad, keep their own rows.
bool can_merge(const Progress& earlier, const Progress& later) {
  return earlier.step <= later.step && is_bad(earlier.loss) == is_bad(later.loss) &&
         is_bad(earlier.gradient_norm) == is_bad(later.gradient_norm);
}

Progress merged(const Progress& earlier, std::int64_t its_lines, Progress later, Skips skips) {
  if (earlier.step_seconds && later.step_seconds)
    later.step_seconds =
        std::lerp(*earlier.step_seconds, *later.step_seconds, 1 / static_cast<double>(its_lines + 1));
  later.loss = std::max(later.loss, earlier.loss);
  if (skips == Skips::since_last && earlier.skipped)
    later.skipped = *earlier.skipped + later.skipped.value_or(0);
  return later;
}

/// Of rows that have no step yet: ranks without a prefix print each several times.
void remove_unnumbered_copies(std::vector<Progress>& rows) {
  const auto differs = [&rows](const Progress& row) {
    return row.step || row.loss != rows.front().loss || row.epoch != rows.front().epoch ||
           (row.gradient_norm != rows.front().gradient_norm && !is_bad(row.gradient_norm));
  };
  const std::ptrdiff_t copies = std::ranges::find_if(rows, differs) - rows.begin();
  if (copies < 2 || !has_sound_loss(rows.front())) return;
  std::ptrdiff_t index = 0;
  std::erase_if(rows, [&](const Progress& /*row*/) { return index++ % copies != 0; });
}

/// Whether two rows before this one agree on a step's time, and it and the next agree on quite another.
bool changes_pace_at(const Rows& rows, std::size_t index) {
  constexpr double kAlike = 1.1;
  constexpr double kUnlike = 1.5;
  const auto time_at = [&rows](std::size_t at) {
    return at < rows.size() ? rows[at].step_seconds.value_or(rows[at].plain_seconds.value_or(NAN)) : NAN;
  };
  const auto factor_after = [&](std::size_t at) {
    return std::exp(std::abs(std::log(time_at(at + 1) / time_at(at))));
  };
  return index >= 2 && factor_after(index - 2) < kAlike && factor_after(index - 1) > kUnlike &&
         factor_after(index) < kAlike;
}

/// A script that trains several models in turn counts each one's steps anew, at a pace of its own.
bool holds_several_runs(const Rows& rows) {
  for (std::size_t index = 1; index < rows.size(); ++index) {
    if (!rows[index].epoch && rows[index].step < rows[index - 1].step && changes_pace_at(rows, index))
      return true;
  }
  return false;
}

/// Whether the counter starts again for each epoch. A restart would bring back the loss too.
bool begins_an_epoch(const Progress& first, const Progress& before, const Progress& row) {
  if (row.epoch && before.epoch) return row.step < before.step && row.epoch > before.epoch;
  return row.step < before.step && row.step == first.step && row.loss && before.loss && first.loss &&
         *row.loss < std::midpoint(*first.loss, *before.loss);
}

void count_through_epochs(ProgressAccount& account) {
  Rows& rows = account.rows;
  if (holds_several_runs(rows)) return;
  std::vector<double> epochs(rows.size());
  double longest = 0;
  account.counts_epochs = rows.front().counts_in_epoch;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const bool is_new = index > 0 && begins_an_epoch(rows.front(), rows[index - 1], rows[index]);
    account.counts_epochs = account.counts_epochs || is_new;
    epochs[index] =
        std::floor(rows[index].epoch.value_or(index > 0 ? epochs[index - 1] + (is_new ? 1 : 0) : 0));
    longest = std::max(longest, static_cast<double>(*rows[index].step) + (rows.front().step == 0 ? 1 : 0));
  }
  if (!account.counts_epochs) return;
  // Lightning's bar, which says "Epoch 3:", counts from 0, and so does any program that shows an epoch 0.
  const bool is_lightnings = account.habits.last_line_stands && !rows.front().names_last_epoch;
  const double origin = is_lightnings || std::ranges::count(epochs, 0) > 0 ? 0 : 1;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const double before = (epochs[index] - origin) * rows[index].total.value_or(longest);
    if (!(before >= 0 && before < 1e15)) continue;
    *rows[index].step += std::llround(before);
    if (rows[index].total) *rows[index].total += before;
  }
}

void remove_copies(ProgressAccount& account) {
  Rows& rows = account.rows;
  std::size_t kept = 0;
  for (const Progress& row : rows) {
    if (kept > 0 && rows[kept - 1].step == row.step) {
      rows[kept - 1].fill_from(row);
    } else if (account.has_copies && kept > 1 && rows[kept - 2].step == row.step &&
               !account.habits.last_line_stands) {
      // A rank's line came late, after another's next.
      rows[kept - 2].fill_from(row);
    } else {
      rows[kept++] = row;
    }
  }
  rows.resize(kept);
}

/// Lines that ranks write into each other give numbers with digits too many or too few.
void remove_impossible_counters(ProgressAccount& account) {
  Rows& rows = account.rows;
  std::size_t kept = 0;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    Progress row = rows[index];
    const Progress* before = kept > 0 ? &rows[kept - 1] : nullptr;
    const Progress* after = index + 1 < rows.size() ? &rows[index + 1] : nullptr;
    const bool is_astray = before != nullptr && after != nullptr && before->step < after->step &&
                           (row.step < before->step || row.step > after->step);
    const bool is_past_the_end =
        before != nullptr && account.habits.has_one_counter && row.total > 0 && row.total == before->total &&
        static_cast<double>(*row.step) > 2 * *row.total && static_cast<double>(*before->step) <= *row.total;
    if (is_astray || is_past_the_end) {
      ++account.ignored_counters;
      continue;
    }
    const bool is_since_before =
        account.habits.skips == Skips::since_last && before != nullptr && before->step < row.step;
    if (row.skipped > static_cast<double>(*row.step - (is_since_before ? *before->step : -1))) {
      ++account.ignored_counters;
      row.skipped = account.habits.skips == Skips::in_total && before != nullptr ? before->skipped : 0;
    }
    rows[kept++] = row;
  }
  rows.resize(kept);
}

void remove_placeholders(ProgressAccount& account) {
  const bool has_dummy_norm =
      account.habits.has_dummy_norm && std::ranges::any_of(account.rows, has_sound_loss) &&
      std::ranges::all_of(account.rows, [](auto& row) { return row.gradient_norm.value_or(0) == 0; });
  for (Progress& row : account.rows) {
    if (has_dummy_norm) row.gradient_norm.reset();
    if (is_bad(row.scale)) row.scale.reset();
  }
}

std::optional<double> seconds_by_clock(const Progress& before, const Progress& row) {
  if (!row.clock || !before.clock || row.step <= before.step) return std::nullopt;
  return (*row.clock - *before.clock) / static_cast<double>(*row.step - *before.step);
}

/// A plain "time" may be that of the line's last step alone, as nanoGPT's and timm's are. Then what it has
/// beyond its neighbours was lost once, unless a clock shows more.
void count_excess_once(Rows& rows, std::size_t index) {
  Progress& row = rows[index];
  const Progress& before = rows[index - 1];
  const std::optional<double> beside =
      std::max(before.plain_seconds, index + 1 < rows.size() ? rows[index + 1].plain_seconds : std::nullopt);
  if (!beside || row.step_seconds != row.plain_seconds || !(row.step_seconds > 2 * *beside) ||
      row.step <= before.step)
    return;
  const double least =
      std::lerp(*beside, *row.step_seconds, 1 / static_cast<double>(*row.step - *before.step));
  row.step_seconds = std::max(least, std::min(*row.step_seconds, seconds_by_clock(before, row).value_or(0)));
}

/// A plain "time" is a clock if it only grows, and otherwise a step's, unless a logger's clock contradicts
/// that.
void settle_plain_times(Rows& rows) {
  std::size_t rises = 0;
  std::vector<double> ratios;
  for (std::size_t index = 1; index < rows.size(); ++index) {
    rises +=
        rows[index].plain_seconds > rows[index - 1].plain_seconds || rows[index].step < rows[index - 1].step
            ? 1
            : 0;
    if (const auto time = seconds_by_clock(rows[index - 1], rows[index]);
        time > 0 && rows[index].plain_seconds)
      ratios.push_back(*rows[index].plain_seconds / *time);
  }
  const bool is_clock = rows.size() > 3 && rises + 1 == rows.size();
  const bool is_too_long = median_of(std::move(ratios)) > 2;
  for (Progress& row : rows) {
    if (is_clock && !row.clock) row.clock = row.plain_seconds;
    if (!is_clock && !is_too_long && !row.step_seconds) row.step_seconds = row.plain_seconds;
  }
  for (std::size_t index = 1; index < rows.size(); ++index) count_excess_once(rows, index);
}

/// Megatron does not reset its timer after the first step, and NeMo prints the mean of its last few. Neither
/// does so in every release, so a time is taken apart only if the result is nearer to the clock or to the
/// later lines.
void undo_running_mean(std::span<Progress> start) {
  constexpr std::size_t kLongestWindow = 10;
  std::vector<double> later;
  for (const Progress& row : start.subspan(start.size() / 2)) later.push_back(row.step_seconds.value_or(NAN));
  const std::optional<double> usual = start.size() > 3 ? median_of(std::move(later)) : std::nullopt;
  double sum = start.front().step_seconds.value_or(NAN);
  for (std::size_t index = 1; index < std::min(start.size(), kLongestWindow); ++index) {
    Progress& row = start[index];
    const std::optional<double> by_clock = seconds_by_clock(start[index - 1], row);
    const std::optional<double> expected = by_clock && row.clock_tick < 1 ? by_clock
                                           : usual                        ? usual
                                                                          : by_clock;
    if (!row.step_seconds || !expected) return;
    const double whole = *row.step_seconds * static_cast<double>(*row.step - *start.front().step + 1);
    const double own =
        (whole - std::exchange(sum, whole)) / static_cast<double>(*row.step - *start[index - 1].step);
    if (!(own > 0 && 3 * std::abs(own - *expected) < *row.step_seconds - *expected)) return;
    row.step_seconds = own;
  }
}

}  // namespace

void ProgressAccount::add(const Progress& row) {
  constexpr std::size_t kMostRows = 200'000;
  has_loss = has_loss || row.loss;
  if (!rows.empty() && row.step && rows.back().step == row.step &&
      (habits.has_one_counter || rows.back().epoch == row.epoch)) {
    Progress& last = rows.back();
    has_copies = has_copies || row.line - last.line <= 2;
    // A bar is drawn once more as its process exits, which is no progress.
    const std::int64_t line = last.line;
    last.fill_from(habits.last_line_stands ? std::exchange(last, row) : row);
    last.line = line;
    return;
  }
  if (!rows.empty() && lines_in_last < stride && can_merge(rows.back(), row)) {
    rows.back() = merged(rows.back(), lines_in_last++, row, habits.skips);
    ++merged_lines;
    return;
  }
  if (rows.size() >= kMostRows) {
    // The first two tell the warm-up and the interval.
    std::size_t kept = 2;
    for (std::size_t index = kept; index < rows.size(); ++index, ++kept) {
      const bool merges =
          index + 1 < rows.size() && (can_merge(rows[index], rows[index + 1]) || stride > 1024);
      rows[kept] = merges ? merged(rows[index], 1, rows[index + 1], habits.skips) : rows[index];
      index += merges ? 1 : 0;
      merged_lines += merges ? 1 : 0;
    }
    rows.resize(kept);
    stride *= 2;
  }
  rows.push_back(row);
  lines_in_last = 1;
}

void settle_rows(ProgressAccount& account, const std::vector<Bar>& bars, const JobFacts& facts) {
  Rows& rows = account.rows;
  remove_unnumbered_copies(rows);
  account.has_true_steps = number_rows(rows, bars, facts) && !account.habits.has_only_epochs;
  if (!account.habits.has_one_counter) count_through_epochs(account);
  remove_copies(account);
  remove_impossible_counters(account);
  remove_placeholders(account);
  settle_plain_times(rows);
  for (std::size_t begin = 0, end = 1; account.habits.has_running_mean && begin < rows.size();
       begin = end++) {
    while (end < rows.size() && rows[end].step > rows[end - 1].step) ++end;
    undo_running_mean(std::span(rows).subspan(begin, end - begin));
  }
}

bool Accounts::repeats_another(const Key& key, const ProgressAccount& account) const {
  return std::ranges::any_of(accounts_, [&](const auto& each) {
    const ProgressAccount& other = each.second;
    return each.first.second == key.second && &other != &account &&
           other.rows.size() >= account.rows.size() && other.rows.front().step == account.rows.front().step &&
           (other.has_loss || !account.has_loss);
  });
}

bool Accounts::add(const ProgressLine& line) {
  // With so many lines it is clear which ranks print the same steps, and keeping one of them bounds memory.
  constexpr std::size_t kLinesToCompare = 256;
  constexpr std::size_t kMostAccounts = 1 << 14;
  const Key key{voice_of(line.dialect->printer, line.speaker, line.progress.rank), line.format};
  if (copies_.contains(key) || (accounts_.size() >= kMostAccounts && !accounts_.contains(key))) return false;
  ProgressAccount& account = accounts_[key];
  account.habits = line.dialect->habits;
  const bool is_new =
      account.rows.empty() || !line.progress.step || account.rows.back().step != line.progress.step;
  account.add(line.progress);
  const std::size_t enough =
      std::max<std::size_t>(4, std::min(kLinesToCompare, kMostAccounts / accounts_.size()));
  if (is_new && account.rows.size() % enough == 0 && repeats_another(key, account)) {
    accounts_.erase(key);
    copies_.insert(key);
  }
  return is_new;
}

std::map<Accounts::Key, ProgressAccount> Accounts::take() && {
  const auto has_only_epochs = [](const auto& each) { return each.second.habits.has_only_epochs; };
  if (!std::ranges::all_of(accounts_, has_only_epochs)) std::erase_if(accounts_, has_only_epochs);
  std::vector<std::pair<std::int64_t, Key>> by_start;
  by_start.reserve(accounts_.size());
  for (const auto& [key, account] : accounts_) by_start.emplace_back(account.rows.front().line, key);
  std::ranges::sort(by_start);
  std::map<std::tuple<int, std::optional<int>, bool>, Rows*> earliest;
  for (const auto& [line, key] : by_start) {
    ProgressAccount& account = accounts_[key];
    const auto [earlier, is_first] =
        earliest.try_emplace({key.second, key.first.speaker.rank, account.has_loss}, &account.rows);
    Rows& rows = *earlier->second;
    if (is_first || rows.back().line > line || !(rows.front().step < account.rows.front().step)) continue;
    rows.insert(rows.end(), account.rows.begin(), account.rows.end());
    accounts_.erase(key);
  }
  return std::move(accounts_);
}

}  // namespace ampscope::import
