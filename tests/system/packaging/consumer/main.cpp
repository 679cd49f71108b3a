// A user's program, built against an installed ampscope.
#include <ampscope/annotations.hpp>

int main() {
  for (int n = 0; n < 4; ++n) {
    const auto step = ampscope::annotate::step(n);
    const auto phase = ampscope::annotate::forward();
  }
}
