// Standard input, output and error, any of which may be closed or broken.
#pragma once

#include <string>
#include <string_view>

namespace ampscope::cli {

/// Puts /dev/null in the place of each closed stream, whose number the next file would otherwise take, here
/// and in a job. If standard output was closed, std::cout is left failed. Call first.
void replace_closed_standard_streams();

/// Copies standard input ("-") or a pipe to the file `saved`. Throws InputError, which calls it `name`.
void save_stream(const std::string& path, const std::string& name, const std::string& saved);

/// One line on standard error. It is lost if that cannot be written: a message must not cost the work.
void say(std::string_view message);

}  // namespace ampscope::cli
