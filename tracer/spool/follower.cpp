#include "tracer/spool/follower.hpp"

#include <algorithm>
#include <deque>

#include "tracer/spool/cursor.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/process.hpp"

namespace ampscope {
namespace {

/// Holds a process's records for as long as they belong to its last steps.
class RecentRecords {
 public:
  RecentRecords(const StringPool& strings, std::size_t steps) : strings_(strings), most_steps_(steps) {}

  void add(const Record& record) {
    if (std::visit([this](const auto& typed) { return is_lasting(typed); }, record)) {
      lasting_.push_back(record);
      return;
    }
    recent_.push_back(record);
    if (const Range* range = std::get_if<Range>(&record); range != nullptr && is_step(*range)) {
      if (!steps_.empty()) longest_step = std::max(longest_step.value_or(0), range->end - steps_.back().end);
      steps_.push_back({static_cast<std::int64_t>(*range->value), range->end});
      if (steps_.size() > most_steps_ + 1) steps_.pop_front();
    }
    // Streams are read one after the other, so old records come late too, and a sweep must pass over all.
    if (recent_.size() >= 2 * size_after_sweep_) sweep();
  }

  void sweep() {
    constexpr std::size_t kFewest = 1 << 12;
    constexpr std::size_t kMost = 1 << 21;
    if (steps_.size() > most_steps_)
      std::erase_if(recent_, [this](const Record& record) {
        return std::visit([this](const auto& typed) { return is_old(typed); }, record);
      });
    // A process may record for ever without a step.
    if (recent_.size() > kMost) recent_.erase(recent_.begin(), recent_.end() - kMost);
    size_after_sweep_ = std::max(kFewest, recent_.size());
  }

  void send_to(ProcessSink& sink) const {
    for (const Record& record : lasting_) sink.add(record);
    for (const Record& record : recent_) sink.add(record);
    if (steps_.size() > most_steps_) sink.add(Excerpt{steps_[1].number, steps_.front().end});
  }

  std::optional<Nanoseconds> longest_step;

 private:
  struct EndedStep {
    std::int64_t number = 0;
    Nanoseconds end = 0;
  };

  bool is_step(const Range& range) const {
    return range.value && std::abs(*range.value) < 0x1p53 && strings_[range.name] == "step" &&
           strings_[range.domain] == kAnnotationDomain;
  }

  template <typename Kind>
  bool is_lasting(const Kind& record) const {
    if constexpr (std::is_same_v<Kind, Mark>) return strings_[record.name].starts_with("gpu_capture_");
    return std::is_same_v<Kind, Setting> || std::is_same_v<Kind, Group> || std::is_same_v<Kind, Device> ||
           std::is_same_v<Kind, Ending> || std::is_same_v<Kind, SavedBatch>;
  }

  template <typename Kind>
  bool is_old(const Kind& record) const {
    const EndedStep& before = steps_.front();
    if constexpr (requires { record.step; }) {
      return record.step <= before.number;
    } else if constexpr (requires { record.start; }) {
      return record.start < before.end;
    } else if constexpr (requires { record.time; }) {
      return record.time < before.end;
    }
    return true;
  }

  const StringPool& strings_;
  std::size_t most_steps_;
  std::deque<EndedStep> steps_;  ///< The last ones, after the one before them.
  std::vector<Record> lasting_;
  std::vector<Record> recent_;
  std::size_t size_after_sweep_ = 1;
};

}  // namespace

/// It is the sink of its own reader.
class SpoolFollower::FollowedProcess : Sink {
 public:
  FollowedProcess(const std::string& spool, const std::string& path, std::size_t steps)
      : file_(path, O_RDONLY),
        snapshot_(spool::take_snapshot(path, file_)),
        steps_(steps),
        reader_(spool, snapshot_, *this) {}

  /// A file is made before its header is written.
  bool is_readable() const { return !snapshot_.header_is_damaged && snapshot_.header.version > 1; }
  bool is_running() const { return snapshot_.may_grow; }

  std::optional<Nanoseconds> longest_step() const { return records_->longest_step; }

  Source refresh() {
    snapshot_ = spool::take_snapshot(snapshot_.path, file_);
    cursor_.visit_new(file_, snapshot_, [this](spool::RawRecord& record) { reader_.read_next(record); });
    records_->sweep();
    ending_.clear();
    is_describing_ = true;
    const Process process = reader_.describe_now();
    is_describing_ = false;
    if (cursor_.damaged_places() > 0)
      ending_.emplace_back(
          QualityNote{"spool_damaged", cursor_.damaged_places(), "places in the spool are damaged"});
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

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override {
    strings_ = &strings;
    records_.emplace(strings, steps_);
    return std::make_unique<Intake>(*this);
  }

  spool::File file_;  ///< Kept open, since `record` removes the spool as soon as the job has ended.
  spool::StoredProcess snapshot_;
  std::size_t steps_;
  const StringPool* strings_ = nullptr;
  std::optional<RecentRecords> records_;
  std::vector<Record> ending_;  ///< What holds only as of the last refresh, such as open ranges.
  bool is_describing_ = false;
  spool::ChunkCursor cursor_;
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

std::vector<Source> SpoolFollower::refresh() {
  // Before the files, so that nothing is written after a refresh that found the spool at rest.
  is_live_ = spool::has_owner(spool_);
  for (const std::string& path : spool::process_files(spool_)) {
    if (processes_.contains(path)) continue;
    auto process = std::make_unique<FollowedProcess>(spool_, path, steps_);
    if (process->is_readable()) processes_[path] = std::move(process);
  }
  std::vector<Source> sources;
  for (auto& [path, process] : processes_) {
    sources.push_back(process->refresh());
    is_live_ = is_live_ || process->is_running();
  }
  return sources;
}

}  // namespace ampscope
