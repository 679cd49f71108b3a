#include "cli/output/process_feed.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analyzers/process/calls.hpp"
#include "cli/process/standard_streams.hpp"
#include "tracer/records/shelves.hpp"

namespace ampscope::cli {

using spool::Segment;
using spool::Shelf;

class ProcessFeed::Intake : public ProcessSink {
 public:
  explicit Intake(ProcessFeed& feed) : feed_(feed) {}
  void add(const Record& record) override { feed_.take(record); }
  void finish(const Process& process) override { feed_.ended_ = process; }

 private:
  ProcessFeed& feed_;
};

/// Sends a stretch's records to the analysis, and each to its part of the database.
class ProcessFeed::Router : public ProcessSink {
 public:
  Router(ProcessFeed& feed, WrittenStretch& written, Collector& analysis)
      : feed_(feed),
        written_(written),
        summaries_(feed.database_.begin_part(written.summaries, *feed.strings_)),
        detail_(feed.database_.begin_part(written.detail, *feed.strings_)),
        analysis_(analysis.begin_process(*feed.strings_)) {}

  void add(const Record& record) override {
    analysis_->add(record);
    std::visit([&](const auto& typed) { store(typed, record); }, record);
  }

  void finish(const Process& process) override {
    for (ProcessSink* sink : {summaries_.get(), detail_.get(), analysis_.get()}) sink->finish(process);
    if (!steps_) return;
    feed_.database_.describe_part(written_.summaries, *steps_);
    if (written_.detail_records > 0)
      feed_.database_.describe_part(written_.detail, {steps_->first, steps_->end, true});
  }

 private:
  template <typename Kind>
  void store(const Kind& typed, const Record& record) {
    const StringPool& strings = *feed_.strings_;
    // The reading of calls makes notes. All else that lasts was written as it came, and is only repeated
    // here.
    if (std::is_same_v<Kind, QualityNote>) return feed_.lasting_->add(record);
    if (is_lasting(typed, strings) || std::is_same_v<Kind, Excerpt>) return;
    const bool detail = is_detail(typed, strings);
    (detail ? detail_ : summaries_)->add(record);
    ++(detail ? written_.detail_records : written_.summary_records);
    if constexpr (std::is_same_v<Kind, Update>)
      written_.has_fault = written_.has_fault || !std::isfinite(typed.loss.value_or(0));
    if constexpr (std::is_same_v<Kind, Range>) {
      const auto number = step_number_of(typed, strings);
      if (number && !typed.open) steps_ = {steps_ ? steps_->first : *number, *number + 1};
    }
  }

  ProcessFeed& feed_;
  WrittenStretch& written_;
  std::unique_ptr<ProcessSink> summaries_;
  std::unique_ptr<ProcessSink> detail_;
  std::unique_ptr<ProcessSink> analysis_;
  std::optional<StoredSteps> steps_;
};

ProcessFeed::ProcessFeed(const std::string& spool, spool::StoredProcess snapshot,
                         store::DatabaseWriter& database)
    : database_(database),
      id_(database.new_process()),
      snapshot_(std::move(snapshot)),
      reader_(spool, snapshot_, *this) {}

std::unique_ptr<ProcessSink> ProcessFeed::begin_process(const StringPool& strings) {
  strings_ = &strings;
  pending_.emplace(strings);
  lasting_ = database_.begin_part({id_}, strings);
  return std::make_unique<Intake>(*this);
}

void ProcessFeed::take(const Record& record) {
  std::visit(
      [&]<typename Kind>(const Kind& typed) {
        if constexpr (std::is_same_v<Kind, QualityNote>) {
          if (typed.id == "spool_damaged") say(fmt::format("{} {}.", typed.count, typed.message));
        }
        if (is_lasting(typed, *strings_)) {
          lasting_->add(record);
          return keep_for_later_stretches(record);
        }
        pending_->add(record);
        if constexpr (std::is_same_v<Kind, Mark>) {
          if ((*strings_)[typed.name] == kDetailWanted) wanted_at_.push_back(typed.time);
        }
        // A range may have begun long before, so its end says when it was written.
        if constexpr (requires { typed.end; }) {
          if (time_of_segment_ != nullptr)
            *time_of_segment_ = spanning(*time_of_segment_, {typed.end, typed.end + 1});
        }
      },
      record);
}

void ProcessFeed::keep_for_later_stretches(const Record& record) {
  // A later record with the same key replaces an earlier one.
  std::string key;
  if (const auto* setting = std::get_if<Setting>(&record))
    key = fmt::format("{} {}", name_of(setting->scope), setting->key);
  if (const auto* group = std::get_if<Group>(&record)) key = "group " + group->name;
  if (const auto* call = std::get_if<Operator>(&record))
    key = fmt::format("operator {}", call->index.value_or(0));
  if (const auto* mark = std::get_if<Mark>(&record)) key = fmt::format("mark {} {}", mark->name, mark->time);
  if (!key.empty()) context_.insert_or_assign(std::move(key), record);
}

/// The shelves are sealed together, and a window's detail is read with its steps.
std::vector<Segment> ProcessFeed::next_ready_segments(bool is_last) const {
  constexpr std::int64_t kNotSealed = std::numeric_limits<std::int64_t>::max();
  std::vector<Segment> next;
  std::int64_t earliest = kNotSealed;
  for (const Shelf shelf : spool::kSegmentedShelves) {
    const Segment segment{shelf, segments_read_[static_cast<std::size_t>(shelf)] + 1};
    if (segment.number > spool::segment_count(snapshot_.header, shelf)) continue;
    const std::optional<spool::ProcessHeader> header = spool::read_segment_header(snapshot_.path, segment);
    if (!header) return {segment};
    const std::int64_t sealed = header->sealed != 0 ? header->sealed : kNotSealed;
    if (sealed > earliest || !(is_last || reader_.is_settled(*header))) continue;
    if (sealed < earliest) next.clear();
    earliest = sealed;
    next.push_back(segment);
  }
  return next;
}

bool ProcessFeed::read_more(bool is_last) {
  if (ended_) return false;
  if (!file_) file_.emplace(snapshot_.path, O_RDONLY);
  if (!*file_) throw InputError(snapshot_.path, "cannot be read");
  const spool::ProcessHeader before = snapshot_.header;
  snapshot_ = spool::take_snapshot(snapshot_.path, *file_);
  if (snapshot_.header_is_damaged && before.pid != 0) snapshot_.header = before;
  cursor_.visit_new(*file_, snapshot_, [this](spool::RawRecord& record) { reader_.read_next(record); });

  const std::vector<Segment> ready = next_ready_segments(is_last);
  for (const Segment segment : ready) {
    time_of_segment_ = &segments_[segment].time;
    reader_.read_segment(segment, [](std::uint64_t) {});
    time_of_segment_ = nullptr;
    if (const auto header = spool::read_segment_header(snapshot_.path, segment);
        header && header->sealed != 0)
      pending_->expect_kernels_from(reader_.gpu_unflushed_since(*header));
    segments_read_[static_cast<std::size_t>(segment.shelf)] = segment.number;
  }
  has_steps_ = has_steps_ || pending_->first_step();
  if (!ready.empty() || (snapshot_.may_grow && !is_last)) return !ready.empty();
  reader_.count_damage(cursor_.damaged_places() + (file_->size() < snapshot_.header.file_bytes ? 1 : 0));
  reader_.finish(*file_);
  uncounted_bytes_ = file_->size();
  file_.reset();
  return true;
}

spool::PackedSizes ProcessFeed::pack_what_is_read() {
  // The process's own file stays as it is, and from its end on counts among what has been reduced.
  const std::uint64_t own_bytes = std::exchange(uncounted_bytes_, 0);
  spool::PackedSizes sums{own_bytes, own_bytes};
  for (const Shelf shelf : spool::kSegmentedShelves) {
    for (Segment segment{shelf, segments_read_[static_cast<std::size_t>(shelf)]};; --segment.number) {
      const auto read = segments_.find(segment);
      if (read == segments_.end() || read->second.bytes) break;
      const spool::PackedSizes sizes = spool::pack_segment(snapshot_.path, segment);
      read->second.bytes = sizes.after;
      sums.before += sizes.before;
      sums.after += sizes.after;
    }
  }
  return sums;
}

WrittenStretch ProcessFeed::write(const PendingRecords::Stretch& stretch, Collector& analysis) {
  const auto part = static_cast<std::int64_t>(2 * stretch_ends_.size() + 1);
  WrittenStretch written{{id_, part}, {id_, part + 1}, stretch.time};
  const auto sink = reading_calls(std::make_unique<Router>(*this, written, analysis), *strings_, &shift_);
  for (const auto& [key, record] : context_) sink->add(record);
  if (const auto first = pending_->first_step();
      last_step_ && first && *first + shift_ == last_step_->number + 1)
    sink->add(Excerpt{*first + shift_, last_step_->host.end, last_step_->time.end});
  pending_->take(stretch, *sink);
  Process process = ended_.value_or(reader_.process());
  process.serial = id_;
  sink->finish(process);

  written.time.end = std::min(written.time.end, pending_->so_far().time.start);
  stretch_ends_.push_back(written.time.end);
  written.has_fault =
      std::erase_if(wanted_at_, [&](Nanoseconds time) { return time < written.time.end; }) > 0 ||
      written.has_fault;
  return written;
}

void ProcessFeed::remember(const Rank& rank) {
  rank_ = rank.number.value;
  if (!rank.steps.empty()) last_step_ = rank.steps.back();
}

/// So that no step is left with half of its detail.
Interval ProcessFeed::widened_to_stretches(Interval time) const {
  const auto first = std::ranges::lower_bound(stretch_ends_, time.start);
  const auto last = std::ranges::lower_bound(stretch_ends_, time.end - 1);
  return {first == stretch_ends_.begin() ? 0 : *std::prev(first),
          last == stretch_ends_.end() ? time.end : *last};
}

std::uint64_t ProcessFeed::remove(const WrittenStretch& stretch, Shelf shelf) {
  database_.remove_part(shelf == Shelf::detail ? stretch.detail : stretch.summaries);
  if (shelf == Shelf::detail) {
    lasting_->add(Range{.start = stretch.time.start,
                        .end = stretch.time.end,
                        .name = strings_->find(kDetailRemoved),
                        .domain = strings_->find(kAnnotationDomain)});
  }
  lasting_->add(spool::note_of_removal(shelf));

  std::uint64_t freed = 0;
  std::erase_if(segments_, [&](const auto& entry) {
    const auto& [segment, read] = entry;
    if (segment.shelf != shelf || !read.bytes || !read.time || !stretch.time.holds(read.time->start))
      return false;
    const Interval time = widened_to_stretches(*read.time);
    spool::remove_segment(snapshot_.path, segment, {time.start, time.end});
    freed += *read.bytes;
    return true;
  });
  return freed;
}

void ProcessFeed::close() {
  lasting_->finish(*ended_);
  // A stretch knows only the rank that a process announced, and not that of its environment.
  if (rank_) database_.set_rank(id_, ended_->rank.value_or(*rank_));
}

}  // namespace ampscope::cli
