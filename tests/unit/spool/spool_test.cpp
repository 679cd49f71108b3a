#include <gmock/gmock.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>

#include "support/memory_sink.hpp"
#include "tracer/capture/cupti_search.hpp"
#include "tracer/spool/chunks.hpp"
#include "tracer/spool/crc.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/reader.hpp"

namespace ampscope {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

/// Two steps of scripted_gpu_job's rank 1, as version 1 wrote them. Never regenerate it.
constexpr const char* kVersion1 = "tests/inputs/spool/version-1.spool";
/// The same, as version 2 wrote them.
constexpr const char* kVersion2 = "tests/inputs/spool/version-2.spool";

testing::KeptProcess read_only_process(const std::string& path) {
  testing::MemorySink sink;
  for (const Source& source : open_spool(path)) source.read({sink});
  return sink.processes.at(0);
}

class ReleasedSpool : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Spool, ReleasedSpool, ::testing::Values(kVersion1, kVersion2));

TEST_P(ReleasedSpool, StaysReadable) {
  const testing::KeptProcess kept = read_only_process(GetParam());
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
  explicit DamagedSpool(const char* sound = kVersion1)
      : whole_(spool::read_small_file(spool::process_files(sound).at(0))) {
    fs::copy(sound, path_);
  }
  ~DamagedSpool() override { fs::remove_all(path_); }

  testing::KeptProcess read_as(const std::string& bytes) const {
    std::ofstream(spool::process_files(path_).at(0), std::ios::binary) << bytes;
    return read_only_process(path_);
  }

  const std::string path_ = ::testing::TempDir() + "spool-" + std::to_string(::getpid());
  const std::string whole_;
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
    spool::ChunkHeader header{.magic = spool::kVersion1ChunkMagic, .bytes = spool::kBlockBytes, .stream = 99};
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
  const spool::Manifest later{.version = spool::kVersion + 1};
  std::ofstream(spool::manifest_path(path_), std::ios::binary)
      .write(reinterpret_cast<const char*>(&later), sizeof later);
  EXPECT_THAT([this] { open_spool(path_); },
              ::testing::ThrowsMessage<InputError>(HasSubstr("Upgrade ampscope")));
}

class DamagedVersion2 : public DamagedSpool {
 protected:
  DamagedVersion2() : DamagedSpool(kVersion2) {}

  /// Whether a note tells of the harm, or else the process and its kernels and ranges are as they were.
  bool is_noted_or_harmless(const std::string& bytes) const {
    const testing::KeptProcess kept = read_as(bytes);
    const auto is_new = [this](const QualityNote& note) { return sound_.noted(note.id) == 0; };
    return std::ranges::any_of(kept.all<QualityNote>(), is_new) || facts(kept) == facts(sound_);
  }

 private:
  static std::pair<std::vector<std::string>, std::vector<std::int64_t>> facts(
      const testing::KeptProcess& kept) {
    const Process& process = kept.process;
    std::vector<std::int64_t> numbers{std::ssize(kept.records), process.clock_offset, process.pid.value_or(0),
                                      process.last_alive.value_or(0), static_cast<int>(process.state)};
    for (const Range& range : kept.all<Range>())
      numbers.insert(numbers.end(), {range.start, range.end, range.thread});
    for (const Kernel& kernel : kept.all<Kernel>())
      numbers.insert(numbers.end(), {kernel.start, kernel.end, kernel.stream, kernel.correlation});
    std::vector<std::string> texts = kept.strings;
    texts.insert(texts.end(), {process.host, process.command});
    return {texts, numbers};
  }

  const testing::KeptProcess sound_ = read_only_process(kVersion2);
};

TEST_F(DamagedVersion2, NoChangedByteGoesUnnoticed) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  for (std::size_t at = 0; at < whole_.size(); ++at) {
    const std::size_t header =
        at < spool::kBlockBytes ? sizeof(spool::ProcessHeader) : sizeof(spool::CheckedChunkHeader);
    if (at % spool::kBlockBytes >= header && (whole_[at] == 0 || random() % 16 != 0)) continue;
    std::string bytes = whole_;
    bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
    ASSERT_TRUE(is_noted_or_harmless(bytes)) << at;
  }
}

TEST_F(DamagedVersion2, NoZeroedMissingOrMisplacedPageGoesUnnoticed) {
  constexpr std::size_t kPage = spool::kBlockBytes;
  for (std::size_t at = 0; at < whole_.size(); at += kPage) {
    EXPECT_TRUE(is_noted_or_harmless(std::string(whole_).replace(at, kPage, kPage, '\0'))) << at;
    EXPECT_TRUE(is_noted_or_harmless(std::string(whole_).erase(at, kPage))) << at;
    EXPECT_TRUE(is_noted_or_harmless(whole_.substr(0, at + 100))) << at;
    for (std::size_t from = 0; from < whole_.size(); from += kPage)
      EXPECT_TRUE(is_noted_or_harmless(std::string(whole_).replace(at, kPage, whole_, from, kPage))) << at;
  }
}

TEST(SpoolCrc, IsCrc32cOnEveryProcessor) {
  // RFC 3720, B.4: the 32 bytes from 0 to 31.
  constexpr std::uint64_t kWords[] = {0x0706050403020100, 0x0f0e0d0c0b0a0908, 0x1716151413121110,
                                      0x1f1e1d1c1b1a1918};
  std::uint32_t by_table = spool::kCrcStart;
  for (const std::uint64_t word : kWords) by_table = spool::crc_by_table(by_table, word);
  EXPECT_EQ(~by_table, 0x46dd794eU);
  EXPECT_EQ(~spool::crc_of_words(spool::kCrcStart, kWords, sizeof kWords), 0x46dd794eU);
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

TEST(ClockMap, FollowsAWanderingClockForAWeek) {
  constexpr std::int64_t kSecond = 1'000'000'000;
  constexpr std::int64_t kWeek = 604'800;
  // Its rate swings by 50 parts in a million, once in two hours.
  const auto truth = [](std::int64_t time) {
    return kSecond + time + std::llround(5e7 * std::sin(static_cast<double>(time) / (1000 * kSecond)));
  };
  spool::ClockMap clock;
  for (std::int64_t second = 1; second <= kWeek; ++second)
    clock.add({second * kSecond, truth(second * kSecond)});
  for (std::int64_t time = kWeek * kSecond; time > kSecond; time -= 997 * kSecond + 1234567)
    ASSERT_LE(std::abs(clock(time) - truth(time)), 110) << time;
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
