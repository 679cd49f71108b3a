#include <fmt/format.h>

#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

Wording word_failure(const LoggedFailure& failure, std::int64_t runs) {
  const std::string test = failure.op == CollectiveOp::unknown
                               ? "The benchmark"
                               : fmt::format("The {} benchmark", name_of(failure.op));
  const std::string reached = failure.bytes ? fmt::format("after its row of {}", bytes_text(*failure.bytes))
                                            : "before its first result";
  switch (failure.kind) {
    case FailureKind::wrong_values:
      return {
          failure.bytes ? fmt::format("{} gave wrong data at {}, first at {}.", test,
                                      counted(failure.count, "message size"), bytes_text(*failure.bytes))
                        : fmt::format("{} gave wrong data in {}.", test, counted(failure.count, "check")),
          "Do not train on these machines yet: gradients would be corrupted in silence. Run it again with "
          "NCCL_P2P_DISABLE=1, and then with NCCL_NET_GDR_LEVEL=LOC. If either passes, check PCIe ACS and "
          "the "
          "IOMMU. If not, run it on pairs of GPUs to find the faulty one."};
    case FailureKind::died:
      return {fmt::format("{} died {}{}.", test, reached, failure.text.empty() ? "" : ": " + failure.text),
              "Run it again with NCCL_DEBUG=WARN, and read the first warning: the ranks that fail later only "
              "lost "
              "their peer."};
    case FailureKind::unfinished:
      return {fmt::format("{} stops {}, short of its largest size and with no summary.", test, reached),
              "If this is all of its output, it hung or was killed. Run it again with NCCL_DEBUG=WARN and a "
              "timeout, "
              "such as -T 60."};
    default:
      return {fmt::format("No link was measured: {}.",
                          runs == 1 ? "the benchmark ran on one GPU"
                                    : fmt::format("{} processes each ran alone", runs)),
              "Under mpirun or srun, build nccl-tests with `make MPI=1`, against the MPI that launches it, "
              "and give "
              "srun --mpi=pmix. On one machine, -g 8 uses 8 GPUs without MPI."};
  }
}

}  // namespace

Wording word_details(const FailedBenchmark& failed, const Subject& /*subject*/) {
  Wording wording = word_failure(failed.first, failed.runs);
  wording.evidence.push_back(
      failed.runs == 1 ? fmt::format("It is in {}.", failed.source)
                       : fmt::format("The first of {} such runs is in {}.", failed.runs, failed.source));
  return wording;
}

}  // namespace ampscope::reports
