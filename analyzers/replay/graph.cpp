#include "analyzers/replay/graph.hpp"

#include <algorithm>

namespace ampscope {

void Operation::set_transfer(double time) {
  for (Member& member : members) {
    // A member that ends early has handed over a share of the data. One that ends late waits for a last piece
    // and for its own overhead, so its lag grows more slowly than the transfer.
    const double ratio = transfer > 0 ? time / transfer : 1;
    const double growth = member.time < transfer || ratio < 1 ? ratio : std::sqrt(std::min(ratio, 16.0));
    member.time = member.waits_for_others ? time + (member.time - transfer) * growth
                                          : member.time * std::min(1.0, ratio);
  }
  transfer = time;
}

std::vector<PhaseSpan> RankGraph::phases() const {
  std::vector<PhaseSpan> spans;
  for (const Piece& piece : *pieces) {
    if (!spans.empty() && spans.back().phase == piece.phase) continue;
    if (!spans.empty()) spans.back().end = piece.start;
    spans.push_back({spans.empty() ? 0 : piece.start, work, piece.phase});
  }
  if (spans.empty()) spans.push_back({0, work});
  return spans;
}

void StepGraph::remove_operations(const std::function<bool(std::size_t)>& is_removed) {
  // For each operation, those that stand for it among the ones that stay.
  std::vector<std::vector<std::uint32_t>> stand_ins(operations.size());
  std::vector<Operation> kept;
  for (std::size_t index = 0; index < operations.size(); ++index) {
    std::vector<std::uint32_t> after;
    for (const std::uint32_t before : operations[index].after)
      after.insert(after.end(), stand_ins[before].begin(), stand_ins[before].end());
    std::ranges::sort(after);
    after.erase(std::ranges::unique(after).begin(), after.end());
    if (is_removed(index)) {
      stand_ins[index] = std::move(after);
      continue;
    }
    stand_ins[index] = {static_cast<std::uint32_t>(kept.size())};
    kept.emplace_back(operations[index]).after = std::move(after);
  }
  operations = std::move(kept);
}

void Warp::lengthen(double from, double to, double more) {
  const Stretch last = stretches_.empty() ? Stretch() : stretches_.back();
  from = std::max(from, last.to);
  to = std::max(from, to);
  more = std::max(more, from - to);
  if (more != 0) stretches_.push_back({from, to, last.more_before + last.more, more});
}

double Warp::operator()(double place) const {
  const auto after = std::ranges::upper_bound(stretches_, place, {}, &Stretch::from);
  return moved(place, static_cast<std::size_t>(after - stretches_.begin()));
}

std::vector<Piece> Warp::operator()(std::vector<Piece> pieces) const {
  std::size_t begun = 0;
  for (Piece& piece : pieces) {
    for (double* place : {&piece.start, &piece.end}) {
      while (begun < stretches_.size() && stretches_[begun].from <= *place) ++begun;
      while (begun > 0 && stretches_[begun - 1].from > *place) --begun;
      *place = moved(*place, begun);
    }
  }
  return pieces;
}

double Warp::moved(double place, std::size_t begun) const {
  if (begun == 0) return place;
  const Stretch& last = stretches_[begun - 1];
  const double part = place >= last.to ? 1 : (place - last.from) / (last.to - last.from);
  return place + last.more_before + part * last.more;
}

void apply_warps(const std::vector<Warp>& warps, StepGraph& graph) {
  std::vector<double> last_gradients(graph.ranks.size());
  for (Operation& operation : graph.operations) {
    for (Member& member : operation.members) {
      if (operation.reduces_whole_gradients())
        last_gradients[member.rank] = std::max(last_gradients[member.rank], member.launch);
      member.launch = warps[member.rank](member.launch);
      member.needed = warps[member.rank](member.needed);
    }
  }
  for (std::size_t index = 0; index < graph.ranks.size(); ++index) {
    const Warp& warp = warps[index];
    if (warp.empty()) continue;
    RankGraph& rank = graph.ranks[index];
    rank.work = warp(rank.work);
    rank.gradient_window = warp(last_gradients[index]) - warp(last_gradients[index] - rank.gradient_window);
    rank.pieces = std::make_shared<std::vector<Piece>>(warp(*rank.pieces));
  }
}

std::vector<std::vector<Member*>> members_by_rank(StepGraph& graph) {
  std::vector<std::vector<Member*>> members(graph.ranks.size());
  for (Operation& operation : graph.operations) {
    for (Member& member : operation.members) members[member.rank].push_back(&member);
  }
  return members;
}

}  // namespace ampscope
