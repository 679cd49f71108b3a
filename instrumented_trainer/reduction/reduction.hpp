// The strategies of --allreduce, behind one interface.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "instrumented_trainer/distributed/cluster.hpp"
#include "instrumented_trainer/workload/workload.hpp"

namespace ampscope::trainer {

/// Combines the ranks' gradients. A step calls begin_step(), and then for each attempt: clear_gradients(),
/// the backward passes that only accumulate, and the last one through reduce_during().
class GradientReduction {
 public:
  using Observer = std::function<void(std::size_t parameter)>;

  explicit GradientReduction(const std::vector<NamedTensor>& parameters);
  GradientReduction(const GradientReduction&) = delete;
  GradientReduction& operator=(const GradientReduction&) = delete;
  virtual ~GradientReduction();

  /// What the optimizer updates: the parameters, or buffers that they are views of. Each has a grad().
  virtual std::vector<at::Tensor> weights() const { return parameters_; }

  /// Buckets are laid out anew only here. A replay therefore adds in the same order as a first attempt.
  virtual void begin_step() {}
  virtual void clear_gradients();

  /// Afterwards the gradients are reduced, as far as the current stream can tell. `observer` hears of each
  /// gradient as it becomes ready.
  void reduce_during(const std::function<void()>& backward, Observer observer = {});

 protected:
  virtual void before_backward() {}
  /// Called on autograd's thread.
  virtual void gradient_ready(std::size_t /*parameter*/) {}
  virtual void after_backward() {}

  std::vector<at::Tensor> parameters_;

 private:
  bool reducing_ = false;
  Observer observer_;
};

std::unique_ptr<GradientReduction> make_reduction(const ReductionOptions& options,
                                                  const std::vector<NamedTensor>& parameters,
                                                  Cluster& cluster);

/// c10d's Reducer, in a file of its own for the weight of its header.
std::unique_ptr<GradientReduction> make_ddp_reduction(const ReductionOptions& options,
                                                      const std::vector<NamedTensor>& parameters,
                                                      Group& group);

}  // namespace ampscope::trainer
