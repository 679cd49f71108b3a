// paced_job MILLISECONDS [WORDS...]: annotates 8 steps of that length, or fails if that is no number.
// Prints its arguments and SWEEP_VARIABLE, so that a test can see what it was given.
#include <ampscope/annotations.hpp>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

int main(int argc, char** argv) {
  for (int index = 1; index < argc; ++index) std::printf("<%s>", argv[index]);
  const char* variable = std::getenv("SWEEP_VARIABLE");
  std::printf(" %s\n", variable != nullptr ? variable : "unset");
  const long milliseconds = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (milliseconds <= 0) return 3;
  ampscope::annotate::config("pace", milliseconds);
  for (int step = 0; step < 8; ++step) {
    const auto range = ampscope::annotate::step(step);
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  }
}
