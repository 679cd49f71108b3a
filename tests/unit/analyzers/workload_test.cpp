// What a step works on: its modules, its FLOPs, and the types of its matrix products.
#include <gtest/gtest.h>

#include "analyzers/measure/device_peaks.hpp"
#include "reports/wording/names.hpp"
#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

/// Four blocks on a GPU that runs 100 ms behind its host. Each part launches one kernel in each pass.
struct Blocks {
  Nanoseconds third_mlp = 2 * kMs;
  int third_likeness = 1;
  const char* kernel = "ampere_bf16_s16816gemm";
  const char* device = "NVIDIA A100-SXM4-80GB";

  Report run() const {
    ScriptedRun script(1);
    ScriptedRank& rank = script[0];
    rank.add(Device{0, device});
    Nanoseconds host = 0;
    Nanoseconds gpu = 100 * kMs;
    for (int step = 0; step < 6; ++step) {
      const Nanoseconds start = host;
      for (const int factor : {1, 2}) {
        const Nanoseconds pass = host;
        for (int block = 0; block < 4; ++block) {
          const std::string name = "module name=layers." + std::to_string(block);
          const std::string like = " like=" + std::to_string(block == 2 ? third_likeness : 1);
          rank.annotate(name + like, host, host + 2000);
          for (const auto& [part, time] :
               {std::pair(".attention like=7", kMs), {".mlp", block == 2 ? third_mlp : 2 * kMs}}) {
            rank.annotate(name + part + (std::string_view(part) == ".mlp" ? like : ""), host + 1, host + 900);
            rank.kernel(kernel, host + 10, gpu, gpu + factor * time);
            gpu += factor * time;
            host += 1000;
          }
        }
        rank.annotate(factor == 1 ? "forward" : "backward", pass, host);
      }
      rank.mark("usage step=" + std::to_string(step) + " flops=5.616e12 tokens=3600", host);
      rank.step(step, start, host);
    }
    return script.report();
  }
};

std::vector<std::string> paths(const std::vector<ModuleResult>& modules) {
  std::vector<std::string> all(modules.size());
  std::ranges::transform(modules, all.begin(), &ModuleResult::path);
  return all;
}

TEST(Modules, HaveTheTimeOfTheKernelsThatTheyLaunched) {
  const Report report = Blocks{}.run();
  EXPECT_EQ(
      paths(report.modules.folded),
      (std::vector<std::string>{"layers", "layers.[0..3]", "layers.[0..3].attention", "layers.[0..3].mlp"}));
  const ModuleResult& mlp = *std::ranges::find(report.modules.all, "layers.1.mlp", &ModuleResult::path);
  EXPECT_EQ(std::tuple(mlp.forward, mlp.backward, report.modules.total),
            std::tuple(2 * kMs, 4 * kMs, 36 * kMs));
  EXPECT_TRUE(report.findings.empty());
}

TEST(Modules, OneThatIsSlowIsNamedAndNotFolded) {
  const Report report = Blocks{.third_mlp = 12 * kMs}.run();
  ASSERT_EQ(report.findings.size(), 1U);
  const Finding& slow = *finding(report, "slow_module");
  EXPECT_EQ(std::tuple(slow.module, slow.cost, slow.severity),
            std::tuple("layers.2.mlp", 30 * kMs, Severity::warning));
  EXPECT_EQ(paths(report.modules.folded).at(1), "layers.[0..1,3]");
  EXPECT_EQ((Blocks{.third_mlp = 12 * kMs, .third_likeness = 2}.run().findings.at(0).severity),
            Severity::info);
}

TEST(Throughput, IsMeasuredAgainstThePeakOfTheTypeInUse) {
  // 5.616 TFLOP in 36 ms are 156 TFLOPS.
  const Throughput half = Blocks{}.run().throughput;
  EXPECT_NEAR(*half.mfu, 0.5, 1e-9);
  EXPECT_NEAR(*half.tokens_per_second, 100'000, 1e-6);
  EXPECT_NEAR(*Blocks{.kernel = "sm80_xmma_gemm_tf32f32"}.run().throughput.mfu, 1, 1e-9);
  EXPECT_FALSE(Blocks{.kernel = "sm90_xmma_gemm_e4m3bf16"}.run().throughput.mfu);
  EXPECT_FALSE(Blocks{.device = "NVIDIA RTX A1000"}.run().throughput.mfu);
}

TEST(Throughput, DevicesAreKnownByTheirNames) {
  for (const auto& [name, peak] : {std::pair("NVIDIA H100 80GB HBM3", 989),
                                   {"NVIDIA H100 PCIe", 756},
                                   {"NVIDIA H200", 989},
                                   {"NVIDIA H20", 148},
                                   {"NVIDIA GB200", 2500},
                                   {"NVIDIA B200", 2250},
                                   {"NVIDIA B300 SXM6 AC", 2250},
                                   {"NVIDIA GB300", 2500},
                                   {"AMD Instinct MI355X", 2500},
                                   {"AMD Instinct MI300X", 1300},
                                   {"Tesla V100-SXM2-16GB", 125}})
    EXPECT_EQ(peaks_of(name).value().half, peak) << name;
  EXPECT_FALSE(peaks_of("NVIDIA A100-SXM4-40GB MIG 1g.5gb"));
}

TEST(Fp32Matmul, IsAFindingOnlyWhereThereAreFasterTypes) {
  const Report report = Blocks{.kernel = "ampere_sgemm_128x64_nn"}.run();
  EXPECT_EQ(finding(report, "fp32_matmul")->cost, 36 * kMs);
  EXPECT_NE(worded(report.findings.at(0)).advice.find("changes the numerics"), std::string::npos);
  EXPECT_TRUE((Blocks{.kernel = "sgemm_128x64_nn", .device = "Tesla K80"}.run().findings.empty()));
}

TEST(KernelNames, KeepTheFunctionAndWhatItComputes) {
  for (
      const auto& [full, brief] :
      {std::pair(
           "void at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<float, float, float, "
           "at::native::MulFunctor<float> >, at::detail::Array<char*, 3> >(int, at::detail::Array<char*, 3>)",
           "vectorized_elementwise_kernel: MulFunctor"),
       {"void at::native::(anonymous namespace)::softmax_warp_forward<float, 10>(float*, int)",
        "softmax_warp_forward"},
       {"ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*, unsigned long, ncclWork*)",
        "ncclDevKernel_AllReduce_Sum_f32_RING_LL"},
       {"Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pageable -> Device)"},
       {"ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn"}})
    EXPECT_EQ(reports::short_kernel_name(full), brief);
}

}  // namespace
}  // namespace ampscope::testing
