#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "tracer/import/io/json_documents.hpp"
#include "tracer/import/io/json_scanning.hpp"
#include "tracer/import/kineto/kineto_events.hpp"
#include "tracer/import/kineto/profiler_collectives.hpp"
#include "tracer/import/kineto/profiler_cycles.hpp"
#include "tracer/import/readers.hpp"
#include "tracer/records/nvtx_events.hpp"
#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope::import {
namespace {

/// Small enough for a stretch and the parser's index of it to stay in a core's cache.
constexpr std::size_t kStretchBytes = std::size_t{128} << 10;
constexpr std::size_t kLargestPiece = std::size_t{64} << 20;

/// Cuts a trace into what comes before its events, and stretches of whole events.
class Splitter {
 public:
  explicit Splitter(ByteStream& stream) : stream_(stream) {}

  std::string take_header() {
    for (std::size_t searched = 0;;) {
      const std::size_t first = skip_space(pending_, 0);
      std::size_t bracket = first;
      if (first == pending_.size() || pending_[first] != '[') {
        const std::size_t key = pending_.find("\"traceEvents\"", searched);
        bracket = key == kNowhere ? kNowhere : pending_.find('[', key);
        searched = key == kNowhere ? pending_.size() - std::min<std::size_t>(pending_.size(), 16) : key;
      }
      if (bracket != kNowhere) {
        std::string header = pending_.substr(0, bracket);
        pending_.erase(0, offset_ = bracket + 1);
        return header;
      }
      if (!read_more())
        throw InputError(
            stream_.path(),
            "has no traceEvents array: it is cut off before its events, or is not a PyTorch profiler trace.");
    }
  }

  bool next(Stretch& stretch) {
    if (ended_) return false;
    std::size_t cut = kNowhere;
    while (cut == kNowhere && !ended_) {
      ended_ = !read_more();
      cut = ended_ ? pending_.size() : last_event_start(pending_);
    }
    stretch.text.swap(pending_);
    pending_.assign(stretch.text, cut);
    stretch.text.resize(cut);
    stretch.offset = std::exchange(offset_, offset_ + cut);
    stretch.is_last = ended_;
    return true;
  }

 private:
  bool read_more() {
    if (pending_.size() > kLargestPiece) {
      throw InputError(stream_.path(), fmt::format("has over 64 MiB without a whole event, after byte {}. It "
                                                   "is damaged, or is not a PyTorch profiler trace.",
                                                   offset_));
    }
    // Doubling keeps the repeated searches of a long piece linear.
    return stream_.append_to(pending_, std::max(kStretchBytes, pending_.size()));
  }

  ByteStream& stream_;
  std::string pending_;
  std::uint64_t offset_ = 0;
  bool ended_ = false;
};

/// Traces of spring 2024 may state a base and still hold whole epoch times.
constexpr Nanoseconds kEpochTimes = 1'000'000'000'000'000'000;

constexpr Nanoseconds kHour = 3'600'000'000'000;

/// What a later cycle adds to its times and to its correlation ids, to continue those before it.
struct Shift {
  Nanoseconds base = 0;  ///< How much later its base time is.
  Nanoseconds time = 0;
  CorrelationId correlation = 0;

  Nanoseconds of(Nanoseconds own) const {
    return saturating_add(own, own < kEpochTimes ? base + time : time);
  }
};

/// Of one file.
class RecordMaker {
 public:
  RecordMaker(ProcessWriter& writer, const Input& input, Shift shift)
      : writer_(writer), input_(input), shift_(shift), collectives_(writer_) {}

  Nanoseconds start() const { return earliest_; }
  Nanoseconds end() const { return latest_; }
  const std::set<std::int64_t>& steps() const { return steps_; }
  CorrelationId last_correlation() const { return last_correlation_; }

  void take_header(std::string_view members) {
    read_header_members(members, header_);
    is_bare_array_ = skip_space(members, 0) == members.size();
  }

  void take(const ParsedStretch& parsed) {
    const bool shifts = shift_.base != 0 || shift_.time != 0 || shift_.correlation != 0;
    for (const Event& event : parsed.events) shifts ? take(shifted(event)) : take(event);
    if (parsed.damaged > 0) {
      writer_.note(
          "damaged_events",
          fmt::format(
              "events are cut off or are not valid JSON, and are left out; the first is at byte {} of {}",
              parsed.first_damage, path()),
          parsed.damaged);
    }
    damaged_ += parsed.damaged;
    writer_.note("repaired_events", "events had raw quotes or stray bytes in their name, which was repaired",
                 parsed.repaired);
    writer_.note(
        "unsupported_events",
        "events are begin and end pairs, or the old autograd profiler's CUDA timings, and are left out",
        parsed.unsupported);
    if (!parsed.after_events) return;
    // The base time and the rank may follow the events, so a cut there is a loss too.
    const std::string_view trailer = *parsed.after_events;
    if (is_bare_array_ ? begins_with(trailer, '[') : contains(trailer, "\"traceEvents\"")) {
      throw InputError(path(),
                       "holds several traces, one after another. Pass each rank's file separately, or pack "
                       "them with tar.");
    }
    read_header_members(trailer, header_);
    closed_ = is_bare_array_ || trailer.substr(0, trailer.find_last_not_of(" \t\r\n\x1a") + 1).ends_with('}');
  }

  void finish(const ByteStream& stream) {
    if (events_ == 0) {
      throw InputError(
          path(),
          damaged_ > 0 || !closed_
              ? "is cut off or damaged, and has no whole event. Export the trace again."
              : "has no operator, annotation or kernel. It is empty, or is not from the PyTorch profiler.");
    }
    note_if_cut_off(stream, writer_);
    if (!closed_ && !stream.was_cut_off())
      writer_.note("truncated_files",
                   "files end early, such as " + path() + "; what comes before the cut is used");
    if (pids_.size() > 1) {
      throw InputError(path(), fmt::format("holds the operators of {} processes, whose kernels cannot be "
                                           "told apart. Give each rank's own trace, not a merged one.",
                                           pids_.size()));
    }

    Process& process = writer_.process();
    if (!pids_.empty()) process.pid = *pids_.begin();
    process.host = header_.host;
    process.world_size = header_.world_size;
    if (latest_ < kEpochTimes && shift_.base == 0) process.clock_offset = header_.base_time.value_or(0);
    take_rank_from_path(path(), writer_);
    if (header_.rank) writer_.set_rank(*header_.rank, RankSource::metadata);
    for (const Device& device : header_.devices) writer_.add(device);
    for (const Setting& setting : header_.settings) writer_.add(setting);
    for (const auto& [owner, name] : thread_names_) {
      if (owner.first == process.pid) writer_.add(ThreadName{owner.second, name});
    }
    collectives_.finish(header_);
  }

 private:
  const std::string& path() const { return input_.process.source; }

  Event shifted(Event event) const {
    event.start = std::min(shift_.of(event.start), 4 * kEpochTimes);
    if (event.correlation != 0) event.correlation = saturating_add(event.correlation, shift_.correlation);
    return event;
  }

  void take(const Event& event) {
    if (event.kind == EventKind::thread_name) {
      thread_names_[{event.pid, event.thread}] = event.name;
      return;
    }
    ++events_;
    const Nanoseconds end = event.start + event.duration;
    earliest_ = std::min(earliest_, event.start);
    // One impossible duration must not cover the cycles that follow.
    latest_ = std::max(latest_, event.duration < kHour ? end : event.start);
    last_correlation_ = std::max(last_correlation_, event.correlation);
    const auto device = static_cast<std::int32_t>(event.device.value_or(event.pid));
    const std::int64_t stream = event.stream.value_or(event.thread);
    switch (event.kind) {
      case EventKind::kernel:
        writer_.add(Kernel{event.start, end, device, stream, kernel_name(event.name), event.correlation,
                           event.graph, event.blocks});
        return collectives_.add_kernel(event);
      case EventKind::copy:
      case EventKind::memset:
        return writer_.add(
            Copy{event.start, end, device, stream, copy_kind(event), event.bytes, event.correlation});
      case EventKind::api_call:
        return writer_.add(
            ApiCall{event.start, end, event.thread, writer_.intern(event.name), event.correlation});
      default:
        break;
    }
    // Until 2021, annotations and operators shared a category. An operator's name has a namespace.
    const RangeKind kind = event.kind == EventKind::python ? RangeKind::python
                           : event.kind == EventKind::operation && contains(event.name, "::")
                               ? RangeKind::operation
                               : RangeKind::annotation;
    if (kind == RangeKind::operation) pids_.insert(event.pid);
    if (constexpr std::string_view kStep = "ProfilerStep#";
        kind == RangeKind::annotation && event.name.starts_with(kStep))
      steps_.insert(parse_number<std::int64_t>(event.name.substr(kStep.size())).value_or(0));
    if (event.name.starts_with("autograd::engine::evaluate_function")) node_ = event;
    if (kind == RangeKind::operation && operator_kind(event.name)) {
      add_operator(event, end);
    } else {
      writer_.add(Range{.start = event.start,
                        .end = end,
                        .thread = event.thread,
                        .name = writer_.intern(event.name),
                        .kind = kind,
                        .sequence = event.sequence});
    }
    if (kind != RangeKind::python) collectives_.add_host_range(event);
    if (event.collective != nullptr && event.name == kAccumulateGrad) add_gradient(*event.collective, end);
  }

  /// An operator that has a sequence number ran with gradients on, which in the backward pass only a
  /// checkpoint's recomputation does.
  OperatorPass pass_of(const Event& event) const {
    const bool in_backward = event.thread == node_.thread && node_.start <= event.start &&
                             event.start - node_.start < node_.duration;
    if (!in_backward) return OperatorPass::forward;
    return event.sequence >= 0 ? OperatorPass::recomputed : OperatorPass::backward;
  }

  void add_operator(const Event& event, Nanoseconds end) {
    std::string shapes;
    std::string values;
    if (const CollectiveArguments* const arguments = event.collective) {
      for (const InputShape& input : arguments->inputs)
        fmt::format_to(std::back_inserter(shapes), "{}|", fmt::join(input.sizes, "x"));
      values = fmt::to_string(fmt::join(arguments->input_values, "|"));
    }
    writer_.add(Operator{.name = writer_.intern(event.name),
                         .pass = pass_of(event),
                         .shapes = writer_.intern(shapes),
                         .values = writer_.intern(values),
                         .start = event.start,
                         .end = end,
                         .thread = event.thread,
                         .sequence = event.sequence});
  }

  /// Recorded shapes tell each gradient's size. A few steps' worth is all that a prediction uses.
  void add_gradient(const CollectiveArguments& inputs, Nanoseconds time) {
    constexpr std::int64_t kMostGradients = 50'000;
    constexpr std::int64_t kMostElements = std::int64_t{1} << 48;
    if (inputs.input_types.empty()) return;
    const auto elements = inputs.elements_of(0);
    const auto dtype = canonical_dtype(inputs.input_types.front());
    if (!dtype || !(elements > 0 && elements < kMostElements)) return;
    if (++gradients_ > kMostGradients) {
      return writer_.note(
          "gradients_dropped",
          "gradients after the first 50,000 of a trace are left out, so a prediction rests on "
          "the steps before them");
    }
    writer_.add(Gradient{.time = time,
                         .step = Gradient::kUnknown,
                         .index = Gradient::kUnknown,
                         .bytes = *elements * dtype->bytes,
                         .elements = elements,
                         .dtype = writer_.intern(dtype->name)});
  }

  StringId kernel_name(std::string_view name) {
    if (!name.starts_with("_Z")) return writer_.intern(name);
    const auto [entry, is_new] = demangled_.try_emplace(writer_.intern(name));
    if (is_new) entry->second = writer_.intern(demangle(name));
    return entry->second;
  }

  static CopyKind copy_kind(const Event& event) {
    if (event.kind == EventKind::memset) return CopyKind::memset;
    if (contains(event.name, "HtoD")) return CopyKind::host_to_device;
    if (contains(event.name, "DtoH")) return CopyKind::device_to_host;
    if (contains(event.name, "DtoD")) return CopyKind::device_to_device;
    return contains(event.name, "PtoP") ? CopyKind::peer_to_peer : CopyKind::other;
  }

  ProcessWriter& writer_;
  const Input& input_;
  Shift shift_;
  ProfilerCollectives collectives_;
  TraceHeader header_;
  Event node_;  ///< The last of the backward pass. Only its thread and times are used.
  std::int64_t gradients_ = 0;
  std::set<std::int64_t> pids_;
  std::set<std::int64_t> steps_;
  std::map<std::pair<std::int64_t, ThreadId>, std::string> thread_names_;
  std::map<StringId, StringId> demangled_;
  std::int64_t events_ = 0;
  std::int64_t damaged_ = 0;
  Nanoseconds earliest_ = std::numeric_limits<Nanoseconds>::max();
  Nanoseconds latest_ = 0;
  CorrelationId last_correlation_ = 0;
  bool is_bare_array_ = false;
  bool closed_ = false;
};

/// Each thread takes a stretch, parses it while others do the same, and hands it over in the file's order.
class Pipeline {
 public:
  Pipeline(Splitter& splitter, RecordMaker& maker) : splitter_(splitter), maker_(maker) {}

  void run(unsigned threads) {
    {
      std::vector<std::jthread> others;
      for (unsigned thread = 1; thread < threads; ++thread) others.emplace_back([this] { work(); });
      work();
    }
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void work() try {
    EventParser parser;
    for (Stretch stretch;;) {
      std::unique_lock reading(reading_);
      if (!splitter_.next(stretch)) return;
      const std::uint64_t ticket = tickets_++;
      reading.unlock();

      const ParsedStretch& parsed = parser.parse(stretch);
      std::unique_lock handing(handing_);
      turn_changed_.wait(handing, [&] { return turn_ == ticket || error_; });
      if (error_) return;
      maker_.take(parsed);
      ++turn_;
      turn_changed_.notify_all();
    }
  } catch (...) {
    const std::scoped_lock lock(handing_);
    if (!error_) error_ = std::current_exception();
    turn_changed_.notify_all();
  }

  Splitter& splitter_;
  RecordMaker& maker_;
  std::mutex reading_;
  std::mutex handing_;
  std::condition_variable turn_changed_;
  std::uint64_t tickets_ = 0;
  std::uint64_t turn_ = 0;
  std::exception_ptr error_;
};

Shift shift_of(const Input& cycle, ProcessWriter& writer, Nanoseconds previous_end,
               CorrelationId last_correlation) {
  Shift shift{.correlation = last_correlation};
  if (const Nanoseconds base = writer.process().clock_offset; base > 0 && base < 4 * kEpochTimes)
    shift.base = base_time_of(cycle.path).value_or(base) - base;
  const Nanoseconds start = shift.of(step_time_in(cycle.path).value_or(previous_end));
  if (start >= previous_end || start < 0 || previous_end > 4 * kEpochTimes) return shift;
  // Whole hours come out the same on every rank, which keeps their clocks aligned.
  shift.time = ((previous_end - start) / kHour + 2) * kHour;
  writer.note(
      "profiler_cycles_moved",
      "later cycles of a profiler have the times of an earlier one, and are placed some hours after it");
  return shift;
}

}  // namespace

void read_kineto(std::span<const Input> cycles, const ReadContext& context) {
  ProcessWriter writer(context.sink, cycles.front().process);
  const auto switch_capture = [&writer](Nanoseconds time, std::string_view name) {
    writer.add(Mark{.time = time, .name = writer.intern(name), .domain = writer.intern(kAnnotationDomain)});
  };
  Shift shift;
  std::optional<Nanoseconds> previous_end;
  std::optional<std::int64_t> last_step;
  for (const Input& cycle : cycles) {
    if (previous_end) shift = shift_of(cycle, writer, *previous_end, shift.correlation);
    ByteStream stream(cycle.path, context.progress);
    Splitter splitter(stream);
    RecordMaker maker(writer, cycle, shift);
    maker.take_header(splitter.take_header());
    // Inflating and handing over are serial, so more threads than this only wait.
    constexpr unsigned kMostThreads = 6;
    Pipeline(splitter, maker).run(std::min(context.threads, kMostThreads));
    maker.finish(stream);

    if (!maker.steps().empty() && last_step >= *maker.steps().begin()) {
      throw InputError(cycle.process.source,
                       fmt::format("has some of the same steps as {}, of the same rank and process id, so "
                                   "they are of two runs. Give one run's files, or use `ampscope compare`.",
                                   std::prev(&cycle)->process.source));
    }
    if (!maker.steps().empty()) last_step = *maker.steps().rbegin();
    if (previous_end && *previous_end < maker.start()) {
      switch_capture(*previous_end, "gpu_capture_stop");
      switch_capture(maker.start(), "gpu_capture_start");
    }
    previous_end = maker.end();
    shift.correlation = maker.last_correlation();
  }
  writer.note("profiler_cycles_joined",
              "traces are later cycles of a rank's profiler, and are joined to its first. The steps between "
              "were not recorded",
              std::ssize(cycles) - 1);
  writer.finish();
}

}  // namespace ampscope::import
