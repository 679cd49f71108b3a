// What the analyzers make of the calls that the hook writes down.
#include "analyzers/process/calls.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "support/memory_sink.hpp"
#include "tracer/records/nvtx_events.hpp"

namespace ampscope {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using testing::KeptProcess;

KeptProcess read(const std::function<void(ProcessWriter&)>& write) {
  const Source source{.read = [&write](const ReadContext& context) {
    ProcessWriter writer(context.sink, {});
    write(writer);
    writer.finish();
  }};
  testing::MemorySink sink;
  with_calls_read({source}).front().read({sink});
  return sink.processes.front();
}

/// Each letter takes one unit of time.
///   f  a forward pass   b  a backward pass   d  a batch is fetched   |  the job ends its provisional step
///   A to C  that optimizer's update          x, X, n  gradients are discarded: plainly, under a hidden
///   e  the model in eval() mode, without gradients                     scaler, or with a loss of NaN
///   t  a frozen model likewise               m  a module with no weights likewise
void play(ProcessWriter& writer, std::string_view script, std::int64_t step, std::string_view operators) {
  Nanoseconds time = 0;
  Nanoseconds step_start = -1;
  int calls = 0;
  const auto range = [&](const std::string& text, Nanoseconds start, bool open = false) {
    add_nvtx_event(writer, {kAnnotationDomain, text, 1, start, time, open});
  };
  const auto mark = [&](const std::string& text) {
    add_nvtx_event(writer, {kAnnotationDomain, text, 1, time});
  };
  const auto update = [&](std::string_view kind, int optimizer, std::string_view values) {
    mark(fmt::format("{} call={} optimizers={}", kind, calls, optimizer));
    mark(fmt::format("update step={} scaler={} call={} {}", step, optimizer, calls++, values));
    if (kind == "updated") mark(fmt::format("scheduler step={} scaler={}", step, optimizer));
  };
  for (const char letter : script) {
    const Nanoseconds start = time + 1;
    time += 10;
    if (step_start < 0 && std::string_view("fbABC").find(letter) != std::string_view::npos)
      step_start = start;
    if (letter == 'f')
      range("model name=net gradients=1 weights=1 in_phase=1 samples=2 elements=16 length=8", start);
    if (letter == 'e') range("model name=net eval=1 weights=1", start);
    if (letter == 't') range("model name=teacher eval=1 weights=1", start);
    if (letter == 'm') range("model name=metric", start);
    if (letter == 'b') range("backward", start);
    if (letter == 'd') range("data", start);
    if (letter >= 'A' && letter <= 'C') update("updated", letter - 'A', "outcome=applied");
    if (letter == 'x') update("discarded", 0, "loss=1");
    if (letter == 'n') update("discarded", 0, "loss=nan");
    if (letter == 'X') update("discarded hidden_scaler=1", 0, "loss=1");
    if (letter == '|') range(fmt::format("step n={}", step++), std::exchange(step_start, -1));
  }
  if (step_start >= 0) range(fmt::format("step n={}", step), step_start, true);
  if (!operators.empty()) mark(fmt::format("operators {}", operators));
}

KeptProcess read(std::string_view script, std::int64_t first_step = 0, std::string_view operators = "") {
  return read([&](ProcessWriter& writer) { play(writer, script, first_step, operators); });
}

std::vector<Range> named(const KeptProcess& process, std::string_view name) {
  std::vector<Range> ranges = process.all<Range>();
  std::erase_if(ranges, [&](const Range& range) { return process.strings[range.name] != name; });
  return ranges;
}

/// The letters of each step's updates, with x for a dropped one, and ... after a step that is open.
std::string steps_of(const KeptProcess& process) {
  std::vector<std::string> steps;
  std::size_t placed = 0;
  for (const Range& step : named(process, "step")) {
    std::string& text = steps.emplace_back();
    for (const Update& update : process.all<Update>()) {
      if (update.step != *step.value) continue;
      text += update.outcome == Outcome::applied ? static_cast<char>('A' + update.scaler) : 'x';
      EXPECT_TRUE(step.start <= update.order && update.order <= step.end);
      ++placed;
    }
    if (step.open) text += "...";
  }
  EXPECT_EQ(placed, process.all<Update>().size());
  return fmt::to_string(fmt::join(steps, " "));
}

struct Cut {
  std::string_view script;
  std::string_view steps;
  std::int64_t guesses = 0;
};

constexpr Cut kCuts[] = {
    {"fbA|fbA|fb", "A A ..."},
    // A second optimizer: from the start, joining on the same gradients, and joining with a pass of its own.
    {"fbAfbB|fbAfbB|fbA", "AB AB A..."},
    {"fbA|fbA|BfbA|B", "A AB AB"},
    {"dfbA|dfbA|fbBd|fbAfbB|dfbAfbB|", "A AB AB AB"},
    {"fbA|fbA|fbBfbA|fbB", "A AB AB", 2},
    // One that leads its step, one that runs now and then, and one that takes over.
    {"fbA|fbBfbA|fbA|", "A BA A", 1},
    {"fbAfb|A|fbA|fbBfbA|fbB", "A A AB AB", 2},
    {"fbA|fbA|fbBfb|B|fbB|", "A A B B B"},
    // Gradients that are discarded in one step, in every step, and in a warm-up.
    {"fbA|fbA|fbx|fbA|", "A A x A"},
    {"fbxfbA|fbxfbA|fbxfbA|", "A A A"},
    {"fbxfbA|fbx|fbA|fbxfbA|", "A A A"},
    {"fbxfbA|fbxfbA|fbxfbx|fbA|", "A A x A"},
    {"fbxfbA|fbA|fbA|", "A A A"},
    // Even the first step is dropped under a hidden scaler, for a NaN, or once the next batch has come.
    {"fbX|fbX|fbA|", "x x A"},
    {"fbnfbA|fbA|fbA|", "x A A A"},
    {"dfbdxfbA|dfbA|dfbA|", "x A A A"},
    // The loop marks its own steps.
    {"fb|fb|fbA|", "  A"},
};

TEST(StepCuts, FollowTheCallsAndNotTheJobsCount) {
  for (const auto& [script, steps, guesses] : kCuts) {
    const KeptProcess process = read(script);
    EXPECT_EQ(steps_of(process), steps) << script;
    EXPECT_EQ(process.noted("step_end_guessed"), guesses) << script;
    double number = 0;
    for (const Range& step : named(process, "step")) EXPECT_EQ(step.value, number++) << script;
  }
}

TEST(StepCuts, AreTheSameWhenTheResultIsReadAgain) {
  for (const auto& [script, steps, guesses] : kCuts) {
    const KeptProcess first = read(std::string(script) + "e");
    const KeptProcess second = read([&first](ProcessWriter& writer) {
      for (const std::string& text : first.strings) writer.intern(text);
      for (const Record& record : first.records) writer.add(record);
    });
    EXPECT_EQ(steps_of(second), steps) << script;
    EXPECT_EQ(second.all<Range>().size(), first.all<Range>().size()) << script;
    EXPECT_EQ(second.all<Usage>().size(), first.all<Usage>().size()) << script;
    EXPECT_EQ(second.noted("gradients_discarded"), first.noted("gradients_discarded")) << script;
    EXPECT_EQ(second.noted("step_end_guessed"), guesses) << script;
  }
}

TEST(StepCuts, TakeAnUpdatesOtherRecordsAlong) {
  std::vector<std::pair<std::int64_t, int>> ticks;
  for (const SchedulerTick& tick : read("fbA|fbA|BfbA|B").all<SchedulerTick>())
    ticks.emplace_back(tick.step, tick.scaler);
  EXPECT_THAT(ticks, ElementsAre(std::pair(0, 0), std::pair(1, 0), std::pair(1, 1), std::pair(2, 0),
                                 std::pair(2, 1)));
}

TEST(StepCuts, KeepTheJobsNumbersInACaptureThatOpensLate) {
  const KeptProcess process = read("fbx|fbA|fbA|fbA|", 100);
  EXPECT_EQ(steps_of(process), "x A A A");
  EXPECT_EQ(named(process, "step").front().value, 100);
  EXPECT_EQ(process.noted("gradients_discarded"), 1);
}

TEST(StepCuts, LeaveARecordingWithoutCallsAsItIs) {
  const KeptProcess process = read([](ProcessWriter& writer) {
    for (const std::string_view text : {"step n=7", "step n=3"})
      add_nvtx_event(writer, {kAnnotationDomain, text, 1, text.back() == '7' ? 20 : 0, 30});
    add_nvtx_event(writer, {kAnnotationDomain, "usage step=7 samples=4 flops=9", 1, 30});
    writer.note("gradients_discarded", "from the job", 2);
  });
  EXPECT_EQ(named(process, "step").front().value, 7);
  EXPECT_EQ(process.all<Usage>().at(0).flops, 9);
  EXPECT_EQ(process.noted("gradients_discarded"), 2);
}

/// The script with a * in the place of each call that is an evaluation.
std::string evaluations_in(std::string script) {
  const KeptProcess process = read(script);
  const auto undecided =
      std::ranges::count_if(script, [](char c) { return c == 'e' || c == 't' || c == 'm'; });
  EXPECT_EQ(std::ssize(named(process, "evaluation")) + std::ssize(named(process, "forward")), undecided);
  for (const Range& range : named(process, "evaluation")) script[range.start / 10] = '*';
  return script;
}

TEST(Evaluations, AreTheCallsWithoutGradientsThatDoNotRecur) {
  EXPECT_EQ(evaluations_in("fbA|fbA|eefbA|fbA|e"), "fbA|fbA|**fbA|fbA|*");
  // Only hindsight shows that the first steps were special.
  EXPECT_EQ(evaluations_in("fbA|efbA|efbA|fbA|"), "fbA|*fbA|*fbA|fbA|");
  EXPECT_EQ(evaluations_in("fbA|efbA|eeefbA|efbA|"), "fbA|efbA|e**fbA|efbA|");
  EXPECT_EQ(evaluations_in("fbA|tfbA|tfbA|teefbA|"), "fbA|tfbA|tfbA|t**fbA|");
  EXPECT_EQ(evaluations_in("fbA|fbA|fbA|tfbA|"), "fbA|fbA|fbA|*fbA|");
  EXPECT_EQ(evaluations_in("fbA|fbA|mfbA|fbA|mmmfbA|"), "fbA|fbA|mfbA|fbA|mm*fbA|");
  EXPECT_EQ(evaluations_in("fbA|fbA|mmmfbA|mmmfbA|fbA|"), "fbA|fbA|mm*fbA|mm*fbA|fbA|");
  EXPECT_EQ(evaluations_in("fbA|fbA|mmmfbA|mmm"), "fbA|fbA|mm*fbA|mm*");
  EXPECT_EQ(evaluations_in("fbA|fbA|tfbA|tfbA|tfbA|fbA|"), "fbA|fbA|*fbA|tfbA|tfbA|fbA|");
}

std::vector<std::optional<double>> flops_by_step(std::string_view script, std::string_view operators,
                                                 std::string_view batch = "2x8") {
  std::vector<std::optional<double>> flops;
  const std::string rows = fmt::format("9=input;1;;{};;tokens {}", batch, operators);
  for (const Usage& usage : read(script, 0, rows).all<Usage>()) flops.push_back(usage.flops);
  return flops;
}

constexpr double kProduct = 2.0 * 16 * 4 * 5;

TEST(CountedFlops, GrowWithEachStepsBatches) {
  const std::string_view operators = "1=forward;1;;16x4|4x5;;aten::mm 2=backward;2;;16x4|4x5;;aten::mm";
  EXPECT_THAT(flops_by_step("fbA|fbfbA|bA|", operators),
              ElementsAre(3 * kProduct, 6 * kProduct, std::nullopt));
  const Usage usage = read("fbfbA|").all<Usage>().at(0);
  EXPECT_EQ(std::tuple(usage.samples, usage.tokens, usage.elements), std::tuple(4, 32, 32));
}

TEST(CountedFlops, OfAttentionGrowWithTheSquareOfTheLength) {
  // The counted step had as many tokens in sequences half as long.
  const std::string_view attention =
      "1=forward;1;;4x1x4x3|4x1x4x3|4x1x4x3;;aten::_scaled_dot_product_flash_attention";
  const double counted = 2.0 * 16 * 4 * 6;
  EXPECT_THAT(flops_by_step("fbA|", attention, "4x4"), ElementsAre(2 * counted));
  EXPECT_THAT(flops_by_step("fbA|", "1=forward;1;;4x4x3|4x3x4;;aten::bmm", "4x4"), ElementsAre(counted));
}

TEST(CountedFlops, AreThoseOfTheInnermostOperatorAndLeaveRecomputationOut) {
  EXPECT_THAT(flops_by_step("fbA|",
                            "0=forward;1;;32x4|4x5;;aten::mm 1=forward;1;0;16x4|4x5;;aten::matmul "
                            "2=forward;1;1;16x4|4x5;;aten::mm 3=recomputed;1;;16x4|4x5;;aten::mm"),
              ElementsAre(kProduct));
  EXPECT_THAT(flops_by_step("fbA|", "0=forward;1;;1x3x8x8|4x3x3x3|4;|||[2]|[1]|[1]|False;aten::convolution"),
              ElementsAre(2.0 * 4 * 4 * 4 * 27));
}

TEST(CountedFlops, IncludeATeacherAndNoEvaluation) {
  const std::string_view operators = "0=forward;1;;16x4|4x5;;aten::mm 1=inference;1;;16x4|4x5;;aten::mm";
  EXPECT_THAT(flops_by_step("tfbA|tfbA|tfbA|", operators), Each(2 * kProduct));
  EXPECT_THAT(flops_by_step("fbA|efbA|fbA|", operators), Each(kProduct));
}

TEST(CountedFlops, AreUnknownIfAnyPartCannotBeCounted) {
  for (const std::string_view part :
       {"1=backward;1;;;;FlashAttnFuncBackward", "1=backward;3;;16x4|4x5;;aten::mm",
        "1=forward;1;;1x3x8x8|4x3x3x3;;aten::convolution"}) {
    EXPECT_THAT(flops_by_step("fbA|", fmt::format("0=forward;1;;16x4|4x5;;aten::mm {}", part)),
                ElementsAre(std::nullopt))
        << part;
  }
}

/// Of a step whose only operators are these.
std::optional<double> flops_of_step(std::string_view operators) {
  return flops_by_step("fbA|", operators).at(0);
}

TEST(CountedFlops, OfAttentionAreTheSameInEveryLayout) {
  // Two sequences of 8, with 3 heads of 4 channels.
  constexpr double kForward = 4.0 * 2 * 8 * 8 * 3 * 4;
  for (const std::string_view call : {"2x3x8x4|2x3x8x4|2x3x8x4;;aten::_cudnn_attention_forward",
                                      "2x3x8x4|2x1x8x4|2x1x8x4;;higher_order::flex_attention",
                                      "2x8x3x4|2x8x3x4|2x8x3x4;;aten::_efficient_attention_forward",
                                      "2x8x3x4|2x8x3x4|2x8x3x4;;flash_attn::_flash_attn_forward",
                                      "16x3x4|16x3x4|16x3x4|3|3;128;flash_attn::_flash_attn_varlen_forward",
                                      "16x3x4|16x3x4|16x3x4||3|3;128;aten::_cudnn_attention_forward"})
    EXPECT_EQ(flops_of_step(fmt::format("0=forward;1;;{}", call)), kForward) << call;
  EXPECT_EQ(flops_of_step("0=forward;1;;;;FlashAttnFunc "
                          "1=forward;1;0;2x8x3x4|2x8x3x4|2x8x3x4;;flash_attn::_flash_attn_forward"),
            kForward);
}

TEST(CountedFlops, OfScaledAndGroupedProductsAreThoseOfTheirNumbers) {
  for (const std::string_view name : {"_grouped_mm", "_scaled_grouped_mm", "_scaled_grouped_mm_v2"})
    EXPECT_EQ(flops_of_step(fmt::format("0=forward;1;;16x4|3x4x5;;aten::{}", name)), kProduct) << name;
  // MXFP8 has a scale for 32 numbers, and NVFP4 one for 16, with two numbers in an element.
  constexpr double kWhole = 2.0 * 128 * 256 * 64;
  EXPECT_EQ(flops_of_step("0=forward;1;;128x256|256x64|1024|1024;;aten::_scaled_mm"), kWhole);
  EXPECT_EQ(flops_of_step("0=forward;1;;128x128|128x64|2048|2048;;aten::_scaled_mm"), kWhole);
}

TEST(CountedFlops, IncludeTheGradientThatMegatronLeavesToApex) {
  for (const int seen : {1, 2}) {
    EXPECT_EQ(flops_of_step(
                  fmt::format("0=forward;1;;16x4|4x5;;aten::mm "
                              "1=backward;1;;16x5;;LinearWithGradAccumulationAndAsyncCommunicationBackward "
                              "2=backward;{};1;16x5|5x4;;aten::mm",
                              seen)),
              3 * kProduct);
  }
}

TEST(CountedFlops, LeaveOutWhatAFunctionComputesAgainInItsBackwardPass) {
  EXPECT_EQ(
      flops_of_step("0=forward;1;;;;Checkpoint 1=forward;1;0;;;Chunked 2=forward;1;1;16x4|4x5;;aten::mm "
                    "3=backward;1;;;;CheckpointBackward 4=backward;1;3;;;ChunkedBackward "
                    "5=backward;3;4;16x4|4x5;;aten::mm"),
      3 * kProduct);
}

TEST(CountedFlops, AreUnknownOnlyForAKernelThatMayMultiply) {
  const auto beside = [](std::string_view call) {
    return flops_of_step(
        fmt::format("0=forward;1;;16x4|4x5;;aten::mm 1=input;1;;5x4;;weights 2=forward;1;;{}", call));
  };
  for (const std::string_view heavy :
       {"16x4|4x5;;vendor::fast", "16x3|3x9;;GroupedGemm", "2x3x8x4|2x3x8x4|2x3x8x4;;Fused",
        "16x4|2x2;;aten::_weight_int4pack_mm", ";;aten::mm", ";;CompiledFunction"})
    EXPECT_EQ(beside(heavy), std::nullopt) << heavy;
  for (const std::string_view light : {"16x4|16x4;;SwiGLU", "2x3x8x4|2x1x8x4|2x1x8x4;;Rotary",
                                       "16x4|4;;RMSNorm", "10x4|5x4;;c10d::_allgather_base_", ";;attention"})
    EXPECT_EQ(beside(light), kProduct) << light;
}

TEST(CountedFlops, AreUnknownWhereManyStepsTrainOtherwise) {
  const std::string_view product = "0=forward;1;;16x4|4x5;;aten::mm";
  EXPECT_THAT(flops_by_step("fbA|fbbA|fbA|", product), ElementsAre(kProduct, std::nullopt, kProduct));
  EXPECT_THAT(flops_by_step("fbA|fbbA|fbA|fbbA|fbA|fbbA|fbA|", product), Each(std::nullopt));
}

}  // namespace
}  // namespace ampscope
