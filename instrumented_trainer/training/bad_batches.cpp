#include "instrumented_trainer/training/bad_batches.hpp"

#include <ATen/Context.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/pickler.h>
#include <unistd.h>

#include <cmath>

namespace ampscope::trainer {
namespace {

namespace fs = std::filesystem;

constexpr int kMostFiles = 3;
constexpr std::size_t kMostBytes = 256 << 20;

c10::impl::GenericDict dictionary(std::initializer_list<std::pair<const char*, c10::IValue>> entries) {
  c10::impl::GenericDict all(c10::StringType::get(), c10::AnyType::get());
  for (const auto& [key, value] : entries) all.insert(key, value);
  return all;
}

/// As torch.save() would. LibTorch's own pickle_save() adds type tags, which weights_only=True refuses.
void write_for_torch_load(const std::string& path, const c10::IValue& content) {
  std::string pickle;
  torch::jit::Pickler pickler([&pickle](const char* bytes, std::size_t size) { pickle.append(bytes, size); },
                              nullptr, nullptr, nullptr, nullptr, /*tag_aggregates=*/false);
  pickler.protocol();
  pickler.pushIValue(content);
  pickler.stop();
  caffe2::serialize::PyTorchStreamWriter file(path);
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  file.writeRecord("data.pkl", pickle.data(), pickle.size());
  for (std::size_t index = 0; index < pickler.tensorData().size(); ++index) {
    const c10::Storage& storage = pickler.tensorData()[index].storage();
    file.writeRecord("data/" + std::to_string(index), storage.data(), storage.nbytes());
  }
  file.writeEndOfFile();
}

}  // namespace

void BadBatches::step_begins(std::int64_t step) {
  if (folder_.empty()) return;
  at::Generator generator = at::globalContext().defaultGenerator(device_);
  const std::lock_guard lock(generator.mutex());
  unjudged_.push_back({step, generator.get_state()});
}

void BadBatches::judge(const annotate::Update& update) {
  if (unjudged_.empty() || update.outcome == annotate::Outcome::replayed) return;
  const Start start = std::move(unjudged_.front());
  unjudged_.pop_front();
  if (doubtful_ && start.step > doubtful_->first.step + 2) settle_doubt();
  const bool applied = update.outcome == annotate::Outcome::applied;
  const bool loss_is_bad = !std::isfinite(*update.loss) || losses_.stands_out(*update.loss);
  const bool norm_is_bad = applied && !std::isfinite(*update.gradient_norm);
  // A bad update harms the weights of every rank, and with them the steps that follow.
  const bool follows =
      was_applied_ && (was_bad_ || (loss_is_bad && is_saved_elsewhere(start.step - 2, start.step)));
  if (loss_is_bad && !follows) {
    save(start, *update.loss, std::isfinite(*update.loss));
  } else if (norm_is_bad && !follows) {
    doubtful_.emplace(start, *update.loss);
  }
  was_bad_ = loss_is_bad || norm_is_bad;
  was_applied_ = applied;
}

void BadBatches::settle_doubt() {
  const auto doubtful = std::exchange(doubtful_, std::nullopt);
  if (doubtful && !is_saved_elsewhere(doubtful->first.step, doubtful->first.step + 1))
    save(doubtful->first, doubtful->second, /*is_spike=*/false);
}

bool BadBatches::is_saved_elsewhere(std::int64_t first, std::int64_t end) const {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    for (std::int64_t step = first; step < end; ++step) {
      const bool is_of_step =
          entry.path().filename().string().starts_with("step" + std::to_string(step) + "-rank");
      if (is_of_step && entry.last_write_time(ignored) >= began_) return true;
    }
  }
  return false;
}

void BadBatches::save(const Start& start, double loss, bool is_spike) {
  int& files = is_spike ? files_of_spikes_ : files_of_overflows_;
  if (files == kMostFiles) return;
  ++files;
  c10::impl::GenericList calls(c10::AnyType::get());
  c10::impl::GenericList targets(c10::AnyType::get());
  std::size_t bytes = 0;
  for (const Batch& batch : read_(start.step)) {
    bytes += batch.input.nbytes() + batch.target.nbytes();
    if (bytes > kMostBytes) break;
    auto call = dictionary({{"args", c10::ivalue::Tuple::create(batch.input.clone())}});
    if (calls.empty()) call.insert(device_.is_cuda() ? "cuda_rng_state" : "rng_state", start.random_state);
    calls.push_back(call);
    targets.push_back(batch.target.clone());
  }
  std::string path = folder_ + "/step" + std::to_string(start.step) + "-rank" + std::to_string(rank_);
  path += fs::exists(path + ".pt") ? '-' + std::to_string(::getpid()) + ".pt" : ".pt";
  try {
    write_for_torch_load(path, dictionary({{"step", start.step},
                                           {"rank", rank_},
                                           {"loss", loss},
                                           {"calls", calls},
                                           {"targets", targets},
                                           {"complete", bytes <= kMostBytes}}));
    annotate::mark(annotate::Message("saved_batch").field("step", start.step).field("path", path));
  } catch (const std::exception&) {
    annotate::mark(annotate::Message("note")
                       .field("id", "batch_not_saved")
                       .field("message", "bad batches could not be written, such as " + path));
  }
}

}  // namespace ampscope::trainer
