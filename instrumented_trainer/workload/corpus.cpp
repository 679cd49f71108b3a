#include "instrumented_trainer/workload/corpus.hpp"

#include <filesystem>
#include <fstream>
#include <random>
#include <vector>

#include "instrumented_trainer/setup/usage_error.hpp"
#include "instrumented_trainer/workload/draw.hpp"

namespace ampscope::trainer {
namespace {

constexpr std::uintmax_t kLargestText = std::uintmax_t{4} << 30;

std::string synthetic_text(std::size_t length, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::string> words(64);
  for (std::string& word : words) {
    word.resize(2 + random() % 7);
    for (char& letter : word) letter = static_cast<char>('a' + random() % 26);
  }
  std::string text;
  while (text.size() < length) text += words[random() % words.size()] + ' ';
  return text;
}

}  // namespace

void check_text_file(const std::string& path, int context) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  const std::string subject = "--data " + path;
  refuse_if(static_cast<bool>(error), subject + ": " + error.message() + "; name a text file");
  refuse_if(!std::ifstream(path), subject + " cannot be read; check its permissions");
  refuse_if(size > kLargestText, subject + " is larger than 4 GiB; use a part of it");
  refuse_if(size <= static_cast<std::uintmax_t>(context),
            subject + " has " + std::to_string(size) + " bytes, and a sample needs " +
                std::to_string(context + 1) + "; use a longer text or a smaller --context");
}

Corpus::Corpus(const std::string& path, int context, std::uint64_t seed) : length_(context + 1), seed_(seed) {
  if (path.empty()) {
    text_ = synthetic_text(length_ + (1 << 18), seed);
    return;
  }
  check_text_file(path, context);
  text_.resize(std::filesystem::file_size(path));
  std::ifstream file(path, std::ios::binary);
  refuse_if(!file.read(text_.data(), static_cast<std::streamsize>(text_.size())) || text_.size() < length_,
            "--data " + path + " ended early; is something writing to it?");
}

std::string_view Corpus::window(std::int64_t step, std::int64_t sample) const {
  const std::uint64_t draw = draw_for(seed_, step, sample);
  return std::string_view(text_).substr(draw % (text_.size() - length_ + 1), length_);
}

}  // namespace ampscope::trainer
