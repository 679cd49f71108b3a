#pragma once

#include <functional>
#include <ostream>

namespace ampscope::cli {

/// Writes to `out`, as gzip, whatever `write` writes.
void write_gzipped(std::ostream& out, const std::function<void(std::ostream&)>& write);

}  // namespace ampscope::cli
