#include <gmock/gmock.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <latch>

#include "instrumented_trainer/setup/balance.hpp"
#include "instrumented_trainer/setup/usage_error.hpp"
#include "instrumented_trainer/workload/images.hpp"
#include "instrumented_trainer/workload/loader.hpp"

namespace ampscope::trainer {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

/// What opening a folder of these files, and reading an image of it, is refused for.
std::string refusal(ModelKind model, const std::vector<std::pair<std::string, std::string>>& files) {
  const std::filesystem::path folder = testing::TempDir() + "ampscope-data-" + std::to_string(getpid());
  std::filesystem::create_directory(folder);
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((folder / name).parent_path());
    std::ofstream(folder / name, std::ios::binary) << content;
  }
  const Options options{.model = {.kind = model, .image_size = 28, .classes = 2}, .data = folder};
  std::string reason = "accepted";
  try {
    std::vector<float> pixels(static_cast<std::size_t>(options.model.channels()) * 28 * 28);
    open_images(options)->read(0, pixels);
  } catch (const UsageError& error) {
    reason = error.what();
  }
  std::filesystem::remove_all(folder);
  return reason;
}

TEST(Images, BadIdxFilesAreNamed) {
  const std::string header = "\0\0\x08\x03\0\0\0\x01\0\0\0\x1c\0\0\0\x1c"s;
  const std::string image = header + std::string(784, 'x');
  const std::string label = "\0\0\x08\x01\0\0\0\x01\x01"s;
  const std::array<std::string, 3> cases[] = {
      {image, label, "accepted"},
      {image.substr(0, 10), label, "idx3-ubyte is cut off in its header"},
      {image + 'x', label, "idx3-ubyte is too long"},
      {"\0\0\x08\x03\xff\xff\xff\xff"s + image.substr(8), label, "idx3-ubyte is cut off"},
      {"\x1f\x8b\x08\x08", label, "idx3-ubyte is compressed"},
      {label, image, "idx3-ubyte is not an IDX file of images"},
      {image, label.substr(0, 8), "idx1-ubyte is cut off"},
      {image, "\0\0\x08\x01\0\0\0\x02\0\0"s, "idx1-ubyte 2 labels"},
      {image, label.substr(0, 8) + '\x02', "idx1-ubyte has the label 2"}};
  for (const auto& [images, labels, reason] : cases) {
    EXPECT_THAT(
        refusal(ModelKind::mnist, {{"train-images-idx3-ubyte", images}, {"train-labels.idx1-ubyte", labels}}),
        HasSubstr(reason));
  }
  EXPECT_THAT(refusal(ModelKind::mnist, {{"train-images-idx3-ubyte.gz", ""}}), HasSubstr("run gunzip"));
  EXPECT_THAT(refusal(ModelKind::mnist, {}), HasSubstr("there is no file"));
}

TEST(Images, BadFoldersAreNamed) {
  constexpr ModelKind kModel = ModelKind::resnet18;
  EXPECT_THAT(refusal(kModel, {{"x.jpg", ""}}), HasSubstr("has no subfolders"));
  EXPECT_THAT(refusal(kModel, {{"cats/x.png", ""}}), HasSubstr("cats has no .jpg"));
  EXPECT_THAT(refusal(kModel, {{"a/x.jpg", ""}, {"b/x.jpg", ""}, {"c/x.jpg", ""}}),
              HasSubstr("raise --classes"));
  EXPECT_THAT(refusal(kModel, {{"a/x.jpg", "\x89PNG"}}), HasSubstr("a/x.jpg: Not a JPEG file"));
}

TEST(Balance, MakesTheSlowestStageAsFastAsCanBe) {
  EXPECT_THAT(balance_by_cost({1, 2, 3, 4, 5, 6, 7, 8, 9}, 3), ElementsAre(5, 2, 2));
  EXPECT_THAT(balance_by_cost({9, 1, 1, 1, 1}, 2), ElementsAre(1, 4));
  EXPECT_THAT(balance_by_cost({0, 0, 9}, 3), ElementsAre(1, 1, 1));
}

TEST(Loader, WorkersLoadSideBySideInOrderAndNotFarAhead) {
  constexpr int kWorkers = 3;
  std::latch all_at_work(kWorkers);
  std::atomic<std::int64_t> asked = 0;
  Loader<std::int64_t> loader(
      [&](std::int64_t step) {
        if (step < kWorkers) all_at_work.arrive_and_wait();
        EXPECT_LT(step, std::min<std::int64_t>(100, asked + 2 * kWorkers));
        return step * step;
      },
      100, kWorkers);
  for (std::int64_t step = 0; step < 100; ++step) {
    ++asked;
    EXPECT_EQ(loader.next(), step * step);
  }
}

TEST(Loader, AnErrorArrivesAtItsOwnStep) {
  for (const int workers : {0, 2}) {
    Loader<std::int64_t> loader(
        [](std::int64_t step) { return step == 1 ? throw std::range_error("unreadable") : step; }, 50,
        workers);
    EXPECT_EQ(loader.next(), 0);
    EXPECT_THROW(loader.next(), std::range_error);
  }
}

}  // namespace
}  // namespace ampscope::trainer
