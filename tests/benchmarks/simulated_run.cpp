// simulated_run FILE RANKS STEPS COLLECTIVES [DETAILED]: writes the database of a made-up data-parallel run
// on CPUs. The steps after the first DETAILED have only their summaries. Its times are as long and as noisy
// as a real job's, which decides how well they pack.
#include <random>
#include <string>

#include "tracer/records/coverage.hpp"
#include "tracer/store/database_writer.hpp"

namespace ampscope {
namespace {

constexpr Nanoseconds kMs = 1'000'000;

struct Shape {
  int ranks;
  std::int64_t steps;
  int collectives;
  std::int64_t detailed_steps;
};

void write_rank(Sink& sink, int rank, const Shape& shape) {
  ProcessWriter writer(sink, {.source = "simulated",
                              .format = "recording",
                              .shows = {.liveness = true},
                              .host = "node" + std::to_string(rank / 8),
                              .pid = rank,
                              .rank = rank,
                              .rank_source = RankSource::annotation,
                              .world_size = std::max(2, shape.ranks)});
  std::minstd_rand random(static_cast<unsigned>(rank) + 1);
  const auto noise = [&random](Nanoseconds most) { return static_cast<Nanoseconds>(random()) % most; };
  const auto range = [&writer](std::string_view name, Nanoseconds start, Nanoseconds end,
                               std::optional<double> value = {}) {
    writer.add(Range{.start = start,
                     .end = end,
                     .thread = 1,
                     .name = writer.intern(name),
                     .domain = writer.intern(kAnnotationDomain),
                     .value = value});
  };
  writer.add(Group{"0", "default_pg", "0-" + std::to_string(std::max(2, shape.ranks) - 1)});
  constexpr Nanoseconds kForward = 300 * kMs;
  constexpr Nanoseconds kBackward = 600 * kMs;
  const Nanoseconds spacing = kBackward / shape.collectives;
  for (std::int64_t step = 0; step < shape.steps; ++step) {
    const Nanoseconds start = (step + 1) * 1000 * kMs + rank / 8 * kMs;
    const Nanoseconds backward = start + kForward;
    const bool has_detail = step < shape.detailed_steps;
    if (step == shape.detailed_steps)
      writer.add(Mark{start, 1, writer.intern(kDetailStop), writer.intern(kAnnotationDomain)});
    for (int bucket = 0; has_detail && bucket < shape.collectives; ++bucket) {
      const Nanoseconds launch = backward + bucket * spacing + noise(spacing / 4);
      range("blocked", launch, launch + noise(spacing / 20));
      writer.add(CollectiveCall{.start = launch,
                                .end = backward + (bucket + 1) * spacing - noise(spacing / 100),
                                .thread = 1,
                                .timing = Timing::host,
                                .op = CollectiveOp::allreduce,
                                .bytes = (25 << 20) + 4 * 1001 * bucket,
                                .dtype = writer.intern("fp32"),
                                .group = writer.intern("0"),
                                .sequence = step * shape.collectives + bucket,
                                .ranks = std::max(2, shape.ranks),
                                .bucket = bucket});
    }
    const Nanoseconds end = start + 990 * kMs + noise(9 * kMs);
    if (has_detail) {
      range("data", start, start + kMs);
      range("forward", start + kMs, backward);
      range("backward", backward, backward + kBackward);
      range("optimizer", backward + kBackward, end);
    } else {
      writer.add(StepTimes{step, {}, {}, kMs, kForward - kMs, kBackward, end - backward - kBackward});
      writer.add(CollectiveTotal{step, Purpose::gradients, shape.collectives,
                                 std::int64_t{25 << 20} * shape.collectives});
      writer.add(Usage{.step = step, .samples = 8, .peak_memory = 1 << 30, .held_memory = 1 << 29});
    }
    range("step", start, end, static_cast<double>(step));
    writer.add(Update{.order = end,
                      .step = step,
                      .outcome = Outcome::applied,
                      .scale = 65536,
                      .next_scale = 65536,
                      .loss = 1});
  }
  writer.finish();
}

}  // namespace
}  // namespace ampscope

int main(int argc, char** argv) {
  const ampscope::Shape shape{std::stoi(argv[2]), std::stoll(argv[3]), std::stoi(argv[4]),
                              std::stoll(argv[argc > 5 ? 5 : 3])};
  ampscope::store::DatabaseWriter database(argv[1], argv[1]);
  for (int rank = 0; rank < shape.ranks; ++rank) ampscope::write_rank(database, rank, shape);
  database.commit();
}
