#include "cli/output/gzip_output.hpp"

#include <isa-l/igzip_lib.h>

#include <memory>
#include <streambuf>
#include <vector>

namespace ampscope::cli {
namespace {

class GzipBuffer : public std::streambuf {
 public:
  explicit GzipBuffer(std::ostream& out) : out_(out) {
    isal_deflate_init(state_.get());
    state_->gzip_flag = IGZIP_GZIP;
    state_->level = 1;
    state_->level_buf = workspace_.data();
    state_->level_buf_size = static_cast<std::uint32_t>(workspace_.size());
    setp(input_.data(), input_.data() + input_.size());
  }

  void compress(bool is_last) {
    state_->next_in = reinterpret_cast<std::uint8_t*>(input_.data());
    state_->avail_in = static_cast<std::uint32_t>(pptr() - pbase());
    state_->end_of_stream = is_last ? 1 : 0;
    do {
      state_->next_out = reinterpret_cast<std::uint8_t*>(output_.data());
      state_->avail_out = static_cast<std::uint32_t>(output_.size());
      if (isal_deflate(state_.get()) != COMP_OK) out_.setstate(std::ios::badbit);
      out_.write(output_.data(), std::ssize(output_) - state_->avail_out);
    } while (out_ && (state_->avail_in > 0 || (is_last && state_->internal_state.state != ZSTATE_END)));
    setp(input_.data(), input_.data() + input_.size());
  }

 private:
  int_type overflow(int_type next) override {
    compress(false);
    return traits_type::eq_int_type(next, traits_type::eof()) ? 0 : sputc(traits_type::to_char_type(next));
  }

  std::ostream& out_;
  std::unique_ptr<isal_zstream> state_ = std::make_unique<isal_zstream>();
  std::vector<std::uint8_t> workspace_ = std::vector<std::uint8_t>(ISAL_DEF_LVL1_DEFAULT);
  std::vector<char> input_ = std::vector<char>(std::size_t{1} << 18);
  std::vector<char> output_ = std::vector<char>(std::size_t{1} << 18);
};

}  // namespace

void write_gzipped(std::ostream& out, const std::function<void(std::ostream&)>& write) {
  GzipBuffer buffer(out);
  std::ostream plain(&buffer);
  write(plain);
  buffer.compress(true);
}

}  // namespace ampscope::cli
