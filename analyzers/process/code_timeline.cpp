#include "analyzers/process/code_timeline.hpp"

#include <re2/re2.h>

#include <ranges>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

/// PyTorch's profiler cuts the folders of `sys.path` off, so only its name shows that a module is installed.
std::string with_folder(const std::string& file) {
  static const RE2 kStandard(
      R"((_?abc|_collections_abc|_weakrefset|argparse|ast|asyncio|collections|concurrent|contextlib|copy|)"
      R"(copyreg|dataclasses|datetime|dis|enum|functools|genericpath|gzip|importlib|inspect|json|linecache|)"
      R"(logging|multiprocessing|os|pathlib|pickle|posixpath|queue|random|re|runpy|selectors|shutil|signal|)"
      R"(socket|ssl|statistics|string|subprocess|tempfile|threading|traceback|types|typing|unittest|uuid|)"
      R"(warnings|weakref|zipfile)(\.py|/.*))");
  static const RE2 kInstalled(
      R"((torch|triton|typing_extensions|PIL|accelerate|apex|deepspeed|diffusers|einops|flash_attn|lightning|)"
      R"(megatron|nemo|numpy|pandas|peft|pytorch_lightning|ray|timm|tokenizers|torchaudio|torchmetrics|)"
      R"(torchrec|torchvision|tqdm|transformer_engine|transformers|trl|wandb)(\.py|/.*))");
  if (RE2::FullMatch(file, kStandard)) return "/lib/python3/" + file;
  return RE2::FullMatch(file, kInstalled) ? "site-packages/" + file : file;
}

}  // namespace

void CodeTimeline::add(const StackSample& sample, const StringPool& strings) {
  stretches_.push_back({{sample.time, sample.time + 1}, sample.span, texts_->intern(strings[sample.frames])});
}

void CodeTimeline::add(const Range& frame, const StringPool& strings) {
  if (frame.name >= frames_by_name_.size()) frames_by_name_.resize(frame.name + 1);
  std::optional<TracedFrame>& known = frames_by_name_[frame.name];
  if (!known) {
    static const RE2 kFrame(R"(([^\t\n]+)\((\d+)\): ([^\t\n]+))");
    const std::string_view name = strings[frame.name];
    std::string file;
    std::string line;
    std::string function;
    known.emplace();
    if (RE2::FullMatch({name.data(), name.size()}, kFrame, &file, &line, &function)) {
      file = with_folder(file);
      known->is_own = owner_of(file) == CodeOwner::user;
      if (owner_of(file) != CodeOwner::runtime)
        known->text = texts_->intern(file + '\t' + line + '\t' + function);
    }
  }
  if (known->text != kNoString)
    frames_.push_back(
        {{frame.start, frame.end}, static_cast<std::uint32_t>(frame.thread), known->text, known->is_own});
}

StringId CodeTimeline::stack_of(const std::vector<TracedFrame>& open) {
  std::string text;
  int own = 0;
  for (const TracedFrame& frame : std::views::reverse(open)) {
    if (!frame.is_own && !text.empty()) continue;
    (text += text.empty() ? "" : "\n") += (*texts_)[frame.text];
    if (frame.is_own && ++own == 2) break;
  }
  return texts_->intern(text);
}

/// Autograd's threads run inside the training thread's call of backward(), so all frames nest as one stack.
void CodeTimeline::follow_frames() {
  constexpr std::size_t kDeepest = 1000;
  std::ranges::sort(frames_, {},
                    [](const TracedFrame& each) { return std::pair(each.time.start, -each.time.end); });
  std::vector<TracedFrame> open;
  Nanoseconds now = 0;
  const auto run_until = [&](Nanoseconds time) {
    while (!open.empty() && now < time) {
      const Nanoseconds end = std::min(time, open.back().time.end);
      if (end > now) stretches_.push_back({{now, end}, end - now, stack_of(open)});
      now = std::max(now, end);
      if (open.back().time.end <= now) open.pop_back();
    }
    now = time;
  };
  for (const TracedFrame& frame : frames_) {
    run_until(frame.time.start);
    if (open.size() < kDeepest) open.push_back(frame);
  }
  run_until(std::numeric_limits<Nanoseconds>::max());
}

void CodeTimeline::finish(const ModuleRanges& modules) {
  std::erase_if(frames_, [&](const TracedFrame& each) { return !modules.trains_on(each.thread); });
  if (stretches_.empty()) {
    follow_frames();
  } else {
    std::ranges::sort(stretches_, {}, [](const CodeStretch& each) { return each.time.start; });
    std::vector<Nanoseconds> spans;
    for (const CodeStretch& sample : stretches_) {
      if (sample.weight > 0) spans.push_back(sample.weight);
    }
    period_ = median(std::move(spans)).value_or(1);
  }
  frames_ = std::vector<TracedFrame>();
}

std::span<const CodeStretch> CodeTimeline::touching(Interval window) const {
  const auto first = std::ranges::upper_bound(stretches_, window.start, {},
                                              [](const CodeStretch& each) { return each.time.end; });
  return {first, std::ranges::lower_bound(first, stretches_.end(), window.end, {},
                                          [](const CodeStretch& each) { return each.time.start; })};
}

}  // namespace ampscope
