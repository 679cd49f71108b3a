#include <torch/csrc/distributed/c10d/reducer.hpp>

#include "instrumented_trainer/reduction/reduction.hpp"
#include "instrumented_trainer/reduction/transfer.hpp"

namespace ampscope::trainer {
namespace {

c10::intrusive_ptr<c10::ivalue::Future> completed(c10::IValue value) {
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::AnyType::get());
  future->markCompleted(std::move(value));
  return future;
}

/// With a hook, the Reducer's only collectives of its own are the broadcasts of its bucket layout.
class LayoutGroup final : public c10d::ProcessGroup {
 public:
  explicit LayoutGroup(Group& group) : ProcessGroup(group.rank(), group.size()), group_(group) {}

  c10::intrusive_ptr<c10d::Work> broadcast(std::vector<at::Tensor>& tensors,
                                           const c10d::BroadcastOptions& /*from_rank_0*/) override {
    group_.broadcast(tensors);
    return c10d::Work::create_from_future(completed(tensors));
  }

 private:
  Group& group_;
};

/// The Reducer asks for each bucket's result once backward has ended, so that is where the hook waits. The
/// wait is then ours to annotate, and no arithmetic runs on the backend's threads.
class TransferHook final : public c10d::CommHookInterface {
 public:
  TransferHook(ReductionOptions options, Group& group) : options_(std::move(options)), group_(group) {}

  c10::intrusive_ptr<c10::ivalue::Future> runHook(c10d::GradBucket& bucket) override {
    const int index = static_cast<int>(bucket.getIndex());
    in_flight_.try_emplace(index, bucket.getBuffer(), options_, group_, index);
    return completed(index);
  }

  at::Tensor parseHookResult(const c10::IValue& index) override {
    return in_flight_.extract(index.toInt()).mapped().finish(Waiter::training);
  }

 private:
  ReductionOptions options_;
  Group& group_;
  std::map<std::int64_t, Transfer> in_flight_;
};

/// Releases of PyTorch append arguments to this constructor, all of them off when empty.
template <typename Reducer = c10d::Reducer, typename... Arguments>
std::unique_ptr<Reducer> make_reducer(const Arguments&... arguments) {
  if constexpr (requires { Reducer(arguments..., {}, {}, {}); }) {
    return std::unique_ptr<Reducer>(new Reducer(arguments..., {}, {}, {}));
  } else if constexpr (requires { Reducer(arguments..., {}, {}); }) {
    return std::unique_ptr<Reducer>(new Reducer(arguments..., {}, {}));
  } else {
    return std::make_unique<Reducer>(arguments...);
  }
}

class DdpReduction final : public GradientReduction {
 public:
  DdpReduction(ReductionOptions options, const std::vector<NamedTensor>& parameters, Group& group)
      : GradientReduction(parameters), options_(std::move(options)), group_(group) {
    for (const NamedTensor& parameter : parameters) names_.emplace(names_.size(), parameter.name);
  }

  void begin_step() override {
    if (reducer_ && !settled_) settled_ = reducer_->rebuild_buckets();
  }

 private:
  void before_backward() override {
    // A Reducer learns the gradients' order from exactly one pass, so a replay of the first step needs a new
    // one.
    if (!settled_) start_reducer();
    reducer_->prepare_for_forward();
    reducer_->prepare_for_backward({});
  }

  /// As in DistributedDataParallel, the first step has one bucket for each dtype.
  void start_reducer() {
    reducer_.reset();
    auto buckets = std::get<0>(c10d::compute_bucket_assignment_by_size(parameters_, {SIZE_MAX}));
    std::ranges::reverse(buckets);
    const c10::intrusive_ptr<c10d::ProcessGroup> group = c10::make_intrusive<LayoutGroup>(group_);
    reducer_ = make_reducer(parameters_, buckets, group, std::vector<bool>(parameters_.size()),
                            options_.bucket_bytes, /*find_unused_parameters=*/false, options_.retain_buffers,
                            names_, /*first_bucket_bytes_cap=*/options_.bucket_bytes);
    reducer_->register_comm_hook(std::make_unique<TransferHook>(options_, group_));
  }

  ReductionOptions options_;
  Group& group_;
  std::unordered_map<std::size_t, std::string> names_;
  std::unique_ptr<c10d::Reducer> reducer_;
  bool settled_ = false;
};

}  // namespace

std::unique_ptr<GradientReduction> make_ddp_reduction(const ReductionOptions& options,
                                                      const std::vector<NamedTensor>& parameters,
                                                      Group& group) {
  return std::make_unique<DdpReduction>(options, parameters, group);
}

}  // namespace ampscope::trainer
