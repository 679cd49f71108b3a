#include "tracer/records/annotation.hpp"

namespace ampscope {

std::string unescape(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    if (text[at] == '%' && at + 2 < text.size() &&
        std::from_chars(&text[at + 1], &text[at + 2] + 1, byte, 16).ptr == &text[at + 2] + 1) {
      plain += static_cast<char>(byte);
      at += 2;
    } else {
      plain += text[at];
    }
  }
  return plain;
}

bool lacks_field(ProcessWriter& writer) {
  writer.note("malformed_annotations",
              "ampscope annotations lack a field that they need, and were kept as plain ranges and marks");
  return false;
}

}  // namespace ampscope
