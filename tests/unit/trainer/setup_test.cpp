#include <gmock/gmock.h>

#include <cmath>
#include <filesystem>

#include "instrumented_trainer/setup/options.hpp"
#include "instrumented_trainer/setup/placement.hpp"
#include "instrumented_trainer/setup/text.hpp"
#include "instrumented_trainer/setup/usage_error.hpp"
#include "instrumented_trainer/training/loss_scale.hpp"
#include "instrumented_trainer/workload/corpus.hpp"

namespace ampscope::trainer {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;

Options parse(const std::string& line) { return parse_options(split(line, ' ')).value(); }

template <typename Action>
std::string refusal(Action action) {
  try {
    action();
  } catch (const UsageError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Options, RefusalsGiveTheirReason) {
  const std::pair<const char*, const char*> cases[] = {
      {"--nproc 0", "from 1 to 1024"},
      {"--steps 1e3", "whole number"},
      {"--lr nan", "not 'nan'"},
      {"--init-scale inf", "not 'inf'"},
      {"--loss-scale 0", "--loss-scale takes"},
      {"--opt-level 01", "O0|O1|O2|O3"},
      {"--dtype fp32", "--opt-level O0"},
      {"--bucket-size 25XB", "such as"},
      {"--bucket-size -1", "such as"},
      {"--bucket-size 0", "at least one byte"},
      {"--bucket-size 99999999999999999999GiB", "up to"},
      {"--no-such-flag", "--help"},
      {"--prof 5:5", "A:B"},
      {"--prof 20:30", "after the last step"},
      {"--allreduce apex --bucket-size 1MiB", "belongs to --allreduce ddp"},
      {"--allreduce delay --allreduce-streams 2", "belongs to --allreduce apex"},
      {"--allreduce delay --trigger-params head.bias", "belongs to --allreduce apex"},
      {"--cycle-time 5", "belongs to --allreduce horovod"},
      {"--allreduce flat --retain-buffers", "always views"},
      {"--allreduce horovod --retain-buffers", "each cycle"},
      {"--loss-scale 128 --on-overflow replay", "a scale that can fall"},
      {"--loss-scale 128 --init-scale 4", "fixes it"},
      {"--min-scale 8 --max-scale 4", "above --max-scale"},
      {"--model transformer --hidden 30", "multiple of --heads"},
      {"--model transformer --batch-norm", "needs --model mlp"},
      {"--model resnet18 --hidden 8", "needs --model mlp or transformer"},
      {"--model mnist --image-size 64", "needs --model resnet18"},
      {"--classes 4", "reads images"},
      {"--model resnet50 --dropout 0.1", "has none"},
      {"--model resnet18 --image-size 32 --batch-size 1", "one pixel"},
      {"--optimizer adam --momentum 0.5", "belongs to --optimizer sgd"},
      {"--lbfgs-history 3", "belongs to --optimizer lbfgs"},
      {"--optimizer lbfgs --opt-level O3", "use O2"},
      {"--deterministic --allreduce horovod", "fuses by timing"},
      {"--chunks 2", "add --balance"},
      {"--checkpoint never", "needs --balance or --model densenet"},
      {"--model densenet --checkpoint except_last", "use always or never"},
      {"--balance 2,0,2", "such as 3,2"},
      {"--balance 2,2", "names 2 stages"},
      {"--balance auto --chunks 3", "multiple of --chunks 3"},
      {"--balance auto --chunks 16 --batch-norm", "micro-batches of 2 samples"},
      {"--balance auto --allreduce apex", "no gradients are reduced"},
      {"--balance auto --check", "other layers"},
      {"--balance auto --deterministic", "goes by timings"},
      {"--balance auto --save weights", "put {rank}"},
      {"--balance auto --inject diverge:rank=1", "share no weights"},
      {"--backend nccl --device cpu", "needs GPUs"},
      {"--max-size 1MiB", "needs --mode allreduce_sweep"},
      {"--mode allreduce_sweep --allreduce apex", "no gradients"},
      {"--mode race_test --check", "trains no model"},
      {"--mode race_test", "add --no-average"},
      {"--mode race_test --no-average --predivide 3", "power of two"},
      {"--inject storm", "one of late,"},
      {"--inject late:rank=1", ":ms=N"},
      {"--inject hang", ":rank=N"},
      {"--inject hang:rank=1:ms=5", "a key of hang"},
      {"--inject late:rank=1:ms=-5", "from 0"},
      {"--inject late:rank=3:ms=5", "the last rank is 2"},
      {"--inject nonfinite:step=20", "ends before"},
      {"--inject nonfinite:phase=data", "forward or the backward"}};
  for (const auto& each : cases) {
    EXPECT_THAT(refusal([&] { check_for_ranks(parse(each.first), 3); }), HasSubstr(each.second))
        << each.first;
  }
}

TEST(Options, SettingsResolveDefaultsAndUnits) {
  const Settings expected = {{"bucket_size", "1572864"}, {"samples_per_step", "24"},
                             {"comm_dtype", "bf16"},     {"predivide", "3"},
                             {"data", "book.txt"},       {"loss_scale", "dynamic"}};
  const Options options = parse(
      "--bucket-size 1.5MiB --batch-size 4 --accumulate 2 --opt-level O2 --dtype bf16 --data /a/book.txt");
  EXPECT_THAT(settings_of(options, 3), IsSupersetOf(expected));
  EXPECT_EQ(parse("--bucket-size 2MB").reduction.bucket_bytes, 2'000'000);
}

TEST(Options, StagesShareOneBatch) {
  const Settings expected = {{"samples_per_step", "16"}, {"stages", "3"}, {"chunks", "2"}, {"data", "cats"}};
  const Options options =
      parse("--model resnet18 --data /a/cats/ --balance auto --chunks 2 --batch-size 8 --accumulate 2");
  EXPECT_THAT(settings_of(options, 3), IsSupersetOf(expected));
}

TEST(Options, OptLevelsHaveTheScalesOfApex) {
  for (const std::string level : {"O0", "O1", "O2", "O3"}) {
    const ScaleOptions scale = parse("--opt-level " + level).scale;
    EXPECT_EQ(scale.dynamic, level == "O1" || level == "O2");
    EXPECT_EQ(scale.initial, scale.dynamic ? 65536 : 1);
  }
  EXPECT_TRUE(parse("--opt-level O3 --init-scale 8").scale.dynamic);
}

TEST(Options, SavingReplacesAFileOnlyWhenForced) {
  EXPECT_THAT(refusal([] { save_path(parse("--save LICENSE"), 0); }), HasSubstr("--force"));
  EXPECT_THAT(refusal([] { save_path(parse("--save tests --force"), 0); }), HasSubstr("not a file"));
  EXPECT_THAT(refusal([] { save_path(parse("--save no/such/folder"), 0); }), HasSubstr("cannot write in"));
  EXPECT_EQ(save_path(parse("--save LICENSE"), 1), "");
  EXPECT_EQ(save_path(parse("--save " + testing::TempDir() + "w{rank}.st"), 2), testing::TempDir() + "w2.st");
}

std::vector<double> scales_after(const ScaleOptions& options, std::string_view overflows) {
  LossScale scale(options);
  std::vector<double> values;
  for (const char attempt : overflows) {
    scale.update(attempt == 'x');
    values.push_back(scale.value());
  }
  return values;
}

TEST(LossScale, MovesBetweenItsLimits) {
  EXPECT_THAT(scales_after({.initial = 8, .min = 3, .max = 8, .growth_interval = 2}, ".x.xx......"),
              ElementsAre(8, 4, 4, 3, 3, 3, 6, 6, 8, 8, 8));
  EXPECT_THAT(scales_after({.initial = 8, .growth_interval = 0}, "..x."), ElementsAre(8, 8, 4, 4));
  EXPECT_THAT(scales_after({.dynamic = false, .initial = 8, .growth_interval = 1}, ".x"), ElementsAre(8, 8));
}

TEST(LossScale, NeverClampsTheFirstScale) {
  EXPECT_THAT(scales_after({.initial = 0x1p40, .growth_interval = 1}, ".x"), ElementsAre(0x1p40, 0x1p39));
  EXPECT_THAT(scales_after({.initial = 0.25, .growth_interval = 1}, "x."), ElementsAre(0.25, 0.5));
}

TEST(LossScale, ReplaysEndAtTheLimitAndAtTheFloor) {
  LossScale scale({.initial = 2, .on_overflow = OnOverflow::replay, .max_replays = 3});
  EXPECT_TRUE(scale.may_replay(2));
  EXPECT_FALSE(scale.may_replay(3));
  scale.update(true);
  EXPECT_FALSE(scale.may_replay(0));
}

TEST(Placement, TorchrunWinsOverTheSlurmJobAroundIt) {
  const Placement placement = find_placement({{"RANK", "5"},
                                              {"WORLD_SIZE", "8"},
                                              {"LOCAL_RANK", "1"},
                                              {"LOCAL_WORLD_SIZE", "4"},
                                              {"MASTER_ADDR", "head"},
                                              {"MASTER_PORT", "1234"},
                                              {"SLURM_PROCID", "1"},
                                              {"SLURM_NTASKS", "2"}});
  EXPECT_THAT(placement, testing::FieldsAre(5, 8, 1, 4, "head", 1234, false, false, 0, std::nullopt));
}

TEST(Placement, SlurmMeetsAtItsFirstNode) {
  for (const auto& [list, host] : Environment{{"gpu[03-05,9]-ib,login", "gpu03-ib"},
                                              {"a-1,b", "a-1"},
                                              {"r[1,2]n[07-09]", "r1n07"},
                                              {"n7", "n7"}}) {
    const Placement placement = find_placement({{"SLURM_PROCID", "3"},
                                                {"SLURM_NTASKS", "4"},
                                                {"SLURM_LOCALID", "1"},
                                                {"SLURM_STEP_NODELIST", list}});
    EXPECT_EQ(placement.store_host, host);
    EXPECT_EQ(placement.local_rank, 1);
    EXPECT_FALSE(placement.loopback);
  }
}

TEST(Placement, OpenMpiNeedsAnAddressOnlyAcrossMachines) {
  Environment environment = {
      {"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}, {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}};
  EXPECT_TRUE(find_placement(environment).loopback);
  environment["OMPI_COMM_WORLD_LOCAL_SIZE"] = "1";
  EXPECT_THAT(refusal([&] { find_placement(environment); }), HasSubstr("set MASTER_ADDR"));
}

TEST(Placement, RefusesImpossibleRanks) {
  EXPECT_THAT(refusal([] { find_placement({{"RANK", "2"}, {"WORLD_SIZE", "2"}}); }),
              HasSubstr("from 0 to 1"));
  EXPECT_THAT(refusal([] { find_placement({{"RANK", "0"}}); }), HasSubstr("without WORLD_SIZE"));
}

TEST(Faults, StrikeTheirRankStepsAndAttempts) {
  const Fault fault = parse_fault("nonfinite:rank=1:step=2:every=3:attempts=1:value=inf");
  std::vector<int> struck;
  for (int step = 0; step < 9; ++step) {
    if (Injector({fault}, 1).poison(Phase::backward, {step})) struck.push_back(step);
  }
  EXPECT_THAT(struck, ElementsAre(2, 5, 8));
  EXPECT_TRUE(std::isinf(Injector({fault}, 1).poison(Phase::backward, {2}).value()));
  EXPECT_FALSE(Injector({fault}, 1).poison(Phase::backward, {2, 1}));
  EXPECT_FALSE(Injector({fault}, 1).poison(Phase::forward, {2}));
  EXPECT_FALSE(Injector({fault}, 0).poison(Phase::backward, {2}));
}

TEST(Corpus, WindowsDependOnSeedStepAndSample) {
  const Corpus corpus("LICENSE", 40, 1);
  EXPECT_EQ(corpus.window(3, 5).size(), 41);
  EXPECT_EQ(corpus.window(3, 5), Corpus("LICENSE", 40, 1).window(3, 5));
  EXPECT_NE(corpus.window(3, 5), Corpus("LICENSE", 40, 2).window(3, 5));
  EXPECT_NE(corpus.window(3, 5), corpus.window(5, 3));
  EXPECT_NE(corpus.window(3, 5), corpus.window(3, 6));
}

TEST(Corpus, RefusesFilesThatHoldNoSample) {
  const auto size = static_cast<int>(std::filesystem::file_size("LICENSE"));
  EXPECT_EQ(Corpus("LICENSE", size - 1, 0).window(0, 0).size(), size);
  EXPECT_THAT(refusal([&] { check_text_file("LICENSE", size); }), HasSubstr("a smaller --context"));
  EXPECT_THAT(refusal([] { check_text_file("tests", 4); }), HasSubstr("--data tests: Is a directory"));
  EXPECT_THAT(refusal([] { check_text_file("absent", 4); }), HasSubstr("--data absent: No such file"));
}

}  // namespace
}  // namespace ampscope::trainer
