#include <gtest/gtest.h>

#include <ampscope/annotations.hpp>
#include <cmath>

#include "support/memory_sink.hpp"
#include "tracer/records/nvtx_events.hpp"
#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope {
namespace {

testing::KeptProcess decode(std::string_view text, std::optional<Nanoseconds> end = std::nullopt,
                            std::string_view domain = kAnnotationDomain) {
  testing::MemorySink sink;
  ProcessWriter writer(sink, {});
  add_nvtx_event(writer, {.domain = domain, .text = text, .thread = 7, .start = 10, .end = end});
  writer.finish();
  return sink.processes.at(0);
}

TEST(Annotations, AnyTextSurvivesTheHeaderAndTheDecoder) {
  const std::string awkward = "a b=c%20\n\xc3\xa9%";
  const auto kept = decode(annotate::Message("config").field(awkward, awkward).text());
  EXPECT_EQ(kept.all<Setting>().at(0).key, awkward);
  EXPECT_EQ(kept.all<Setting>().at(0).value, awkward);
}

TEST(Annotations, ScalesSurviveExactlyEvenWhenDenormal) {
  for (const double scale : {65536.0, 0x1p100, 0.1, 1e-320}) {
    const auto text =
        annotate::Message("update").field("step", 3).field("scale", scale).field("loss", NAN).text();
    const Update update = decode(text).all<Update>().at(0);
    EXPECT_EQ(update.scale, scale);
    EXPECT_TRUE(std::isnan(*update.loss));
    EXPECT_EQ(update.outcome, Outcome::unknown);
    EXPECT_FALSE(update.next_scale);
  }
}

TEST(Annotations, ACollectiveKeepsItsFields) {
  const auto kept =
      decode("collective op=allreduce bytes=4096 dtype=fp16 group=dp seq=9 ranks=2 timing=kernel", 30);
  const CollectiveCall call = kept.all<CollectiveCall>().at(0);
  EXPECT_EQ(call.op, CollectiveOp::allreduce);
  EXPECT_EQ(call.bytes, 4096);
  EXPECT_EQ(kept.strings[call.group], "dp");
  EXPECT_EQ(call.sequence, 9);
  EXPECT_EQ(call.timing, Timing::kernel);
  EXPECT_FALSE(call.bucket);
  EXPECT_FALSE(call.purpose);
}

TEST(Annotations, ACollectiveKeepsItsPurposeAndUnit) {
  const auto kept = decode("collective op=allgather purpose=parameters unit=layers.0", 30);
  const CollectiveCall call = kept.all<CollectiveCall>().at(0);
  EXPECT_EQ(call.purpose, Purpose::parameters);
  EXPECT_EQ(kept.strings[call.unit], "layers.0");
  EXPECT_FALSE(decode("collective op=allgather purpose=future", 30).all<CollectiveCall>().at(0).purpose);
}

TEST(Annotations, UnknownMalformedAndForeignOnesStayText) {
  EXPECT_EQ(decode("future a=1").all<Mark>().size(), 1U);
  EXPECT_EQ(decode("step n=x", 20).noted("malformed_annotations"), 1);
  const auto foreign = decode("step n=3", 20, "other");
  EXPECT_EQ(foreign.strings[foreign.all<Range>().at(0).name], "step n=3");
}

TEST(ProcessWriter, KeepsOnlyAllowedVariablesAndPrefersTheInnerLauncher) {
  testing::MemorySink sink;
  ProcessWriter writer(sink, {});
  for (const char* name : {"HF_TOKEN", "NCCL_AUTH_TOKEN", "HOME", "SLURM_PROCID"})
    writer.add_environment(name, "1");
  writer.add_environment("RANK", "5");
  writer.set_rank(9, RankSource::file_name);
  writer.finish();
  EXPECT_EQ(sink.processes[0].process.rank, 5);
  EXPECT_EQ(sink.processes[0].all<Setting>().size(), 2U);
}

TEST(Vocabulary, KnowsEachLibrarysSpelling) {
  EXPECT_EQ(collective_op_in("nccl:_reduce_scatter_base"), CollectiveOp::reducescatter);
  EXPECT_EQ(collective_op_in("ncclDevKernel_AllReduce_Sum_f16_RING_LL"), CollectiveOp::allreduce);
  EXPECT_EQ(collective_op_in("all_to_allv"), CollectiveOp::alltoall);
  EXPECT_EQ(collective_op_in("ncclDevKernel_Generic"), CollectiveOp::unknown);
  EXPECT_EQ(canonical_dtype("c10::BFloat16")->name, "bf16");
  EXPECT_EQ(canonical_dtype("long int")->bytes, 8);
  EXPECT_FALSE(canonical_dtype("TensorList"));
  EXPECT_FALSE(canonical_dtype(""));
}

TEST(Text, ByteSizesTellBinaryFromDecimalUnits) {
  EXPECT_EQ(parse_byte_size("25MiB"), 25 << 20);
  EXPECT_EQ(parse_byte_size("1.5 GB"), 1'500'000'000);
  EXPECT_EQ(parse_byte_size("512"), 512);
  for (const char* bad : {"", "MiB", "-1", "3 parsecs", "99999999999TiB"})
    EXPECT_FALSE(parse_byte_size(bad)) << bad;
}

}  // namespace
}  // namespace ampscope
