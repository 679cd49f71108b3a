#include "tracer/import/kineto/gloo_collectives.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>

#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

using enum CollectiveOp;

enum class Parts { one, one_a_tensor, one_a_rank };

struct Operator {
  std::string_view name;
  CollectiveOp op = unknown;
  std::optional<std::size_t> input;  ///< The argument whose shape Gloo's range repeats.
  Parts parts = Parts::one;
};

constexpr Operator kOperators[] = {
    {"allreduce_", allreduce, 0},
    {"allreduce_coalesced_", allreduce, 0},
    {"allgather_", allgather, 1},
    {"_allgather_base_", allgather, 1},
    {"allgather_coalesced_", allgather, 1},
    {"allgather_into_tensor_coalesced_", allgather, 1},
    {"_reduce_scatter_base_", reducescatter, 1},
    {"reduce_scatter_tensor_coalesced_", reducescatter, {}, Parts::one_a_tensor},
    {"reduce_scatter_", reducescatter, {}, Parts::one_a_rank},
    {"alltoall_base_", alltoall, 1},
    {"alltoall_", alltoall},
    {"broadcast_", broadcast, 0},
    {"reduce_", reduce, 0},
    {"gather_", gather},
    {"scatter_", scatter},
    {"barrier", barrier},
    {"send", send, 0},
    {"recv_", recv, 0},
    {"recv_any_source_", recv, 0},
};

/// Gloo does a reduce-scatter as an allreduce of the whole array.
CollectiveOp as_gloo_names(CollectiveOp op) { return op == reducescatter ? allreduce : op; }

bool is_message(CollectiveOp op) { return op == send || op == recv; }

/// By what a mesh or Megatron calls the group that carries such a collective, the likeliest first.
std::vector<std::string_view> words_for_group(const CollectiveCall& call) {
  if (call.purpose == Purpose::activations) return {"tp", "tensor", "model"};
  if (is_message(call.op)) return {"pp", "pipe", "pipeline"};
  if (call.purpose == Purpose::gradients && call.op == allreduce) return {"replicate", "ddp", "dp", "data"};
  if (call.purpose == Purpose::gradients || call.purpose == Purpose::parameters)
    return {"shard", "fsdp", "dp", "data"};
  return {};
}

void find_groups(std::vector<CollectiveCall>& calls, const ProfilerGroups& groups, ProcessWriter& writer) {
  using Kind = std::tuple<CollectiveOp, std::optional<Purpose>, std::optional<int>>;
  std::map<Kind, std::optional<ProfilerGroups::Choice>> choices;
  // Each of Gloo's threads serves one group. Sends and receives lie on the caller's.
  std::map<ThreadId, ProfilerGroups::Choice> by_thread;
  const auto assign = [&](CollectiveCall& call, const ProfilerGroups::Choice& group) {
    call.group = writer.intern(group.name);
    if (!call.ranks) call.ranks = group.size;
    if (group.is_guess) {
      writer.note(
          "gloo_groups_guessed",
          "Gloo collectives name no group in the trace, and were given the one whose description fits");
    }
  };
  for (CollectiveCall& call : calls) {
    const auto [entry, is_new] = choices.try_emplace({call.op, call.purpose, call.ranks});
    if (is_new) entry->second = groups.choose(call.ranks, words_for_group(call));
    if (!entry->second) continue;
    assign(call, *entry->second);
    if (!is_message(call.op)) by_thread.emplace(call.thread, *entry->second);
  }
  for (CollectiveCall& call : calls) {
    const auto known = by_thread.find(call.thread);
    if (is_message(call.op)) {
      call.ranks = 2;
    } else if (call.group == kNoString && known != by_thread.end()) {
      assign(call, known->second);
    }
  }
}

}  // namespace

void GlooCollectives::add_request(const Event& event) {
  constexpr std::string_view kNamespace = "c10d::";
  if (!event.name.starts_with(kNamespace)) return;
  const auto* known = std::ranges::find(kOperators, event.name.substr(kNamespace.size()), &Operator::name);
  if (known == std::end(kOperators)) return;
  Request& request =
      requests_.emplace_back(Request{event.thread, event.start, event.start + event.duration, known->op});
  if (known->parts != Parts::one) request.parts.reset();
  if (event.collective == nullptr) return;

  const CollectiveArguments& arguments = *event.collective;
  if (known->input) request.elements = arguments.elements_of(*known->input);
  if (known->op == allgather || known->op == reducescatter) request.ranks = arguments.ranks_by_shapes();
  if (known->parts == Parts::one_a_tensor && arguments.inputs.size() > 1 && arguments.inputs[1].tensors > 0)
    request.parts = arguments.inputs[1].tensors;
  constexpr std::size_t kPeerArgument = 2;
  if (is_message(known->op) && known->name != "recv_any_source_" &&
      arguments.input_values.size() > kPeerArgument) {
    if (const auto peer = parse_number<int>(arguments.input_values[kPeerArgument]); peer >= 0)
      request.peer = peer;
  }
}

void GlooCollectives::add_range(const CollectiveCall& call, const Event& event) {
  // The range of a coalesced collective has a shape for each tensor.
  std::optional<std::int64_t> elements;
  for (std::size_t input = 0; event.collective != nullptr && input < event.collective->inputs.size();
       ++input) {
    if (const auto more = event.collective->elements_of(input))
      elements = saturating_add(elements.value_or(0), *more);
  }
  runs_.push_back({call, elements});
}

void GlooCollectives::drop_foreign_requests() {
  std::ranges::sort(foreign_);
  std::erase_if(requests_, [this](const Request& request) {
    const auto next = std::ranges::lower_bound(foreign_, std::pair(request.thread, request.start));
    return next != foreign_.end() && *next <= std::pair(request.thread, request.end);
  });
}

std::vector<CollectiveCall> GlooCollectives::join() {
  // A request whose range the profiler lost would wait for ever.
  constexpr std::size_t kMostWaiting = 4096;
  std::ranges::stable_sort(requests_, {}, &Request::start);
  std::ranges::stable_sort(runs_, {}, [](const Run& run) { return run.call.start; });
  std::vector<CollectiveCall> calls;
  std::map<CollectiveOp, std::deque<Request*>> waiting;
  Request* open_ended = nullptr;
  auto next = requests_.begin();
  for (const Run& run : runs_) {
    for (; next != requests_.end() && next->start <= run.call.start; ++next) {
      auto& queue = waiting[as_gloo_names(next->op)];
      queue.push_back(&*next);
      if (queue.size() > kMostWaiting) queue.pop_front();
    }
    // Each group serves its requests in order, but one group may overtake another.
    auto& queue = waiting[as_gloo_names(run.call.op)];
    const auto found = std::ranges::find_if(queue, [&](const Request* request) {
      return !request->elements || !run.elements || request->elements == run.elements;
    });
    Request* request = found != queue.end() ? *found : run.call.op == allreduce ? open_ended : nullptr;
    if (request == nullptr) {
      calls.push_back(run.call);
      continue;
    }
    if (request->parts_seen++ == 0) {
      request->call = calls.size();
      calls.push_back(run.call);
    } else {
      CollectiveCall& whole = calls[request->call];
      whole.end = std::max(whole.end, run.call.end);
      whole.bytes = whole.bytes && run.call.bytes
                        ? std::optional(saturating_add(*whole.bytes, *run.call.bytes))
                        : std::nullopt;
    }
    if (!request->parts) open_ended = request;
    if (found != queue.end() && request->parts_seen >= request->parts.value_or(1)) queue.erase(found);
  }
  return calls;
}

std::vector<CollectiveCall> GlooCollectives::finish(const FrameworkMarks& marks, const ProfilerGroups& groups,
                                                    ProcessWriter& writer) {
  if (runs_.empty()) return {};
  drop_foreign_requests();
  std::vector<CollectiveCall> calls = join();
  std::map<std::pair<CollectiveOp, std::int64_t>, const CollectiveCall*> last_of_size;
  for (const Request& request : requests_) {
    if (request.parts_seen == 0) continue;
    CollectiveCall& call = calls[request.call];
    // A range that is still open when the profiler stops loses its shapes, and a list's type is not recorded.
    if (request.elements) {
      const CollectiveCall*& like = last_of_size[{request.op, *request.elements}];
      if (!call.bytes && like != nullptr)
        std::tie(call.bytes, call.dtype) = std::tie(like->bytes, like->dtype);
      like = &call;
    }
    call.op = request.op;
    call.ranks = request.ranks;
    call.peer = request.peer;
    // The range of a message opens once it has been posted, and by then it may have arrived.
    if (is_message(call.op)) call.start = request.start;
    marks.label(call, request.thread, request.start);
  }
  find_groups(calls, groups, writer);
  return calls;
}

}  // namespace ampscope::import
