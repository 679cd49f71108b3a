#include "tracer/import/io/byte_stream.hpp"

#include <fmt/format.h>
#include <iconv.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

#include "tracer/records/sink.hpp"

namespace ampscope::import {

class ByteStream::File {
 public:
  File(const std::string& path, Progress progress)
      : path_(path), progress_(std::move(progress)), file_(std::fopen(path.c_str(), "rbe"), &std::fclose) {
    if (!file_) fail_to_read();
    refill();
    if (at_gzip_member()) {
      state_ = std::make_unique<inflate_state>();
      begin_member();
    }
  }

  /// Fills `out` unless the file ends.
  std::size_t read(char* out, std::size_t size) {
    std::size_t done = 0;
    while (done < size && !ended_)
      done += state_ ? inflate(out + done, size - done) : copy(out + done, size - done);
    return done;
  }

  bool is_compressed() const { return state_ != nullptr; }
  bool cut_off = false;

 private:
  [[noreturn]] void fail_to_read() const {
    throw InputError(
        path_, fmt::format("cannot be read ({}). Check the path and its permissions.", std::strerror(errno)));
  }

  /// Keeps what has not been used, and returns whether anything was added.
  bool refill() {
    std::memmove(input_.data(), input_.data() + used_, filled_ - used_);
    filled_ -= std::exchange(used_, 0);
    const std::size_t count = std::fread(input_.data() + filled_, 1, input_.size() - filled_, file_.get());
    if (std::ferror(file_.get()) != 0) fail_to_read();
    if (progress_) progress_(count);
    filled_ += count;
    return count > 0;
  }

  bool at_gzip_member() const {
    return filled_ - used_ >= 2 && input_[used_] == 0x1f && input_[used_ + 1] == 0x8b;
  }

  void begin_member() {
    isal_inflate_init(state_.get());
    state_->crc_flag = ISAL_GZIP;
  }

  std::size_t copy(char* out, std::size_t size) {
    if (used_ == filled_) ended_ = !refill();
    const std::size_t count = std::min(size, filled_ - used_);
    std::memcpy(out, input_.data() + used_, count);
    used_ += count;
    return count;
  }

  std::size_t inflate(char* out, std::size_t size) {
    // With this much in hand, a member's header is never split between two calls.
    constexpr std::size_t kHeaderRoom = 4096;
    if (filled_ - used_ < kHeaderRoom) refill();
    state_->next_in = input_.data() + used_;
    state_->avail_in = static_cast<std::uint32_t>(filled_ - used_);
    state_->next_out = reinterpret_cast<std::uint8_t*>(out);
    state_->avail_out = static_cast<std::uint32_t>(size);
    if (isal_inflate(state_.get()) < 0) {
      throw InputError(path_,
                       "its gzip data is corrupt, so none of it can be trusted. Copy or record it again.");
    }
    const std::size_t consumed = filled_ - used_ - state_->avail_in;
    const std::size_t produced = size - state_->avail_out;
    used_ += consumed;
    if (state_->block_state == ISAL_BLOCK_FINISH) {
      if (filled_ - used_ < kHeaderRoom) refill();
      ended_ = !at_gzip_member();
      // Zeros are padding. Anything else was a member, whose header is damaged.
      cut_off = ended_ && std::any_of(input_.data() + used_, input_.data() + filled_,
                                      [](std::uint8_t byte) { return byte != 0; });
      begin_member();
    } else if (consumed == 0 && produced == 0) {
      cut_off = ended_ = true;
    }
    return produced;
  }

  const std::string& path_;
  Progress progress_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::vector<std::uint8_t> input_ = std::vector<std::uint8_t>(std::size_t{1} << 17);
  std::size_t used_ = 0;
  std::size_t filled_ = 0;
  bool ended_ = false;
  std::unique_ptr<inflate_state> state_;
};

/// PowerShell saves redirected output as UTF-16.
class ByteStream::Utf16Decoder {
 public:
  Utf16Decoder(const std::string& path, const char* encoding) : converter_(::iconv_open("UTF-8", encoding)) {
    if (reinterpret_cast<std::intptr_t>(converter_) == -1)
      throw InputError(path, "is UTF-16, which this system's iconv cannot read. Save it as UTF-8.");
  }
  Utf16Decoder(const Utf16Decoder&) = delete;
  Utf16Decoder& operator=(const Utf16Decoder&) = delete;
  ~Utf16Decoder() { ::iconv_close(converter_); }

  /// Converts the text from `start` on. A character that is not whole yet waits for the next call.
  void convert(std::string& text, std::size_t start) {
    waiting_.append(text, start);
    char* in = waiting_.data();
    std::size_t in_left = waiting_.size();
    // Two bytes give three at most.
    std::size_t out_left = in_left / 2 * 3;
    text.resize(start + out_left);
    char* out = text.data() + start;
    while (::iconv(converter_, &in, &in_left, &out, &out_left) == static_cast<std::size_t>(-1) &&
           errno == EILSEQ) {
      // Half of a surrogate pair.
      constexpr std::string_view kReplacement = "\xef\xbf\xbd";
      out = std::ranges::copy(kReplacement, out).out;
      out_left -= kReplacement.size();
      in += 2;
      in_left -= 2;
    }
    text.resize(text.size() - out_left);
    waiting_.erase(0, waiting_.size() - in_left);
  }

 private:
  iconv_t converter_;
  std::string waiting_;
};

ByteStream::ByteStream(std::string path, Progress progress)
    : path_(std::move(path)), file_(std::make_unique<File>(path_, std::move(progress))) {}

ByteStream::~ByteStream() = default;
bool ByteStream::is_compressed() const { return file_->is_compressed(); }
bool ByteStream::was_cut_off() const { return file_->cut_off; }
void ByteStream::mark_cut_off() { file_->cut_off = true; }

bool ByteStream::append_to(std::string& buffer, std::size_t wanted) {
  const std::size_t before = buffer.size();
  buffer.resize(before + wanted);
  const std::size_t count = file_->read(buffer.data() + before, wanted);
  buffer.resize(before + count);

  if (std::exchange(at_start_, false)) {
    const std::string_view head = std::string_view(buffer).substr(before);
    if (head.starts_with("\xff\xfe")) utf16_ = std::make_unique<Utf16Decoder>(path_, "UTF-16LE");
    if (head.starts_with("\xfe\xff")) utf16_ = std::make_unique<Utf16Decoder>(path_, "UTF-16BE");
    buffer.erase(before, utf16_ ? 2 : head.starts_with("\xef\xbb\xbf") ? 3 : 0);
  }
  if (utf16_) utf16_->convert(buffer, before);
  return count > 0;
}

LinesRead for_each_line(ByteStream& stream, const std::function<bool(std::string_view)>& take) {
  constexpr std::size_t kLongestLine = std::size_t{1} << 20;
  LinesRead read;
  std::string block;
  std::string line;
  bool in_escape = false;
  bool is_shortened = false;
  for (; stream.append_to(block, std::size_t{1} << 16); block.clear()) {
    for (std::size_t at = 0; at < block.size(); ++at) {
      if (!in_escape) {
        // This stops at a NUL too.
        const std::size_t plain = std::strcspn(&block[at], "\n\r\x1b\xa0");
        line.append(block, at, plain);
        at += plain;
        if (at == block.size()) break;
      }
      const char c = block[at];
      if (c == '\n' || c == '\r') {
        if (!line.empty() && !take(line)) return read;
        line.clear();
        in_escape = is_shortened = false;
      } else if (in_escape) {
        in_escape = c == '[' || c < '@';
      } else if (c == '\x1b') {
        in_escape = true;
      } else if (c == '\xa0' && line.ends_with('\xc2')) {
        line.back() = ' ';  // A no-break space, in a log that was copied from a web page.
      } else if (c != '\0') {
        line += c;
      }
    }
    if (line.size() <= kLongestLine) continue;
    line.erase(kLongestLine / 4, line.size() - kLongestLine / 2);
    read.shortened += std::exchange(is_shortened, true) ? 0 : 1;
  }
  read.stops_midway = !line.empty();
  if (read.stops_midway) take(line);
  return read;
}

}  // namespace ampscope::import
