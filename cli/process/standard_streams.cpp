#include "cli/process/standard_streams.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <iostream>
#include <memory>
#include <vector>

#include "reports/formats/escaping.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::cli {

void replace_closed_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) >= 0) continue;
    // A new descriptor takes the lowest free number, which is this one.
    ::open("/dev/null", O_RDWR);
    if (stream == STDOUT_FILENO) std::cout.setstate(std::ios::badbit);
  }
}

void save_stream(const std::string& path, const std::string& name, const std::string& saved) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> pipe(
      path == "-" ? nullptr : std::fopen(path.c_str(), "rbe"), &std::fclose);
  std::FILE* const in = path == "-" ? stdin : pipe.get();
  if (in != nullptr && ::isatty(::fileno(in)) != 0)
    throw InputError(name, "is a terminal. Pipe a log or a trace into the command, or give its path.");
  std::ofstream out(saved, std::ios::binary);
  std::vector<char> block(std::size_t{1} << 18);
  for (std::size_t count = 0;
       in != nullptr && out && (count = std::fread(block.data(), 1, block.size(), in)) > 0;)
    out.write(block.data(), static_cast<std::streamsize>(count));
  if (in == nullptr || std::ferror(in) != 0)
    throw InputError(name, "cannot be read. Give a file's path instead.");
  if (!out.flush())
    throw InputError(name, "cannot be saved for reading. Set TMPDIR to a folder with room for it.");
}

void say(std::string_view message) {
  std::fprintf(stderr, "ampscope: %s\n", reports::terminal_text(message).c_str());
}

}  // namespace ampscope::cli
