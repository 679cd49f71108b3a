#include "tracer/spool/follower.hpp"

#include <sys/resource.h>

#include <algorithm>

#include "tracer/spool/cursor.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/process.hpp"
#include "tracer/spool/recent_records.hpp"

namespace ampscope {
namespace {

using spool::File;
using spool::Shelf;

/// A file stays open between refreshes, since `record` removes the spool as soon as the job has ended. Near
/// the limit on open files it is opened anew each time.
void close_if_scarce(std::optional<File>& file) {
  constexpr rlim_t kSpare = 24;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  if (file && (!*file || static_cast<rlim_t>(file->descriptor()) + kSpare > limit.rlim_cur)) file.reset();
}

}  // namespace

/// It is the sink of its own reader.
class SpoolFollower::FollowedProcess : Sink {
 public:
  FollowedProcess(const std::string& spool, spool::StoredProcess snapshot, std::size_t steps)
      : snapshot_(std::move(snapshot)), steps_(steps), reader_(spool, snapshot_, *this) {}

  bool is_running() const { return snapshot_.may_grow; }
  std::optional<Nanoseconds> longest_step() const { return records_->longest_step(); }

  Source refresh(std::size_t detail_records) {
    if (!file_) file_.emplace(snapshot_.path, O_RDONLY);
    records_->limit_detail(detail_records);
    if (*file_) read_what_is_new(detail_records > 0);
    records_->sweep();
    ending_.clear();
    is_describing_ = true;
    Process process = reader_.describe_now(*file_);
    is_describing_ = false;
    // Nothing shows how a process fares whose recording has stopped, or whose spool has gone unread.
    const bool has_gone_unread = !*file_ && snapshot_.state == ProcessState::running;
    if (is_cut_ || snapshot_.header.stop_error != 0 || has_gone_unread) process.shows.liveness = false;
    if (!*file_) snapshot_.may_grow = false;
    close_if_scarce(file_);
    if (const std::int64_t places = damaged_places(); places > 0) {
      ending_.emplace_back(QualityNote{"spool_damaged", places,
                                       "places in the spool are damaged or cut off, such as in " +
                                           snapshot_.path + ", so what is shown may be out of date"});
    }
    return {snapshot_.path, 0, [this, process](const ReadContext& context) {
              const std::unique_ptr<ProcessSink> sink = context.sink.begin_process(*strings_);
              records_->send_to(*sink);
              for (const Record& record : ending_) sink->add(record);
              sink->finish(process);
            }};
  }

 private:
  struct Intake : ProcessSink {
    explicit Intake(FollowedProcess& followed) : owner(followed) {}
    void add(const Record& record) override {
      owner.is_describing_ ? owner.ending_.push_back(record) : owner.records_->add(record);
    }
    void finish(const Process& /*unused*/) override {}
    FollowedProcess& owner;
  };

  /// Where the reading of a shelf stands.
  struct Place {
    spool::Segment segment;
    std::optional<File> file;
    spool::ChunkCursor cursor;
  };

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override {
    strings_ = &strings;
    records_.emplace(strings, steps_);
    return std::make_unique<Intake>(*this);
  }

  std::int64_t damaged_places() const {
    return (is_cut_ ? 1 : 0) + damaged_in_segments_ + cursor_.damaged_places() +
           summaries_.cursor.damaged_places() + detail_.cursor.damaged_places();
  }

  void read_what_is_new(bool with_detail) {
    spool::StoredProcess now = spool::take_snapshot(snapshot_.path, *file_);
    is_cut_ = is_cut_ || now.header_is_damaged || file_->size() < now.header.file_bytes;
    if (now.header_is_damaged) {
      snapshot_.may_grow = false;
      return;
    }
    snapshot_ = std::move(now);
    cursor_.visit_new(*file_, snapshot_, [this](spool::RawRecord& record) { reader_.read_next(record); });
    if (snapshot_.header.version < 3) return;
    pass_over_old_steps();
    read_segments(summaries_);
    if (!with_detail) return records_->lose_detail_until(std::numeric_limits<std::int64_t>::max());
    pass_over_old_detail();
    read_segments(detail_);
  }

  std::uint32_t last_number(const Place& place) const {
    return spool::segment_count(snapshot_.header, place.segment.shelf);
  }

  std::optional<std::int64_t> first_step_of(Shelf shelf, std::uint32_t number) const {
    const auto header = spool::read_segment_header(snapshot_.path, {shelf, number});
    return header ? std::optional(header->first_step) : std::nullopt;
  }

  void pass_over_old_steps() {
    std::uint32_t number = last_number(summaries_);
    if (number <= summaries_.segment.number + 1) return;
    const std::int64_t wanted =
        first_step_of(Shelf::steps, number).value_or(0) - static_cast<std::int64_t>(steps_) - 2;
    while (number > summaries_.segment.number && first_step_of(Shelf::steps, number) > wanted) --number;
    if (number > summaries_.segment.number) jump(summaries_, number);
  }

  void pass_over_old_detail() {
    constexpr std::uint32_t kMostBehind = 8;
    if (last_number(detail_) < detail_.segment.number + kMostBehind) return;
    jump(detail_, last_number(detail_) - kMostBehind / 2);
    // A step's kernels may have been written to the segment before the one in which it began.
    records_->lose_detail_until(first_step_of(Shelf::detail, detail_.segment.number).value_or(0) + 1);
  }

  void jump(Place& place, std::uint32_t number) {
    reader_.skip_segment(place.segment.shelf);
    move_on(place, number);
  }

  void move_on(Place& place, std::uint32_t number) {
    damaged_in_segments_ += std::exchange(place.cursor, {}).damaged_places();
    place.segment.number = number;
    place.file.reset();
  }

  void read_segments(Place& place) {
    for (; place.segment.number <= last_number(place); move_on(place, place.segment.number + 1)) {
      if (!place.file) place.file.emplace(spool::open_segment(snapshot_.path, place.segment));
      const spool::StoredProcess stored = spool::as_segment_of(snapshot_, *place.file);
      if (*place.file) {
        is_cut_ = is_cut_ || stored.header_is_damaged || place.file->size() < stored.header.file_bytes;
        place.cursor.visit_new(*place.file, stored,
                               [this](spool::RawRecord& record) { reader_.read_next(record); });
      } else {
        // `record` has thinned it out, or has removed the whole spool.
        reader_.skip_segment(place.segment.shelf);
        if (place.segment.shelf == Shelf::detail)
          records_->lose_detail_until(first_step_of(Shelf::detail, place.segment.number + 1).value_or(0) + 1);
      }
      if (place.segment.number == last_number(place) && *place.file) return close_if_scarce(place.file);
    }
  }

  std::optional<File> file_;
  spool::StoredProcess snapshot_;
  std::size_t steps_;
  const StringPool* strings_ = nullptr;
  std::optional<spool::RecentRecords> records_;
  std::vector<Record> ending_;  ///< What holds only as of the last refresh, such as open ranges.
  bool is_describing_ = false;
  bool is_cut_ = false;
  std::int64_t damaged_in_segments_ = 0;
  spool::ChunkCursor cursor_;
  Place summaries_{{Shelf::steps, 1}};
  Place detail_{{Shelf::detail, 1}};
  spool::ProcessReader reader_;
};

SpoolFollower::SpoolFollower(std::string spool, std::size_t steps)
    : spool_(std::move(spool)), steps_(steps) {}
SpoolFollower::SpoolFollower(SpoolFollower&&) noexcept = default;
SpoolFollower::~SpoolFollower() = default;

std::optional<Nanoseconds> SpoolFollower::longest_step() const {
  std::optional<Nanoseconds> longest;
  for (const auto& [path, process] : processes_) longest = std::max(longest, process->longest_step());
  return longest;
}

std::size_t SpoolFollower::find_processes() {
  // Before the files, so that nothing is written after a refresh that found the spool at rest.
  is_live_ = spool::has_owner(spool_);
  const std::set<std::string> were_unreadable = std::exchange(unreadable_, {});
  lost_.clear();
  for (const std::string& path : spool::process_files(spool_)) {
    if (processes_.contains(path)) continue;
    spool::StoredProcess snapshot = spool::take_snapshot(path, File(path, O_RDONLY));
    if (!snapshot.header_is_damaged && snapshot.header.version > 1) {
      processes_[path] = std::make_unique<FollowedProcess>(spool_, std::move(snapshot), steps_);
      continue;
    }
    unreadable_.insert(path);
    // A file is made a moment before its header is written.
    if (!is_live_ || were_unreadable.contains(path)) lost_.push_back(path);
  }
  return processes_.size();
}

std::vector<Source> SpoolFollower::refresh(std::size_t detail_records) {
  std::vector<Source> sources;
  for (auto& [path, process] : processes_) {
    sources.push_back(process->refresh(detail_records));
    is_live_ = is_live_ || process->is_running();
  }
  if (lost_.empty()) return sources;
  sources.push_back(
      {spool_, 0, [this](const ReadContext& context) {
         ProcessWriter writer(context.sink, {.source = spool_, .format = "recording"});
         writer.note("spool_damaged",
                     "processes cannot be followed, because their files are damaged or unreadable, such as " +
                         lost_.front(),
                     std::ssize(lost_));
         writer.finish();
       }});
  return sources;
}

}  // namespace ampscope
