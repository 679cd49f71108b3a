#include "cli/inputs/scratch_space.hpp"

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <utility>

#include "tracer/records/text.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

class RenamingProcess : public ProcessSink {
 public:
  RenamingProcess(std::unique_ptr<ProcessSink> next, const ScratchSpace& scratch,
                  std::span<const QualityNote> notes)
      : next_(std::move(next)), scratch_(scratch), notes_(notes) {}

  void add(const Record& record) override {
    const auto* const note = std::get_if<QualityNote>(&record);
    if (note == nullptr) return next_->add(record);
    next_->add(QualityNote{note->id, note->count, scratch_.with_true_names(note->message)});
  }

  void finish(const Process& process) override {
    for (const QualityNote& note : notes_) next_->add(note);
    Process renamed = process;
    renamed.source = scratch_.with_true_names(process.source);
    renamed.database = scratch_.with_true_names(process.database);
    next_->finish(renamed);
  }

 private:
  std::unique_ptr<ProcessSink> next_;
  const ScratchSpace& scratch_;
  std::span<const QualityNote> notes_;
};

class RenamingSink : public Sink {
 public:
  RenamingSink(Sink& next, const ScratchSpace& scratch, std::span<const QualityNote> notes)
      : next_(next), scratch_(scratch), notes_(notes) {}

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override {
    return std::make_unique<RenamingProcess>(next_.begin_process(strings), scratch_,
                                             has_begun_.exchange(true) ? notes_.first(0) : notes_);
  }

 private:
  Sink& next_;
  const ScratchSpace& scratch_;
  std::span<const QualityNote> notes_;
  std::atomic<bool> has_begun_ = false;
};

}  // namespace

ScratchSpace::~ScratchSpace() {
  std::error_code ignored;
  if (is_used()) fs::remove_all(folder_, ignored);
  // Each looks for itself from the newest on.
  while (!unfinished_.empty()) unfinished_.pop_back();
}

std::string ScratchSpace::reserve(const std::string& file_name) {
  if (!is_used()) {
    const char* const chosen = std::getenv("TMPDIR");
    const fs::path parent = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
    std::string folder = parent / "ampscope-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr)
      throw InputError(
          parent,
          "does not allow creating a temporary folder. Set TMPDIR to a folder with room for the input.");
    folder_ = folder;
    remove_when_stopped(folder_);
  }
  std::string path = fs::path(folder_) / file_name;
  remove_when_stopped(path);
  return path;
}

std::string ScratchSpace::reserve_for(const std::string& true_name) {
  true_names_.push_back(true_name);
  return reserve(std::to_string(true_names_.size() - 1) + ".input");
}

void ScratchSpace::remove_when_stopped(const std::string& path) {
  unfinished_.emplace_back("", std::vector{path});
}

std::string ScratchSpace::with_true_names(std::string text) const {
  constexpr std::string_view kEnding = ".input";
  for (std::size_t at = 0; is_used() && (at = text.find(folder_ + '/', at)) != std::string::npos;) {
    const std::size_t number = at + folder_.size() + 1;
    const std::size_t end = text.find(kEnding, number);
    const auto index = parse_number<std::size_t>(std::string_view(text).substr(number, end - number));
    if (end == std::string::npos || !index || *index >= true_names_.size()) break;
    text.replace(at, end + kEnding.size() - at, true_names_[*index]);
    at += true_names_[*index].size();
  }
  return text;
}

std::vector<Source> with_true_names(std::vector<Source> sources, const std::shared_ptr<ScratchSpace>& scratch,
                                    std::vector<QualityNote> notes) {
  for (Source& source : sources) {
    if (!scratch->is_used() && notes.empty()) break;
    source.path = scratch->with_true_names(source.path);
    source.read = [scratch, own = std::exchange(notes, {}), read = source.read](const ReadContext& context) {
      try {
        RenamingSink sink(context.sink, *scratch, own);
        read({sink, context.threads, context.progress});
      } catch (const InputError& error) {
        throw InputError(scratch->with_true_names(error.what()));
      }
    };
  }
  return sources;
}

}  // namespace ampscope::cli
