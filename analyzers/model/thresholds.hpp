// The numbers that decide whether there is a finding, and how severe it is. Each has its reason.
// `make bench ONLY=logs` shows what a change to one of them does on real logs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tracer/records/records.hpp"

namespace ampscope::thresholds {

inline constexpr Nanoseconds kSecond = 1'000'000'000;

// Lost time

/// A loss of this share of a step or of the run must be explained, by a finding or as `unexplained`.
inline constexpr double kLargeShare = 0.1;
/// Every run could be a little faster, so a cost in each step is an alarm only from this share on.
inline constexpr double kAlarmingShare = 0.2;
/// Below this, a cost in each step is within the noise of a host's scheduler.
inline constexpr Nanoseconds kNoticeableCost = 5'000'000;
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

/// A second shape and an evaluation each recompile a function once. More show a guard that keeps failing.
inline constexpr std::int64_t kRepeatedRecompiles = 3;
/// A step that calls other models than the counted one has no FLOPs. With more such steps, the mean is wrong.
inline constexpr double kUncountedSteps = 0.05;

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

// Endings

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
