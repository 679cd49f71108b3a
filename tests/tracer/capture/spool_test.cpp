#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "support/memory_sink.hpp"
#include "tracer/capture/cupti_search.hpp"
#include "tracer/capture/spool_chunks.hpp"
#include "tracer/capture/spool_directory.hpp"
#include "tracer/capture/spool_reader.hpp"

namespace ampscope {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

/// Two steps of scripted_gpu_job's rank 1, as version 1 wrote them. Never regenerate it.
constexpr const char* kVersion1 = "tests/tracer/capture/version-1.spool";

testing::KeptProcess read_only_process(const std::string& path) {
  testing::MemorySink sink;
  for (const Source& source : open_spool(path)) source.read({sink});
  return sink.processes.at(0);
}

TEST(Spool, Version1StaysReadable) {
  const testing::KeptProcess kept = read_only_process(kVersion1);
  EXPECT_EQ(kept.process.rank, 1);
  EXPECT_EQ(kept.process.state, ProcessState::finished);
  EXPECT_EQ(kept.all<Kernel>().size(), 2U * 7);
  EXPECT_EQ(kept.all<Copy>().size(), 2U * 3);
  EXPECT_EQ(kept.all<ApiCall>().size(), 2U * 8);
  EXPECT_EQ(kept.all<Update>().size(), 2U);
  EXPECT_EQ(kept.all<CollectiveCall>().size(), 2U * (1 + 4 + 4));
  EXPECT_EQ(kept.all<Device>().at(0).uuid, "GPU-01020000-0000-0000-0000-000000000000");
  EXPECT_EQ(kept.all<QualityNote>().size(), 1U);
  EXPECT_EQ(kept.noted("gpu_records_dropped"), 3);
  Nanoseconds busy = 0;
  for (const Kernel& kernel : kept.all<Kernel>()) busy += kernel.end - kernel.start;
  EXPECT_NEAR(busy, 2 * 18e6, 1e5);
}

class DamagedSpool : public ::testing::Test {
 protected:
  DamagedSpool() { fs::copy(kVersion1, path_); }
  ~DamagedSpool() override { fs::remove_all(path_); }

  testing::KeptProcess read_as(const std::string& bytes) const {
    std::ofstream(spool::process_files(path_).at(0), std::ios::binary) << bytes;
    return read_only_process(path_);
  }

  const std::string path_ = ::testing::TempDir() + "spool-" + std::to_string(::getpid());
  const std::string whole_ = spool::read_small_file(spool::process_files(kVersion1).at(0));
};

TEST_F(DamagedSpool, ALostChunkCostsOnlyItsOwnRecords) {
  std::string bytes = whole_;
  bytes.replace(bytes.size() - spool::kBlockBytes, 8, "garbage!");
  const testing::KeptProcess kept = read_as(bytes);
  EXPECT_EQ(kept.noted("spool_damaged"), 1);
  EXPECT_EQ(kept.all<Update>().size(), 2U);
}

TEST_F(DamagedSpool, ALostHeaderOrManifestCostsNoRecord) {
  fs::remove(spool::manifest_path(path_));
  EXPECT_TRUE(is_spool(path_));
  const testing::KeptProcess kept = read_as(std::string(64, 'x') + whole_.substr(64));
  EXPECT_EQ(kept.noted("spool_damaged"), 1);
  EXPECT_EQ(kept.all<Kernel>().size(), 14U);
}

TEST_F(DamagedSpool, EveryCutIsNoticed) {
  for (std::size_t size = 0; size < whole_.size(); size += 512) {
    EXPECT_GT(read_as(whole_.substr(0, size)).noted("spool_damaged"), 0) << size;
  }
}

TEST_F(DamagedSpool, RandomDamageYieldsOnlyForwardRanges) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 1000; ++trial) {
    std::string bytes = whole_;
    for (int flip = 0; flip < 20; ++flip) {
      const std::size_t block = random() % (bytes.size() / spool::kBlockBytes);
      bytes[block * spool::kBlockBytes + random() % (flip % 2 == 0 ? 128 : 2048)] =
          static_cast<char>(random());
    }
    for (const Range& range : read_as(bytes).all<Range>()) ASSERT_LE(range.start, range.end) << trial;
  }
}

TEST_F(DamagedSpool, AKindFromALaterReleaseIsSkippedAndCounted) {
  std::string chunk(spool::kBlockBytes, '\0');
  const struct {
    spool::ChunkHeader header{.bytes = spool::kBlockBytes, .stream = 99};
    spool::RecordHeader unknown{.bytes = 13, .kind = spool::Kind{999}};
    char content[8] = "later";
    spool::RecordHeader mark{.bytes = 16, .kind = spool::Kind::mark};
    spool::Instant time{1};
  } records;
  std::memcpy(chunk.data(), &records, sizeof records);
  const testing::KeptProcess kept = read_as(whole_ + chunk);
  EXPECT_EQ(kept.noted("unknown_spool_records"), 1);
  EXPECT_EQ(kept.all<Mark>().size(), 1U);
}

TEST_F(DamagedSpool, ALaterVersionIsRefused) {
  const spool::Manifest later{.version = 2};
  std::ofstream(spool::manifest_path(path_), std::ios::binary)
      .write(reinterpret_cast<const char*>(&later), sizeof later);
  EXPECT_THAT([this] { open_spool(path_); },
              ::testing::ThrowsMessage<InputError>(HasSubstr("Upgrade ampscope")));
}

TEST(ClockMap, InterpolatesBetweenPointsAndExtrapolatesAtTheOverallRate) {
  spool::ClockMap clock;
  for (const spool::ClockPoint point :
       {spool::ClockPoint{1000, 5000}, {2000, 6500}, {1990, 6400}, {3000, 7500}})
    clock.add(point);
  EXPECT_EQ(clock(900), 4900);
  EXPECT_EQ(clock(1500), 5750);
  EXPECT_EQ(clock(2500), 7000);
  EXPECT_EQ(clock(4000), 8750);
}

TEST(CuptiSearch, PrefersTheLoadedCopyThenTheWheelsThenTheSystems) {
  const auto candidates =
      capture::cupti_candidates({"/site/torch/lib/libtorch_cuda.so",
                                 "/site/nvidia/cuda_runtime/lib/libcudart.so.12", "/own/libcupti.so.12"});
  const auto place = [&](const char* name) {
    return std::ranges::find(candidates, name) - candidates.begin();
  };
  EXPECT_EQ(place("/own/libcupti.so.12"), 0);
  EXPECT_LT(place("/site/torch/lib/../../nvidia/cuda_cupti/lib/libcupti.so.12"), place("libcupti.so.12"));
  EXPECT_LT(place("libcupti.so.12"), place("libcupti.so.13"));
}

}  // namespace
}  // namespace ampscope
