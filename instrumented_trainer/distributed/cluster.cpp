#include "instrumented_trainer/distributed/cluster.hpp"

#include <ATen/Parallel.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/core/thread_pool.h>
#include <torch/version.h>

#include <ampscope/annotations.hpp>
#include <future>
#include <map>
#include <set>
#include <thread>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "instrumented_trainer/distributed/nccl.hpp"
#include "instrumented_trainer/setup/stopping.hpp"
#include "instrumented_trainer/setup/text.hpp"
#include "instrumented_trainer/setup/usage_error.hpp"

namespace ampscope::trainer {
namespace {

#ifdef AMPSCOPE_NCCL
constexpr bool kHasNccl = true;
#else
constexpr bool kHasNccl = false;
#endif

using Store = c10::intrusive_ptr<c10d::Store>;
using Backend = c10::intrusive_ptr<c10d::Backend>;

std::string_view dtype_name(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return "fp32";
    case at::kHalf:
      return "fp16";
    case at::kBFloat16:
      return "bf16";
    case at::kByte:
      return "uint8";
    case at::kInt:
      return "int32";
    case at::kLong:
      return "int64";
    default:
      return c10::toString(type);
  }
}

void synchronize_device(at::Device device) {
  if (device.is_cuda()) c10::impl::VirtualGuardImpl(at::kCUDA).synchronizeDevice(device.index());
}

void wait_on_host(c10d::Work& work) {
  try {
    work.wait();
  } catch (const std::exception& error) {
    stop_rank(1, "a collective failed, because another rank died or took longer than --timeout: " +
                     std::string(error.what()));
  }
}

class AnnotatedGroup final : public Group {
 public:
  AnnotatedGroup(Backend backend, std::string name, at::Device device)
      : backend_(std::move(backend)),
        name_(std::move(name)),
        device_(device),
        nccl_(backend_->getBackendName().starts_with("nccl")) {}
  ~AnnotatedGroup() override { backend_->shutdown(); }

  int rank() const override { return backend_->getRank(); }
  int size() const override { return backend_->getSize(); }
  bool stream_ordered() const override { return nccl_; }

  Pending allreduce(const at::Tensor& tensor, Combine combine, std::optional<int> bucket) override {
    c10d::AllreduceOptions options;
    if (combine != Combine::sum) {
      options.reduceOp = combine == Combine::min ? c10d::ReduceOp::MIN : c10d::ReduceOp::MAX;
    }
    std::vector<at::Tensor> tensors{tensor};
    return launch("allreduce", tensor, bucket, [&] { return backend_->allreduce(tensors, options); });
  }

  void broadcast(const std::vector<at::Tensor>& tensors) override {
    const at::NoGradGuard no_grad;
    for (const auto& list : group_by_dtype(tensors, std::identity())) {
      std::vector<at::Tensor> flat{at::flatten_dense_tensors(list)};
      launch("broadcast", flat[0], std::nullopt, [&] { return backend_->broadcast(flat); })(Waiter::training);
      const auto received = at::unflatten_dense_tensors(flat[0], list);
      for (std::size_t i = 0; i < list.size(); ++i) list[i].copy_(received[i]);
    }
  }

  Pending all_to_all(const at::Tensor& tensor, at::Tensor received) override {
    at::Tensor sent = tensor;
    std::vector<std::int64_t> even_parts;
    return launch("alltoall", tensor, std::nullopt,
                  [&] { return backend_->alltoall_base(received, sent, even_parts, even_parts); });
  }

  Pending send(const at::Tensor& tensor, int peer) override {
    // Gloo sends only from the host.
    std::vector<at::Tensor> tensors{nccl_ ? tensor : tensor.cpu()};
    const auto span = std::make_shared<annotate::Span>(annotate_message("send", tensor, rank(), peer));
    const auto work = backend_->send(tensors, peer, /*tag=*/0);
    if (nccl_) return [work](Waiter) { work->wait(); };

    // Its sends have no future either: only a thread that waits learns when one has ended.
    if (!send_watcher_) send_watcher_.emplace(1);
    const auto ended = std::make_shared<std::promise<void>>();
    send_watcher_->run([work, span, ended] {
      wait_on_host(*work);
      span->end();
      ended->set_value();
    });
    return [future = ended->get_future().share()](Waiter waiter) {
      if (future.wait_for(std::chrono::seconds(0)) == std::future_status::ready) return;
      const annotate::Span blocked = waiter == Waiter::training ? annotate::blocked() : annotate::Span();
      future.wait();
    };
  }

  void receive(const at::Tensor& tensor, int peer) override {
    const bool by_way_of_host = !nccl_ && !tensor.is_cpu();
    std::vector<at::Tensor> tensors{by_way_of_host ? at::empty(tensor.sizes(), tensor.dtype()) : tensor};
    annotate::Span span = annotate_message("recv", tensor, peer, rank());
    const auto work = backend_->recv(tensors, peer, /*tag=*/0);
    if (nccl_) {
      span.end();
      work->wait();
      return;
    }
    {
      const annotate::Span blocked = annotate::blocked();
      wait_on_host(*work);
    }
    span.end();
    if (by_way_of_host) tensor.copy_(tensors[0]);
  }

  void barrier() override {
    allreduce(at::zeros({1}, at::device(device_)), Combine::sum, std::nullopt)(Waiter::training);
    synchronize_device(device_);
  }

 private:
  annotate::Span annotate_call(std::string_view op, const at::Tensor& tensor, const std::string& group,
                               int ranks, std::optional<int> bucket, std::optional<int> peer = {}) {
    return annotate::collective({.op = op,
                                 .bytes = static_cast<std::int64_t>(tensor.nbytes()),
                                 .dtype = dtype_name(tensor.scalar_type()),
                                 .group = group,
                                 .sequence = sequences_[group]++,
                                 .ranks = ranks,
                                 .timing = nccl_ ? annotate::Timing::kernel : annotate::Timing::host,
                                 .bucket = bucket,
                                 .peer = peer,
                                 .purpose = peer ? std::optional("pipeline") : std::nullopt});
  }

  /// Each direction between two ranks is a group of its own, so a send and its receive count alike.
  annotate::Span annotate_message(std::string_view op, const at::Tensor& tensor, int from, int to) {
    return annotate_call(op, tensor, name_ + ':' + std::to_string(from) + ':' + std::to_string(to), 2, {},
                         from == rank() ? to : from);
  }

  Pending launch(std::string_view op, const at::Tensor& tensor, std::optional<int> bucket,
                 const std::function<c10::intrusive_ptr<c10d::Work>()>& start) {
    auto span = std::make_unique<annotate::Span>(annotate_call(op, tensor, name_, size(), bucket));
    // Gloo's thread wakes inside the call. With no core to spare it takes this one, which is no overlap.
    const bool trains = !nccl_ && std::this_thread::get_id() == training_thread_;
    annotate::Span launching = trains ? annotate::blocked() : annotate::Span();
    const auto work = start();
    launching.end();
    if (nccl_) return [work](Waiter) { work->wait(); };

    // A collective that fails has not completed, so its span stays open while the process exits.
    work->getFuture()->addCallback([open = span.release()](c10::ivalue::Future& future) {
      if (!future.hasError()) delete open;
    });
    return [work](Waiter waiter) {
      const bool blocks = waiter == Waiter::training && !work->isCompleted();
      const annotate::Span blocked = blocks ? annotate::blocked() : annotate::Span();
      wait_on_host(*work);
    };
  }

  Backend backend_;
  std::string name_;
  at::Device device_;
  bool nccl_;
  std::thread::id training_thread_ = std::this_thread::get_id();
  std::map<std::string, std::int64_t> sequences_;
  std::optional<c10::ThreadPool> send_watcher_;
};

Store open_store(const Placement& placement, std::chrono::milliseconds timeout) {
  if (placement.world_size == 1) return c10::make_intrusive<c10d::HashStore>();
  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(placement.store_port);
  options.isServer = placement.rank == 0 && !placement.agent_store;
  options.waitWorkers = false;
  options.timeout = timeout;
  if (options.isServer && placement.loopback) {
    // Left to itself, the store listens on every interface.
    options.masterListenFd =
        placement.store_socket ? *placement.store_socket : listen_on_loopback(placement.store_port).socket;
  }
  return c10::make_intrusive<c10d::PrefixStore>(
      "ampscope/" + std::to_string(placement.restarts),
      c10::make_intrusive<c10d::TCPStore>(placement.store_host, options));
}

at::Device choose_device(DeviceChoice choice, int local_rank) {
  if (choice == DeviceChoice::cpu) return at::kCPU;
  const int gpus =
      c10::impl::hasDeviceGuardImpl(at::kCUDA) ? c10::impl::VirtualGuardImpl(at::kCUDA).deviceCount() : 0;
  refuse_if(gpus == 0 && choice == DeviceChoice::cuda,
            "--device cuda: this PyTorch sees no GPU; check the driver and CUDA_VISIBLE_DEVICES");
  if (gpus == 0) return at::kCPU;
  at::globalContext().lazyInitDevice(at::kCUDA);
  const at::Device device(at::kCUDA, static_cast<c10::DeviceIndex>(local_rank % gpus));
  c10::impl::VirtualGuardImpl(at::kCUDA).setDevice(device);
  return device;
}

/// Ranks compare their GPUs, since a count of visible ones cannot tell sharing from Slurm's binding.
bool every_rank_has_a_gpu(c10d::Store& store, const Placement& placement, at::Device device) {
  const std::string none = "none";
  std::string mine = none;
  if constexpr (kHasNccl) {
    if (device.is_cuda()) mine = gpu_identity(device.index());
  }
  store.set("gpu/" + std::to_string(placement.rank), mine);
  if (placement.rank == 0) {
    std::set<std::string> gpus;
    for (int rank = 0; rank < placement.world_size; ++rank) {
      gpus.insert(store.get_to_str("gpu/" + std::to_string(rank)));
    }
    gpus.erase(none);
    store.set("own_gpus", std::string(std::ssize(gpus) == placement.world_size ? "yes" : "no"));
  }
  return store.get_to_str("own_gpus") == "yes";
}

Backend make_gloo_backend(const Store& store, const Placement& placement, std::chrono::milliseconds timeout) {
  using Gloo = c10d::ProcessGroupGloo;
  auto options = Gloo::Options::create(timeout);
  const char* interfaces = std::getenv("GLOO_SOCKET_IFNAME");
  if (placement.world_size > 1 && interfaces != nullptr && *interfaces != '\0') {
    for (const std::string& name : split(interfaces, ',')) {
      options->devices.push_back(Gloo::createDeviceForInterface(name));
    }
  } else if (placement.world_size == 1 || placement.loopback) {
    options->devices.push_back(Gloo::createDeviceForHostname("127.0.0.1"));
  } else {
    options->devices.push_back(Gloo::createDefaultDevice());
  }
  options->threads = 2 * static_cast<int>(options->devices.size());  // As in torch.distributed.
  return c10::make_intrusive<Gloo>(store, placement.rank, placement.world_size, options);
}

}  // namespace

struct Cluster::State {
  Placement placement;
  Settings settings;
  std::chrono::milliseconds timeout;
  at::Device device;
  Store store;
  bool nccl = false;
  std::unique_ptr<Group> world;

  std::unique_ptr<Group> make_group(const std::string& name, bool use_nccl, at::Device where) const {
    const Store keys = c10::make_intrusive<c10d::PrefixStore>(name, store);
    Backend backend;
    if constexpr (kHasNccl) {
      if (use_nccl)
        backend = make_nccl_backend(keys, placement.rank, placement.world_size, where.index(), name, timeout);
    }
    if (!backend) backend = make_gloo_backend(keys, placement, timeout);
    auto group = std::make_unique<AnnotatedGroup>(backend, name, where);
    // NCCL connects on a group's first collective, which should not fall in a step.
    if (use_nccl) group->barrier();
    return group;
  }
};

Cluster::Cluster(const Options& options, const Placement& placement)
    : state_(new State{.placement = placement,
                       .settings = settings_of(options, placement.world_size),
                       .timeout = std::chrono::seconds(options.timeout_s),
                       .device = choose_device(options.device, placement.local_rank)}) {
  const int threads = options.threads.value_or(default_threads(placement, current_environment()));
  at::set_num_threads(threads);
  try {
    state_->store = open_store(placement, state_->timeout);
    state_->nccl =
        every_rank_has_a_gpu(*state_->store, placement, device()) && options.backend != BackendChoice::gloo;
  } catch (const c10::Error& error) {
    throw std::runtime_error(
        "the " + std::to_string(placement.world_size) + " ranks did not meet at " + placement.store_host +
        ":" + std::to_string(placement.store_port) +
        "; check that all were started, and MASTER_ADDR and MASTER_PORT: " + error.what_without_backtrace());
  }
  refuse_if(options.backend == BackendChoice::nccl && !state_->nccl,
            kHasNccl ? "--backend nccl needs a GPU for each rank; use --backend gloo"
                     : "--backend nccl: this trainer was built without NCCL; use --backend gloo");
  state_->settings.insert(state_->settings.end(), {{"backend", backend_name()},
                                                   {"device", device().is_cuda() ? "cuda" : "cpu"},
                                                   {"threads", std::to_string(threads)},
                                                   {"torch", TORCH_VERSION}});
  announce();
  state_->world = make_group("world");
}

Cluster::~Cluster() = default;

at::Device Cluster::device() const { return state_->device; }
std::string Cluster::backend_name() const { return state_->nccl ? "nccl" : "gloo"; }
Group& Cluster::world() { return *state_->world; }

std::unique_ptr<Group> Cluster::make_group(const std::string& name) {
  return state_->make_group(name, state_->nccl, device());
}

std::unique_ptr<Group> Cluster::make_host_group(const std::string& name) {
  return state_->make_group(name, false, at::kCPU);
}

void Cluster::announce() const {
  annotate::process(state_->placement.rank, state_->placement.world_size,
                    device().is_cuda() ? std::optional<int>(device().index()) : std::nullopt);
  for (const auto& [key, value] : state_->settings) annotate::config(key, value);
}

void Cluster::add_setting(const std::string& key, const std::string& value) {
  state_->settings.emplace_back(key, value);
  annotate::config(key, value);
}

void Cluster::synchronize() const { synchronize_device(device()); }

}  // namespace ampscope::trainer
