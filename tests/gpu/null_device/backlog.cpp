#include "backlog.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <thread>

namespace null_device {
namespace {

/// A launch has a duration, and what it does to memory follows as an entry with an effect.
struct Entry {
  Completion after;
  Time duration = 0;
  std::function<void()> effect;
  std::shared_ptr<cupti::Times> times = std::make_shared<cupti::Times>();
};

struct Queue {
  std::deque<Entry> entries;
  std::size_t launches = 0;
};

/// The device's lock guards it.
class Backlog {
 public:
  std::shared_ptr<const cupti::Times> add(Stream& stream, Time duration, std::function<void()> effect) {
    Queue& queue = queues_[&stream];
    if (!effect && queue.launches == kQueuedLaunches) return nullptr;
    if (!effect) {
      ++queue.launches;
      stream.tail.follow({now()});
    }
    const Entry& entry = queue.entries.emplace_back(Entry{stream.tail, duration, std::move(effect)});
    stream.tail.pending = {entry.times};
    std::call_once(started_, [this] { start(); });
    added_.notify_one();
    return entry.times;
  }

  bool empty() const {
    return std::ranges::all_of(queues_, [](const auto& each) { return each.second.entries.empty(); });
  }

 private:
  void start() {
    std::thread([this] { run(); }).detach();
    std::atexit([] { immortal<Backlog>().stop(); });
  }

  /// Peers may still need what is queued, and no operator may run while PyTorch is being unloaded.
  void stop() {
    constexpr Time kPatience = 2'000'000'000;
    if (is_forked()) return;
    wait_until([this, deadline = now() + kPatience] { return empty() || now() > deadline; });
    working_.lock();
  }

  Queue* next_in_turn() {
    for (auto& [stream, queue] : queues_) {
      if (!queue.entries.empty() && queue.entries.front().after.settle()) return &queue;
    }
    return nullptr;
  }

  [[noreturn]] void run() {
    for (;;) {
      std::unique_lock lock(device_mutex());
      added_.wait(lock, [this] { return !empty(); });
      lock.unlock();
      Queue* queue = nullptr;
      const Entry* entry = nullptr;
      wait_until([&] {
        queue = next_in_turn();
        entry = queue != nullptr ? &queue->entries.front() : nullptr;
        return entry != nullptr;
      });
      const std::scoped_lock working(working_);
      if (entry->effect) entry->effect();
      lock.lock();
      entry->times->start = entry->after.time;
      entry->times->end = entry->after.time + entry->duration;
      if (!entry->effect) --queue->launches;
      queue->entries.pop_front();
    }
  }

  std::map<const Stream*, Queue> queues_;
  std::condition_variable_any added_;
  std::once_flag started_;
  std::mutex working_;
};

}  // namespace

bool is_held_up(cudaStream_t stream) {
  const std::scoped_lock lock(device_mutex());
  return !stream_of(stream).tail.settle();
}

void wait_while_held_up(cudaStream_t stream) {
  wait_until([stream] { return !is_held_up(stream); });
}

void wait_for_backlog() {
  wait_until([] { return immortal<Backlog>().empty(); });
}

void in_order(cudaStream_t stream, std::function<void()> effect) {
  if (const std::scoped_lock lock(device_mutex()); is_held_up(stream)) {
    immortal<Backlog>().add(stream_of(stream), 0, std::move(effect));
    return;
  }
  effect();
}

std::shared_ptr<const cupti::Times> queue_launch(Stream& stream, Time duration) {
  return immortal<Backlog>().add(stream, duration, nullptr);
}

}  // namespace null_device
