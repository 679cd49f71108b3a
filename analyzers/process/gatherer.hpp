#pragma once

#include "analyzers/model/run.hpp"
#include "analyzers/process/blocking_copies.hpp"
#include "analyzers/process/collectives.hpp"
#include "analyzers/process/copy_engines.hpp"
#include "analyzers/process/gaps.hpp"
#include "analyzers/process/process_trace.hpp"
#include "analyzers/process/replayed_graphs.hpp"

namespace ampscope {

/// All that a process's records say, sorted by kind and by time.
struct Gathered {
  ProcessTrace trace;
  Sightings sightings;
  Nanoseconds last_progress = 0;
  std::vector<OpenRange> open_ranges;  ///< By start.
  std::vector<Update> updates;
  NumericRecords numerics;
  StopRecords stop;
  std::vector<Gradient> gradients;  ///< By time.
  std::deque<Usage> usage;
  MemoryHistory memory;
  NetworkHistory network;
  std::vector<MachineSample> machine;
  std::vector<Recompile> recompiles;
  CollectiveSums collective_sums;
  bool window_closed = false;  ///< GPU capture was switched off at the end.
  std::vector<BandwidthSample> samples;
  std::vector<LoggedSteps> timed_steps;
  std::vector<LoggedFailure> failures;
  std::vector<LogEvent> events;
  std::vector<Group> groups;
  SettingTexts config;
  SettingTexts environment;
  Totals totals;
  QualityNotes notes;
};

/// Takes one process's records in any order. It keeps what a later pass asks for, in as little memory as
/// that allows, and leaves out what cannot be true.
class Gatherer {
 public:
  Gatherer(const StringPool& strings, const Classifier& classifier)
      : classifier_(classifier), strings_(strings), gathered_{.trace = {.strings = strings}} {}

  void add(const Record& record);

  Gathered finish(const Process& process) &&;

 private:
  /// Worked out once for each distinct name.
  struct NameFacts {
    std::optional<bool> is_comm;
    std::optional<bool> synchronises;
    std::optional<bool> hides_products;
    bool allocates = false;  ///< These two are known once `synchronises` is.
    bool copies = false;
    std::array<std::optional<RangeRole>, 2> role;  ///< Outside our domain, and inside it.
    NamedTotal as_kernel;
    NamedTotal as_range;
  };

  NameFacts& facts_of(StringId name);
  bool accept(Interval time, Nanoseconds longest = 366 * kDay, bool open = false);
  void keep_open(const Range& range, RangeRole role, bool ours);
  template <typename Work>
  GpuWork* add_work(const Work& work, Activity activity);

  void take(const Range& range);
  void take(const Mark& mark);
  void take(const ApiCall& call);
  void take(const Kernel& kernel);
  void take(const Copy& copy);
  void take(CollectiveCall call);
  void take(Update update);
  void take(const Gradient& gradient);
  void take(const Setting& setting);
  void take(const Excerpt& excerpt);
  void take(const Ending& part);
  void take(const Stack& stack);
  void take(const StackSample& sample);
  void take(const PendingCollective& pending) { gathered_.stop.pending.push_back(pending); }
  void take(const GroupProgress& progress) { gathered_.stop.progress.push_back(progress); }
  void take(const ExponentCounts& counts) { gathered_.numerics.exponents.push_back(counts); }
  void take(const WeightSample& sample) { gathered_.numerics.weights.push_back(sample); }
  void take(const SavedBatch& batch) { gathered_.numerics.saved_batches.push_back(batch); }
  void take(const Overflow& overflow) { gathered_.numerics.overflows.push_back(overflow); }
  void take(const Origin& origin) { gathered_.numerics.origins.push_back(origin); }
  void take(const Magnitude& magnitude) { gathered_.numerics.magnitudes.push_back(magnitude); }
  void take(const LayerSample& layer) { gathered_.numerics.layers.push_back(layer); }
  void take(const SchedulerTick& tick) { gathered_.numerics.scheduler_ticks.push_back(tick); }
  void take(const Checksum& checksum) { gathered_.numerics.checksums.push_back(checksum); }
  void take(const Parameter& parameter) { gathered_.numerics.fingerprints.parameters.push_back(parameter); }
  void take(const WeightDigests& digests) { gathered_.numerics.fingerprints.weights.push_back(digests); }
  void take(const StepDigest& digest) { gathered_.numerics.fingerprints.steps.push_back(digest); }
  void take(const SampleDigests& digests) { gathered_.numerics.fingerprints.samples.push_back(digests); }
  void take(const Epoch& epoch) { gathered_.numerics.fingerprints.epochs.push_back(epoch); }
  void take(const TrainingState& state) { gathered_.numerics.fingerprints.states.push_back(state); }
  void take(const TensorDigest& tensor) { gathered_.numerics.tensors.push_back(tensor); }
  void take(const BandwidthSample& sample) { gathered_.samples.push_back(sample); }
  void take(const LoggedSteps& steps) { gathered_.timed_steps.push_back(steps); }
  void take(const LoggedFailure& failure) { gathered_.failures.push_back(failure); }
  void take(const LogEvent& event) { gathered_.events.push_back(event); }
  void take(const Usage& usage) { gathered_.usage.push_back(usage); }
  void take(const MemoryTrace& trace) { gathered_.memory.traces.push_back(trace); }
  void take(const MemoryPoint& point) { gathered_.memory.points.push_back(point); }
  void take(const MemoryHolder& holder) { gathered_.memory.holders.push_back(holder); }
  void take(const FailedAllocation& failure) { gathered_.memory.failures.push_back(failure); }
  void take(const HostMemory& host) { gathered_.memory.host.push_back(host); }
  void take(const NcclFact& fact) { gathered_.network.facts.push_back(fact); }
  void take(const NcclEdges& edges) { gathered_.network.edges.push_back(edges); }
  void take(const LinkSample& link) { gathered_.network.links.push_back(link); }
  void take(const MachineSample& sample);
  void take(const Recompile& recompile);
  void take(const StepTimes& times);
  void take(const CollectiveTotal& total);
  void take(const Group& group) { gathered_.groups.push_back(group); }
  void take(const Device& device) { gathered_.trace.device_names[device.device] = device.name; }
  void take(const ThreadName& /*unused*/) {}
  // calls.hpp has turned these into ranges, updates and usage.
  void take(const UpdateCall& /*unused*/) {}
  void take(const ModelCall& /*unused*/) {}
  void take(const Operator& /*unused*/) {}
  void take(const QualityNote& note) { gathered_.notes.add(note); }

  void take_frame(const Range& frame);
  std::array<IntervalSet, kPhaseCount> take_phases();
  std::array<IntervalSet, kPauseCount> take_pauses();
  IntervalSet take_synchronising();
  Totals totals();

  const Classifier& classifier_;
  const StringPool& strings_;
  Gathered gathered_;
  CopyEngineCalls copy_engine_calls_;
  std::vector<NameFacts> facts_;
  std::map<std::pair<RangeRole, bool>, IntervalGatherer>
      phases_;  ///< And pauses, by role and whether it is ours.
  IntervalGatherer allocating_;
  StartOrder<Interval> blocked_;
  IntervalGatherer operators_;
  IntervalGatherer tensor_operators_;
  std::map<ThreadId, IntervalGatherer> synchronising_;
  BlockingCopies blocking_copies_;
  IntervalGatherer coalescing_;
  std::vector<RoleRange> own_pauses_;  ///< Unlike other ranges, they are recorded outside windows too.
  std::vector<GraphPart> graph_parts_;
  Gaps gaps_;
};

}  // namespace ampscope
