// long_job STEPS COLLECTIVES: annotates what a data-parallel rank on a CPU would, and does no work.
#include <ampscope/annotations.hpp>
#include <string>

int main(int /*argc*/, char** argv) {
  namespace annotate = ampscope::annotate;
  const std::int64_t steps = std::stoll(argv[1]);
  const int collectives = std::stoi(argv[2]);
  annotate::process(0, 2);
  for (std::int64_t step = 0; step < steps; ++step) {
    const auto range = annotate::step(step);
    static_cast<void>(annotate::data());
    static_cast<void>(annotate::forward());
    {
      const auto backward = annotate::backward();
      for (int bucket = 0; bucket < collectives; ++bucket) {
        const auto in_flight = annotate::collective({.op = "allreduce",
                                                     .bytes = (25 << 20) + 4 * 1001 * bucket,
                                                     .dtype = "fp32",
                                                     .group = "0",
                                                     .sequence = step * collectives + bucket,
                                                     .ranks = 2,
                                                     .bucket = bucket});
        static_cast<void>(annotate::blocked());
      }
    }
    static_cast<void>(annotate::optimizer());
    annotate::update({.step = step,
                      .outcome = annotate::Outcome::applied,
                      .scale = 65536,
                      .next_scale = 65536,
                      .loss = 1});
  }
}
