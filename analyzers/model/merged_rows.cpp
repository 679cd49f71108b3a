#include "analyzers/model/merged_rows.hpp"

namespace ampscope {

MergedStep merged_step(const Rank& rank, StepIndex index) {
  const Step& step = rank[index];
  MergedStep row{step.number, step.time.start, step.time.end, step.host.start, step.host.end,
                 step.steady, step.outcome,    step.replays,  step.loss_scale, step.loss};
  if (const auto split = rank.split_of(index.get())) {
    row.compute = split->compute;
    row.exposed_comm = split->exposed_comm;
    row.exposed_copy = split->exposed_copy;
    row.idle = split->idle;
    row.overlapped = split->overlapped;
  }
  return row;
}

MergedCollective CollectiveRows::operator()(const Rank& rank, const Collective& collective) {
  MergedCollective row{.op = collective.op,
                       .bytes = collective.bytes,
                       .dtype = run_.text(collective.dtype),
                       .group = run_.text(collective.group),
                       .sequence = collective.sequence,
                       .ranks = collective.ranks,
                       .bucket = collective.bucket,
                       .algorithm = run_.text(collective.algorithm),
                       .protocol = run_.text(collective.protocol),
                       .device = collective.device,
                       .launch = collective.launch};
  if (collective.step) row.step = rank[*collective.step].number;
  if (collective.timed) row.start = collective.time.start;
  if (const auto match = run_.match_of(collective)) {
    row.end = collective.time.end;
    row.match = first_match_id_ +
                static_cast<std::int64_t>(collective.match ? collective.match->get() : next_lone_++);
    row.wait = match->wait_of(collective.time.length());
    row.transfer = match->transfer;
    row.ranks = match->ranks;
  }
  return row;
}

}  // namespace ampscope
