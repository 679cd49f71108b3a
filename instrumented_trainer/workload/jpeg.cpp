#include "instrumented_trainer/workload/jpeg.hpp"

#include <cerrno>
#include <csetjmp>
#include <cstdio>
#include <memory>
#include <system_error>

// clang-format off: jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "instrumented_trainer/setup/usage_error.hpp"

namespace ampscope::trainer {
namespace {

/// A damaged header must not take all memory.
constexpr std::size_t kMostPixels = std::size_t{1} << 28;

/// libjpeg's handlers may not return, and an exception may not pass through C, so they jump.
class Decoder {
 public:
  Decoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = fail;
    errors_.emit_message = [](j_common_ptr state, int /*level*/) {
      // libjpeg would paint what is missing grey. Its other warnings are common in sound data sets.
      if (state->err->msg_code == JWRN_JPEG_EOF || state->err->msg_code == JWRN_HIT_MARKER) fail(state);
    };
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&state_); }

  /// Returns the cause of a failure, or null. Nothing in its frame has a destructor for a jump to miss.
  const char* decode(std::FILE* file, Picture& picture) {
    if (setjmp(escape_) != 0) return cause_;
    jpeg_create_decompress(&state_);
    jpeg_stdio_src(&state_, file);
    jpeg_read_header(&state_, TRUE);
    const std::size_t pixels = std::size_t{state_.image_width} * state_.image_height;
    if (pixels > kMostPixels) return "It has more than 2^28 pixels";
    const bool inks = state_.num_components == 4;
    state_.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&state_);

    picture.width = static_cast<int>(state_.output_width);
    picture.height = static_cast<int>(state_.output_height);
    const std::size_t row_bytes = std::size_t{state_.output_width} * state_.output_components;
    picture.rgb.resize(row_bytes * state_.output_height);
    while (state_.output_scanline < state_.output_height) {
      JSAMPROW row = &picture.rgb[row_bytes * state_.output_scanline];
      jpeg_read_scanlines(&state_, &row, 1);
    }
    if (inks) inks_to_rgb(picture.rgb, pixels);
    return nullptr;
  }

 private:
  [[noreturn]] static void fail(j_common_ptr state) {
    auto& decoder = *static_cast<Decoder*>(state->client_data);
    state->err->format_message(state, decoder.cause_);
    std::longjmp(decoder.escape_, 1);
  }

  /// Such files follow Adobe, which stores each ink inverted.
  static void inks_to_rgb(std::vector<std::uint8_t>& bytes, std::size_t pixels) {
    for (std::size_t pixel = 0; pixel < pixels; ++pixel) {
      const int white = bytes[4 * pixel + 3];
      for (std::size_t colour = 0; colour < 3; ++colour) {
        bytes[3 * pixel + colour] = static_cast<std::uint8_t>(bytes[4 * pixel + colour] * white / 255);
      }
    }
    bytes.resize(3 * pixels);
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
  char cause_[JMSG_LENGTH_MAX]{};
};

}  // namespace

Picture read_jpeg(const std::string& path) {
  const auto unreadable = [&path](const std::string& cause) {
    return UsageError("cannot read the image " + path + ": " + cause + "; replace or remove it");
  };
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"));
  if (!file) throw unreadable(std::generic_category().message(errno));
  Picture picture;
  Decoder decoder;
  if (const char* cause = decoder.decode(file.get(), picture)) throw unreadable(cause);
  return picture;
}

}  // namespace ampscope::trainer
