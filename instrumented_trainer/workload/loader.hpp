#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

namespace ampscope::trainer {

/// Loads the steps' data ahead of them. As in PyTorch's DataLoader, a worker loads a whole step, each is up
/// to two steps ahead, and with no workers a step is loaded when it is asked for.
template <typename Data>
class Loader {
 public:
  Loader(std::function<Data(std::int64_t step)> load, std::int64_t steps, int workers)
      : load_(std::move(load)), steps_(steps), lead_(2 * workers) {
    workers_.reserve(workers);
    for (int i = 0; i < workers; ++i)
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }

  /// The next step's data, or the exception that loading it threw.
  Data next() {
    if (workers_.empty()) return load_(taken_++);
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return loaded_.contains(taken_); });
    std::future<Data> data = std::move(loaded_.extract(taken_++).mapped());
    changed_.notify_all();
    return data.get();
  }

 private:
  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return begun_ < std::min(steps_, taken_ + lead_); }) &&
           !stop.stop_requested()) {
      const std::int64_t step = begun_++;
      lock.unlock();
      std::packaged_task<Data()> task([this, step] { return load_(step); });
      task();
      lock.lock();
      loaded_.emplace(step, task.get_future());
      changed_.notify_all();
    }
  }

  std::function<Data(std::int64_t)> load_;
  std::int64_t steps_;
  std::int64_t lead_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::int64_t begun_ = 0;
  std::int64_t taken_ = 0;
  std::map<std::int64_t, std::future<Data>> loaded_;
  std::vector<std::jthread> workers_;  ///< Last, so that they stop before the rest goes.
};

}  // namespace ampscope::trainer
