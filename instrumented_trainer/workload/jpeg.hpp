#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ampscope::trainer {

struct Picture {
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> rgb;  ///< Row by row, three bytes a pixel.
};

/// Takes grey, colour and CMYK files. Throws a UsageError that names the file.
Picture read_jpeg(const std::string& path);

}  // namespace ampscope::trainer
