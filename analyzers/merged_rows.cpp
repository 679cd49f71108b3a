#include "analyzers/merged_rows.hpp"

namespace ampscope {

std::vector<MergedStep> merged_steps(const Rank& rank) {
  std::vector<MergedStep> rows;
  for (std::size_t index = 0; index < rank.steps.size(); ++index) {
    const Step& step = rank.steps[index];
    MergedStep& row = rows.emplace_back(MergedStep{step.number, step.time.start, step.time.end,
                                                   step.host.start, step.host.end, step.steady, step.outcome,
                                                   step.replays, step.loss_scale, step.loss});
    if (const auto split = rank.split_of(index)) {
      row.compute = split->compute;
      row.exposed_comm = split->exposed_comm;
      row.exposed_copy = split->exposed_copy;
      row.idle = split->idle;
      row.overlapped = split->overlapped;
    }
  }
  return rows;
}

std::vector<MergedCollective> merged_collectives(const Run& run, const Rank& rank) {
  std::vector<MergedCollective> rows;
  for (const Collective& each : rank.collectives) {
    MergedCollective& row = rows.emplace_back(MergedCollective{.op = each.op,
                                                               .bytes = each.bytes,
                                                               .dtype = run.text(each.dtype),
                                                               .group = run.text(each.group),
                                                               .sequence = each.sequence,
                                                               .ranks = each.ranks,
                                                               .bucket = each.bucket,
                                                               .algorithm = run.text(each.algorithm),
                                                               .protocol = run.text(each.protocol),
                                                               .device = each.device,
                                                               .launch = each.launch,
                                                               .match = each.match,
                                                               .wait = run.wait_in(each)});
    if (each.step) row.step = rank.steps[static_cast<std::size_t>(*each.step)].number;
    if (each.timed) row.start = each.time.start;
    if (each.measured()) row.end = each.time.end;
    if (const Match* match = run.match_of(each)) {
      row.transfer = match->transfer;
      row.ranks = match->ranks;
    }
  }
  return rows;
}

}  // namespace ampscope
