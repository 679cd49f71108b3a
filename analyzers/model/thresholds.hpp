// The numbers that decide whether there is a finding, and how severe it is. Each has its reason.
// `make bench ONLY=logs` shows what a change to one of them does on real logs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tracer/records/records.hpp"

namespace ampscope::thresholds {

inline constexpr Nanoseconds kSecond = 1'000'000'000;

/// Ranks that share a CPU's cores vary more by nature than ranks with a GPU each, and Gloo is not NCCL.
template <typename Number>
struct ByDevice {
  Number gpu;
  Number cpu;

  constexpr Number on(bool on_gpu) const { return on_gpu ? gpu : cpu; }
};

// Lost time

/// A loss of this share of a step or of the run must be explained, by a finding or as `unexplained`.
inline constexpr double kLargeShare = 0.1;
/// Every run could be a little faster, so a cost in each step is an alarm only from this share on.
inline constexpr double kAlarmingShare = 0.2;
/// Below this, a cost in each step is within the noise of a host's scheduler.
inline constexpr Nanoseconds kNoticeableCost = 5'000'000;
/// A gain below this share of a step is not worth the reader's time.
inline constexpr double kWorthTelling = 0.03;
/// A step is slow from this share above the pace on, which is beyond a healthy job's jitter.
inline constexpr ByDevice<double> kSlowStep{0.1, 0.25};
/// A host's scheduler delays any process by up to this much.
inline constexpr ByDevice<Nanoseconds> kLeastDelay{0, 1'000'000};
/// What is slow in this share of the steps or more is part of the usual step, and no stall.
inline constexpr double kMostSteps = 0.6;
/// The pace has changed if the median step differs by this factor, for so many steps that it is no stall.
inline constexpr ByDevice<double> kPaceChange{1.1, 1.35};
inline constexpr std::size_t kFewestStepsOfAPace = 8;
/// Shared cores make a CPU job's pace drift by a third, so a lasting slowdown there must be this factor.
inline constexpr double kCpuSlowdown = 1.45;
/// In a log, lost time with no known cause is an alarm from this much on. Benchmarks of ten steps have
/// hiccups.
inline constexpr Nanoseconds kLoggedLoss = 30 * kSecond;
/// A first step that is this many typical steps long is warm-up.
inline constexpr double kWarmUpFactor = 1.5;
/// In a log, so is one of this factor that no later step matches. Compiled jobs settle over two steps.
inline constexpr double kSettlingFactor = 1.2;
/// Each retry frees the allocator's cache and synchronises the GPU. With fewer in a step, a job keeps its
/// pace.
inline constexpr double kRetriesPerStep = 0.5;
/// A variance needs this many independent times. A log's line is one, however many steps it stands for.
inline constexpr std::size_t kFewestTimes = 5;
/// Two medians of a log differ if they are this many standard errors apart, as told by the steps between
/// lines.
inline constexpr double kNoiseMargin = 5;

/// A line of code is named for a delay if it has this share of it. Less, and the cause lies elsewhere too.
inline constexpr double kLineOfADelay = 0.4;
/// A cost of every step is the sum of many lines, and one is worth a look from this share on.
inline constexpr double kLineOfACost = 0.1;
/// A line's growth must be this many standard errors of the stack samples, since every line is tested.
inline constexpr double kSampledMargin = 3;

/// A second shape and an evaluation each recompile a function once. More show a guard that keeps failing.
inline constexpr std::int64_t kRepeatedRecompiles = 3;
/// A step that calls other models than the counted one has no FLOPs. With more such steps, the mean is wrong.
inline constexpr double kUncountedSteps = 0.05;

// Ranks and communication

/// A rank is late if the others wait this share of a step for it, which is more than equal devices differ.
inline constexpr ByDevice<double> kLateShare{0.05, 0.1};
/// Below this many steps, statistics cannot tell a habit from chance. It must then be late in this share.
inline constexpr std::size_t kStepsOfAHabit = 8;
inline constexpr double kLateInFewSteps = 0.75;
/// Otherwise its mean delay must be this many standard errors, since every rank is tested.
inline constexpr double kLateMargin = 3.5;
/// A rank with this factor more tokens is late because of them.
inline constexpr double kUnevenWork = 1.2;
/// Below this size in bytes, or this time if the size is unknown, latency is most of a message's time.
inline constexpr ByDevice<std::int64_t> kSmallMessage{1 << 20, 32 << 10};
inline constexpr Nanoseconds kSmallMessageTime = 200'000;
/// From this size on, halving a message saves time.
inline constexpr ByDevice<std::int64_t> kRateBoundMessage{1 << 20, 64 << 10};
/// A job shares its links and its GPUs with computing, so it may reach only this share of a benchmark's rate.
inline constexpr double kSlowNetwork = 0.7;

// Modules and memory

/// A module is slow at this factor over its like, and at the second if their shapes differ too.
inline constexpr double kSlowModule = 1.5;
inline constexpr double kSlowModuleOfOtherShapes = 3;
/// On a CPU, a module's excess below this may be another process's turn on the core.
inline constexpr Nanoseconds kSlowModuleOnCpu = 2'000'000;
/// A trend needs a few readings in each fifth of the run.
inline constexpr std::size_t kFewestMemoryReadings = 20;
/// Memory must grow by these bytes and by this share. A process's also creeps up as its heap fragments.
inline constexpr ByDevice<std::int64_t> kLeastGrowth{8 << 20, 32 << 20};
inline constexpr double kLeastGrowthShare = 0.05;
/// Other processes, or memory outside PyTorch, explain a lack of memory from this share of the GPU on. Every
/// job has a CUDA context and NCCL's buffers, which take up to a tenth of a small GPU.
inline constexpr double kForeignMemory = 0.2;
/// A full allocator always has some free pieces. From this share of its room on, they are the trouble.
inline constexpr double kFragmentedMemory = 0.05;
/// What has changed since the steps that fitted explains a lack of memory from this share of the room on.
inline constexpr double kChangedMemory = 0.01;
/// A batch is unusual at this factor over the median, if it is also the largest so far.
inline constexpr double kUnusualBatch = 1.05;
/// Advice leaves this share of the room free, and at least the bytes of one of the allocator's segments.
inline constexpr double kMemoryMargin = 0.1;
inline constexpr std::int64_t kLeastMemoryMargin = 24 << 20;
/// A control group that was this full at the last reading has probably reached its limit since.
inline constexpr double kFullControlGroup = 0.9;

// The loss scale

/// The first search for a scale is over once this many steps have been applied, or the scale has grown.
inline constexpr std::int64_t kSearchSteps = 20;
/// Ten overflows in a row take a scale down a thousandfold.
inline constexpr std::int64_t kCollapseStreak = 10;
/// A bad batch costs a few halvings, and not this many.
inline constexpr std::int64_t kUnstableStreak = 8;
/// So many bad values in a row are no accident.
inline constexpr std::int64_t kLastingStreak = 3;
/// Growing the scale every 2,000 steps skips 0.05% of them, and every 100 steps 1%.
inline constexpr double kUnstableSkipShare = 0.02;
/// A scale of 1 or less is this model's own level once it has applied so many steps there, with few skips.
inline constexpr std::int64_t kStepsAtALowScale = 500;
/// Its loss must also have fallen by this share there. That of a model which has diverged stays flat.
inline constexpr double kFallAtALowScale = 0.02;
/// Skips are periodic once a gap has repeated this often. A short gap repeats by chance, so it needs more.
inline constexpr std::int64_t kRepeatsOfAPeriod = 4;
inline constexpr std::int64_t kShortPeriod = 8;
inline constexpr std::int64_t kRepeatsOfAShortPeriod = 6;
/// Nearly every schedule advances during the first search for a scale. Beyond this share, that does harm.
inline constexpr double kWastedScheduleShare = 0.05;
/// Any run may begin with a few overflows, so one with no applied step must have skipped this many.
inline constexpr std::int64_t kStepsAllSkipped = 5;
/// A type suits a tensor if it flushes no more than this share of its values to 0.
inline constexpr double kTolerableUnderflow = 0.01;
/// A loss below this has fitted its data, and may round to 0.
inline constexpr double kSmallLoss = 0.01;

// The loss

/// A spike is this many deviations above the level. Gaussian noise gets there once in a billion steps.
inline constexpr double kSpikeDeviations = 6;
/// It is also this share above it, since a smooth curve has almost no deviation.
inline constexpr double kSpikeRise = 0.1;
/// With fewer readings, a run that ends inside a spike may have been about to recover.
inline constexpr std::int64_t kLastingReadings = 5;
/// A loss that ends this share above its earlier level has diverged.
inline constexpr double kDivergedRise = 0.5;
/// A slow rise must undo this share of the first loss, since a loss near 0 doubles by chance.
inline constexpr double kSlowRiseOfFirstLoss = 0.1;
/// Most of the last values must be this factor above most of the best ones, which noise does not do.
inline constexpr double kSlowRiseMargin = 1.25;
/// A GAN's losses reach 20 times their first value in healthy runs, and binary cross-entropy stops at 100.
inline constexpr double kRiseAmongLosses = 100;
/// A spike that begins within so many logged values of a resume is put down to the resume.
inline constexpr std::int64_t kReadingsAfterAResume = 3;
/// Shares of the weights whose updates are rounded away: worth knowing, and harmful.
inline constexpr double kNotableLostUpdates = 0.1;
inline constexpr double kHarmfulLostUpdates = 0.5;

// Correctness

/// So many different batches that two ranks share, or that come again in the same order, are no chance.
inline constexpr std::int64_t kRepeatedBatches = 4;
/// Repeated samples are worth a warning from this share on.
inline constexpr double kOverlappingShare = 0.05;
/// The chance that samples drawn with replacement would repeat so much more between ranks than within one.
inline constexpr double kOverlapByChance = 1e-6;
/// A step in which this share of the samples has been seen before belongs to a later epoch.
inline constexpr double kSeenInALaterEpoch = 0.9;
/// A weight must stand still for so many steps to count as not training, and a rate must stay at 0 as long.
inline constexpr std::int64_t kStepsWithoutTraining = 9;
/// A schedule may round to 0 at its very end, so a rate of 0 must also take this share of the steps.
inline constexpr double kShareAtZeroRate = 0.02;
/// Below this share of the trainable elements, weights that do not train are often an unused head.
inline constexpr double kNotableIdleWeights = 0.01;

// Two runs

/// The relative errors that rounding in a type explains, however small the errors before them were.
struct RoundingBounds {
  double forward = 0;     ///< Of an activation: 8 epsilons, and more in fp32, whose long sums round too.
  double backward = 0;    ///< Of a gradient. A ReLU that flips on an error e makes one of about sqrt(e).
  double first_loss = 0;  ///< From equal weights. A mean has less error than its terms.
  double later_loss = 0;  ///< Adam gives a full step to a gradient that is only rounding noise.
};
inline constexpr RoundingBounds kRoundingInBf16{0.0625, 0.3, 0.01, 0.02};
/// TF32 has as many digits, and PyTorch's convolutions use it for fp32 on a GPU unless told not to.
inline constexpr RoundingBounds kRoundingInFp16{0.008, 0.15, 0.002, 0.01};
inline constexpr RoundingBounds kRoundingInFp32{1e-4, 0.03, 1e-5, 1e-3};
inline constexpr RoundingBounds kRoundingInFp64{1e-7, 1e-5, 1e-6, 1e-5};
/// Logs name no type. Once they have so many losses in common, those show the rounding, down to this share.
inline constexpr std::size_t kTellingLosses = 10;
inline constexpr double kRoundingInLogs = 0.005;
/// A loss that jumps within so many steps of the first bit that differs is put down to that difference.
inline constexpr std::int64_t kStepsToShow = 3;
/// Rounding errors grow bit by bit. One that is this many times all those before it has a cause of its own.
inline constexpr double kErrorJump = 8;
/// From equal weights, no growth excuses an activation that is this far off.
inline constexpr double kLargestForwardError = 0.5;
/// A loss near 0, or a parameter's near-zero values, are measured against this share of the usual size.
inline constexpr double kSmallestScale = 0.1;
/// Losses have parted once their means over so many readings differ by this share, and by 4 standard errors.
inline constexpr std::size_t kGapReadings = 20;
inline constexpr double kLastingGap = 0.02;
inline constexpr double kGapErrors = 4;
/// The correlation of two losses' ups and downs: above the first they had the same batches, and below the
/// second they did not.
inline constexpr double kSameBatchesCorrelation = 0.9;
inline constexpr double kOtherBatchesCorrelation = 0.5;
/// Ups and downs below this share of the loss may be those of rounding, and say nothing of the batches.
inline constexpr double kSmallestBatchNoise = 0.003;
/// Gradient norms have a wrong scale if so many first ones are in a ratio above this, steady within this.
inline constexpr std::size_t kScaleReadings = 5;
inline constexpr double kWrongScale = 1.1;
inline constexpr double kSteadyScale = 0.03;

// Links

/// A link is slow at this share of the usual rate. Healthy pairs of H100 hosts are within 3% of their median.
inline constexpr ByDevice<double> kSlowLink{0.8, 2.0 / 3};
/// Ranks that send through one port share it unevenly, so a single one of them must be slower still.
inline constexpr double kSlowRail = 0.6;
/// A host is to blame if its links to this share of the hosts that it was timed with are slow.
inline constexpr double kMostPeers = 0.7;
/// A collective that ran this much faster than a slow link cannot have been held back by it.
inline constexpr double kFasterThanTheLink = 1.5;
/// A group is slow if even its fastest collectives take this many times as long as its peers' usual ones, and
/// this much more. Groups overlap different compute, and on a CPU they wait for the scheduler.
inline constexpr ByDevice<double> kSlowGroup{1.3, 2};
inline constexpr ByDevice<Nanoseconds> kSlowGroupDelay{100'000, 10'000'000};

// The machine

/// The machine is the cause of a loss if what it did differently comes to this share of the loss.
inline constexpr double kMachineExplains = 0.5;
/// Below this share, it is said to have shown nothing.
inline constexpr double kMachineIsClear = 0.2;
/// Samples must cover this share of the time in question, and the time that they are compared with this long.
inline constexpr double kSampledShare = 0.5;
inline constexpr Nanoseconds kShortestPast = 2 * kSecond;
/// A page comes back from swap in no less, even on an SSD.
inline constexpr Nanoseconds kSwapFault = 100'000;
/// GPUs of one model differ by a few percent in their clocks, and boards in their power limits.
inline constexpr double kLowerClock = 0.95;
/// Busy ports count a few errors all the time, so a port needs this many, at this many times the usual rate.
inline constexpr double kManyPortErrors = 10;

// Endings

/// A wait is a hang once it has lasted this long, and this many of the longest steps.
inline constexpr Nanoseconds kHang = 60 * kSecond;
inline constexpr std::int64_t kHangSteps = 3;
/// Loading and compiling take minutes, and no step yet shows what is usual.
inline constexpr Nanoseconds kHangBeforeSteps = 600 * kSecond;
/// A job stands still once it has not moved for this long, and for this many usual steps.
inline constexpr Nanoseconds kStandstill = 3 * kSecond;
inline constexpr std::int64_t kStandstillSteps = 10;
/// A process that has raised flushes its standard output as it exits, which gives up to so many step lines.
inline constexpr std::int64_t kBufferedLines = 100;
/// A process that is killed flushes nothing, but a launcher's pipe may still hold a few lines.
inline constexpr std::int64_t kLateLines = 5;
/// A watchdog waits 10 to 30 minutes, so a kernel's message may come this long before the job's error.
inline constexpr Nanoseconds kKernelLead = 3600 * kSecond;
/// Steps that are logged this long after an error show that the job outlived it, whatever the hosts' clocks.
inline constexpr Nanoseconds kOutlivedAfter = 120 * kSecond;

}  // namespace ampscope::thresholds
