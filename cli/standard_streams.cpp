#include "cli/standard_streams.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>

#include "reports/formats/escaping.hpp"

namespace ampscope::cli {

void replace_closed_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) >= 0) continue;
    // A new descriptor takes the lowest free number, which is this one.
    ::open("/dev/null", O_RDWR);
    if (stream == STDOUT_FILENO) std::cout.setstate(std::ios::badbit);
  }
}

void say(std::string_view message) {
  std::fprintf(stderr, "ampscope: %s\n", reports::terminal_text(message).c_str());
}

}  // namespace ampscope::cli
