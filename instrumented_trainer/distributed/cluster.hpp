// The ranks of a run and their collectives. Every collective passes through Group, which annotates it.
#pragma once

#include <ATen/core/TensorBody.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "instrumented_trainer/setup/options.hpp"
#include "instrumented_trainer/setup/placement.hpp"

namespace ampscope::trainer {

constexpr at::ScalarType scalar_type_of(Precision precision) {
  return precision == Precision::fp32 ? at::kFloat : precision == Precision::fp16 ? at::kHalf : at::kBFloat16;
}

/// A wait on a thread of its own holds up no compute, and is not annotated as blocked.
enum class Waiter { training, background };

/// A collective in flight. Call it to wait: NCCL makes the current stream wait, Gloo the host.
using Pending = std::function<void(Waiter)>;

enum class Combine { sum, min, max };

/// One process group. Use it from one thread at a time.
class Group {
 public:
  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Whether waiting leaves the host free.
  virtual bool stream_ordered() const = 0;

  /// In place. `bucket` is set when `tensor` holds gradients.
  [[nodiscard]] virtual Pending allreduce(const at::Tensor& tensor, Combine combine,
                                          std::optional<int> bucket) = 0;
  /// Gives every rank the values of rank 0, in one message for each dtype.
  virtual void broadcast(const std::vector<at::Tensor>& tensors) = 0;
  /// Each rank gets its equal part of every rank's `tensor`.
  [[nodiscard]] virtual Pending all_to_all(const at::Tensor& tensor, at::Tensor received) = 0;
  [[nodiscard]] virtual Pending send(const at::Tensor& tensor, int peer) = 0;
  /// In place, and waits. Messages between two ranks keep their order.
  virtual void receive(const at::Tensor& tensor, int peer) = 0;
  /// Returns when every rank has come here and this rank's device is idle.
  virtual void barrier() = 0;
};

class Cluster {
 public:
  /// Meets the other ranks, and picks the device and the backend.
  Cluster(const Options& options, const Placement& placement);
  ~Cluster();

  at::Device device() const;
  std::string backend_name() const;
  Group& world();

  /// Every rank must make the same groups in the same order.
  std::unique_ptr<Group> make_group(const std::string& name);
  /// A group for tensors on the CPU, whatever the device.
  std::unique_ptr<Group> make_host_group(const std::string& name);

  /// Tells profilers who this process is and how the run is configured.
  void announce() const;
  /// Adds a setting that was not known at the start, and tells it.
  void add_setting(const std::string& key, const std::string& value);
  /// Waits for the device's work.
  void synchronize() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Splits items into lists of one dtype, keeping their order.
template <typename Item, typename TensorOf>
std::vector<std::vector<Item>> group_by_dtype(const std::vector<Item>& items, TensorOf tensor_of) {
  std::vector<std::vector<Item>> lists;
  for (const Item& item : items) {
    auto list = lists.begin();
    while (list != lists.end() && tensor_of(list->front()).dtype() != tensor_of(item).dtype()) ++list;
    (list == lists.end() ? lists.emplace_back() : *list).push_back(item);
  }
  return lists;
}

}  // namespace ampscope::trainer
