// A log may hold the lines of several frameworks and of several ranks, all about the same steps. Each
// framework on each rank gets its own account, and the fullest one is used.
#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tracer/import/readers.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

#define NUMBER R"((-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?))"

enum class Framework { apex, deepspeed, megatron, fairseq };

/// A line that says how far training has come.
struct Progress {
  std::int64_t line = 0;
  std::int64_t step = 0;
  std::optional<std::int64_t> skipped;  ///< DeepSpeed's total, or Megatron's count since the last such line.
  std::optional<double> scale;
  bool loss_was_nan = false;
};

struct Account {
  std::vector<Update> overflows;
  std::vector<Progress> progress;
  std::vector<Update> announced;  ///< DeepSpeed's "Grad overflow on iteration N", once for each N.
  bool from_one_rank = false;     ///< The overflow lines name their rank, so none is another rank's copy.
};

template <typename... Groups>
bool find(std::string_view line, const RE2& pattern, Groups*... groups) {
  return RE2::PartialMatch({line.data(), line.size()}, pattern, groups...);
}

/// Unlike RE2's own conversion, this takes denormal numbers.
std::optional<double> number(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(std::strtod(text.c_str(), nullptr));
}

bool may_matter(std::string_view line) {
  static const RE2 kWords("verflow|OVERFLOW|skipp|loss_scale|Reducing dynamic");
  return find(line, kWords);
}

/// The rank in a prefix of torchrun, srun --label, mpirun --tag-output or the like, or -1.
int prefixed_rank(std::string_view line) {
  static const RE2 kPrefix(R"(^\s*(?:\[(?:rank|default|\d+,)? ?(\d{1,6})\]|(\d{1,6}): ))");
  std::string bracketed;
  std::string labelled;
  return find(line, kPrefix, &bracketed, &labelled) ? parse_number<int>(bracketed + labelled).value_or(-1)
                                                    : -1;
}

class LineReader {
 public:
  /// False if no framework writes such a line.
  bool take(std::string_view line) {
    ++line_number_;
    if (!may_matter(line)) return false;
    rank_ = prefixed_rank(line);
    if (take_apex(line) || take_deepspeed(line) || take_megatron(line) || take_fairseq(line)) return true;
    static const RE2 kRemains(
        R"(Gradient overflow\.\s+Skipping|overflow detected, ignoring|number of skipp)");
    damaged += find(line, kRemains) ? 1 : 0;
    return false;
  }

  /// For a log that stops inside its last line. A scale that lost digits there would look like a collapse.
  void distrust_the_last_line() {
    for (auto& [owner, each] : accounts) {
      for (std::vector<Update>* updates : {&each.overflows, &each.announced}) {
        if (updates->empty() || updates->back().order != line_number_) continue;
        Update& last = updates->back();
        const auto earlier =
            std::find_if(std::next(updates->rbegin()), updates->rend(),
                         [&last](const Update& other) { return other.scaler == last.scaler; });
        const auto before = last.scale || earlier == updates->rend() ? last.scale : earlier->next_scale;
        if (!before || !last.next_scale || *last.next_scale > *before / 10) continue;
        last.next_scale.reset();
        ++damaged;
      }
    }
  }

  std::int64_t damaged = 0;
  std::map<std::pair<Framework, int>, Account> accounts;

 private:
  Account& account(Framework framework) { return accounts[{framework, rank_}]; }
  Update overflow(std::optional<double> next_scale) const {
    return {.order = line_number_, .outcome = Outcome::skipped, .next_scale = next_scale};
  }

  bool take_apex(std::string_view line) {
    static const RE2 kOverflow(
        R"(Gradient overflow\.\s+Skipping step,\s+(?:loss scaler (\d{1,6})\s+)?reducing loss scale to\s+)" NUMBER);
    static const RE2 kSetting(R"(loss_scale\s+: dynamic)");
    bool found = find(line, kSetting);
    // Ranks that share an output run their lines together.
    re2::StringPiece rest(line.data(), line.size());
    for (std::string scaler, scale; RE2::FindAndConsume(&rest, kOverflow, &scaler, &scale); found = true) {
      account(Framework::apex).overflows.emplace_back(overflow(number(scale))).scaler =
          parse_number<int>(scaler).value_or(0);
    }
    return found;
  }

  /// DeepSpeed's optimizers began as copies of Apex's first FP16_Optimizer, whose line is among these.
  bool take_deepspeed(std::string_view line) {
    static const RE2 kSkip(R"((?:\[Rank (\d{1,6})\] )?(?:OVERFLOW!|overflow!|Overflow detected\.) )"
                           R"((?:Rank (\d{1,6}) )?Skipping step)");
    static const RE2 kScales(R"(Attempted loss scale: )" NUMBER R"((?:, reducing to )" NUMBER
                             R"(|(, but hysteresis))?)");
    static const RE2 kAnnounced(R"(Grad overflow on iteration:? (\d{1,15}))");
    static const RE2 kReduced("Reducing dynamic loss scale from " NUMBER " to " NUMBER);
    static const RE2 kProgress(
        R"((?:\[Rank (\d{1,6})\] |rank:(\d{1,6}) )?step=(\d{1,15}), skipped=(\d{1,15}),)");
    std::string first;
    std::string second;
    std::int64_t step = 0;
    std::int64_t skipped = 0;
    const auto account_of = [this](const std::string& rank) -> Account& {
      rank_ = parse_number<int>(rank).value_or(std::max(rank_, 0));
      return account(Framework::deepspeed);
    };
    if (find(line, kSkip, &first, &second)) {
      Account& own = account_of(first + second);
      own.from_one_rank = !first.empty() || !second.empty();
      Update update = overflow(std::nullopt);
      if (std::string held; find(line, kScales, &first, &second, &held)) {
        update.scale = number(first);
        update.next_scale = held.empty() ? number(second) : update.scale;
      }
      if (!own.announced.empty()) update.step = own.announced.back().step;
      own.overflows.push_back(update);
    } else if (find(line, kAnnounced, &step)) {
      std::vector<Update>& announced = account_of({}).announced;
      if (announced.empty() || announced.back().step != step)
        announced.emplace_back(overflow(std::nullopt)).step = step;
    } else if (find(line, kReduced, &first, &second)) {
      if (std::vector<Update>& announced = account_of({}).announced; !announced.empty()) {
        announced.back().scale = number(first);
        announced.back().next_scale = number(second);
      }
    } else if (find(line, kProgress, &first, &second, &step, &skipped)) {
      account_of(first + second).progress.push_back({line_number_, step, skipped});
    } else {
      return false;
    }
    return true;
  }

  bool take_megatron(std::string_view line) {
    static const RE2 kRow(
        R"(iteration\s+(\d{1,15})\s*/\s*\d+\s*\|.*number of skipped iterations:\s*(\d{1,15}))");
    static const RE2 kScale(R"(loss scale:\s*)" NUMBER);
    static const RE2 kNan(R"(number of nan iterations:\s*0*[1-9])");
    std::int64_t step = 0;
    std::int64_t skipped = 0;
    if (!find(line, kRow, &step, &skipped)) return false;
    std::string scale;
    find(line, kScale, &scale);
    account(Framework::megatron)
        .progress.push_back({line_number_, step, skipped, number(scale), find(line, kNan)});
    return true;
  }

  bool take_fairseq(std::string_view line) {
    static const RE2 kSkip(R"(overflow detected,(?: ignoring gradient,)? setting loss scale to:\s*)" NUMBER);
    static const RE2 kRetry(R"(AMP: overflow detected, setting scale to (?:to )?)" NUMBER);
    static const RE2 kUpdates(R"re(\bnum_updates"?(?:=|: "?| )(\d{1,9}(?:(?:\.\d+)?e\+0\d)?))re");
    static const RE2 kScale(R"re(\bloss_scale"?(?:=|: "?| ))re" NUMBER);
    std::string scale;
    double step = 0;  // From a million on, it is printed as 1e+06.
    if (find(line, kSkip, &scale)) {
      account(Framework::fairseq).overflows.push_back(overflow(number(scale)));
    } else if (find(line, kRetry, &scale)) {
      account(Framework::fairseq).overflows.emplace_back(overflow(number(scale))).outcome = Outcome::replayed;
    } else if (contains(line, "AMP: skipping this batch")) {
      // The retries have run out, so the overflow before this line was not replayed.
      auto& overflows = account(Framework::fairseq).overflows;
      if (overflows.empty()) overflows.push_back(overflow(std::nullopt));
      overflows.back().outcome = Outcome::skipped;
    } else if (find(line, kUpdates, &step) && find(line, kScale, &scale)) {
      // An epoch's summary repeats the count with an averaged scale; the first line of a count stands.
      account(Framework::fairseq)
          .progress.push_back({.line = line_number_, .step = std::llround(step), .scale = number(scale)});
    } else {
      return false;
    }
    return true;
  }

  std::int64_t line_number_ = 0;
  int rank_ = -1;
};

#undef NUMBER

auto key_of(const Update& each) { return std::tuple(each.scaler, each.scale, each.next_scale); }

/// How often the first overflow is printed at once. A scale also comes back by growing, or when the job
/// restarts, but that is many lines or several other scales later.
std::int64_t copies_of_the_first(const std::vector<Update>& overflows) {
  constexpr std::int64_t kLongestGap = 8;
  const Update& first = overflows.front();
  std::set<decltype(key_of(first))> others;
  std::int64_t copies = 0;
  std::int64_t last_line = first.order;
  for (const Update& update : overflows) {
    if (update.order - last_line > kLongestGap || others.size() > 1) break;
    if (key_of(update) == key_of(first)) {
      ++copies;
      last_line = update.order;
    } else if (update.scaler == first.scaler) {
      others.insert(key_of(update));
    }
  }
  return copies;
}

/// Without a prefix, N ranks print each overflow N times.
void remove_other_ranks_copies(std::vector<Update>& overflows) {
  if (overflows.empty() || (!overflows.front().scale && !overflows.front().next_scale)) return;
  const std::int64_t copies = copies_of_the_first(overflows);
  if (copies < 2) return;
  std::map<decltype(key_of(Update{})), std::int64_t> counts;
  for (const Update& update : overflows) ++counts[key_of(update)];
  // A few copies may be garbled, or lost when the job was killed.
  const auto multiples =
      std::ranges::count_if(counts, [copies](const auto& each) { return each.second % copies == 0; });
  if (5 * (multiples + 1) < 4 * std::ssize(counts)) return;

  counts.clear();
  std::erase_if(overflows, [&](const Update& each) { return counts[key_of(each)]++ % copies != 0; });
}

/// The step before the first progress line's interval. A resumed job's log begins in the middle.
std::int64_t step_before(const std::vector<Progress>& progress, std::size_t index) {
  const std::int64_t step = progress[index].step;
  for (std::size_t next = index + 1; next < std::min(progress.size(), index + 64); ++next) {
    if (progress[next].step > step) return std::max<std::int64_t>(0, step - (progress[next].step - step));
  }
  // With one line after the restart, the interval is taken to be what it was before.
  const std::int64_t interval = index > 1 ? progress[index - 1].step - progress[index - 2].step : 0;
  return interval > 0 ? std::max<std::int64_t>(0, step - interval) : 0;
}

/// Adds the steps that the progress lines count and the overflow lines do not show.
std::vector<Update> updates_of(Framework framework, const Account& account) {
  std::vector<Update> updates = account.overflows;
  auto overflow = account.overflows.begin();
  std::optional<Progress> previous;
  for (std::size_t index = 0; index < account.progress.size(); ++index) {
    const Progress& row = account.progress[index];
    if (previous && row.step == previous->step) continue;
    const bool begins = !previous || row.step < previous->step;
    const std::int64_t from = begins ? step_before(account.progress, index) : previous->step;
    std::int64_t shown = 0;
    for (; overflow != account.overflows.end() && overflow->order < row.line; ++overflow)
      shown += overflow->outcome == Outcome::skipped ? 1 : 0;

    std::int64_t skipped = row.skipped.value_or(0);
    // DeepSpeed's total includes the skips before a restart.
    if (framework == Framework::deepspeed) skipped -= !begins ? *previous->skipped : from > 0 ? skipped : 0;
    skipped = std::max(skipped, shown);
    // fairseq counts only the updates that it applied.
    const std::int64_t applied = row.step - from - (framework == Framework::fairseq ? 0 : skipped);
    Update update{.order = row.line,
                  .step = row.step,
                  .outcome = Outcome::skipped,
                  .count = skipped - shown,
                  .next_scale = row.scale};
    if (row.loss_was_nan) update.loss = NAN;
    if (update.count > 0) updates.push_back(update);
    if (applied > 0)
      updates.push_back({.order = row.line,
                         .step = row.step,
                         .outcome = Outcome::applied,
                         .count = applied,
                         .next_scale = row.scale});
    previous = row;
  }
  std::ranges::stable_sort(updates, {}, &Update::order);
  return updates;
}

std::pair<std::int64_t, std::size_t> fullness(const std::vector<Update>& updates) {
  std::int64_t overflows = 0;
  for (const Update& update : updates)
    overflows = saturating_add(overflows, update.outcome == Outcome::applied ? 0 : update.count);
  return {overflows, updates.size()};
}

}  // namespace

bool is_training_log_line(std::string_view line) { return LineReader().take(line); }

void read_training_log(const Input& input, const ReadContext& context) {
  ByteStream stream(input.path, context.progress);
  LineReader reader;
  const bool stops_inside_a_line = for_each_line(stream, [&reader](std::string_view line) {
    reader.take(line);
    return true;
  });
  if (stops_inside_a_line) reader.distrust_the_last_line();

  ProcessWriter writer(context.sink, input.process);
  std::vector<Update> fullest;
  std::int64_t repeated = 0;
  for (auto& [owner, account] : reader.accounts) {
    repeated += std::ssize(account.overflows);
    if (!account.from_one_rank && !account.announced.empty()) {
      account.overflows = account.announced;
    } else if (!account.from_one_rank) {
      remove_other_ranks_copies(account.overflows);
    }
    std::vector<Update> updates = updates_of(owner.first, account);
    if (fullness(updates) > fullness(fullest)) fullest = std::move(updates);
  }
  for (const Update& update : fullest) writer.add(update);
  repeated -=
      std::ranges::count_if(fullest, [](const Update& each) { return each.outcome != Outcome::applied; });
  writer.note("repeated_log_lines", "overflow lines repeat what another rank printed, and count once",
              repeated);
  writer.note("damaged_log_lines",
              "overflow lines are cut off or garbled, and are left out in whole or in part", reader.damaged);
  if (fullest.empty())
    writer.note("quiet_log", "logs show no overflow and no step. That does not prove that none was skipped");
  note_if_cut_off(stream, writer);
  take_rank_from_path(input.path, writer);
  writer.finish();
}

}  // namespace ampscope::import
