#include "nccl_exchange.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <list>
#include <sstream>
#include <thread>

#include "races.hpp"

namespace null_device::nccl {
namespace {

constexpr Time kLatencyNs = 10'000;

struct Message {
  std::string signature;
  Time ready = 0;
  std::string data;
};

void post(const std::string& path, const Message& message) {
  std::ofstream(path + ".part") << message.signature << '\n' << message.ready << '\n' << message.data;
  std::filesystem::rename(path + ".part", path);
}

bool has_arrived(const std::string& path) { return std::filesystem::exists(path); }

Message collect(const std::string& path) {
  Message message;
  std::ifstream file(path);
  std::getline(file, message.signature);
  (file >> message.ready).ignore();
  std::ostringstream data;
  data << file.rdbuf();
  message.data = std::move(data).str();
  std::filesystem::remove(path);
  return message;
}

struct PendingWork {
  Completion after;
  std::vector<Transfer> transfers;
  std::shared_ptr<cupti::Times> times;

  /// True once there is nothing more to do for it.
  bool advance() {
    if (times->start == kNever) {
      if (!after.settle()) return false;
      start();
    }
    const auto is_complete = [](const Transfer& each) {
      return std::ranges::all_of(each.incoming, has_arrived);
    };
    if (!std::ranges::all_of(transfers, is_complete)) return false;
    finish();
    return true;
  }

  void start() {
    times->start = after.time;
    for (const Transfer& each : transfers) {
      const Message message{each.signature, after.time, {host_view(each.source), each.source_bytes}};
      for (const std::string& path : each.outgoing) post(path, message);
    }
  }

  void finish() {
    static const long bytes_per_ns = setting("NULL_DEVICE_LINK_GBPS", 10);
    Time last_arrival = after.time;
    Time duration = kLatencyNs;
    for (const Transfer& each : transfers) {
      std::vector<std::string> parts;
      for (const std::string& path : each.incoming) {
        Message message = collect(path);
        if (message.signature != each.signature) {
          std::fprintf(stderr, "null device: %s met %s\n", each.signature.c_str(), message.signature.c_str());
          return;
        }
        last_arrival = std::max(last_arrival, message.ready);
        parts.push_back(std::move(message.data));
      }
      if (each.target_bytes > 0) each.combine(parts, host_view(each.target));
      duration += static_cast<Time>(std::max(each.source_bytes, each.target_bytes)) / bytes_per_ns;
    }
    times->end = last_arrival + duration;
  }
};

/// Stands for the device, which moves data whatever the host is doing.
class Mover {
 public:
  Mover() {
    std::thread([this] { run(); }).detach();
  }

  void add(PendingWork work) {
    const std::scoped_lock lock(mutex_);
    pending_.push_back(std::move(work));
    // A send must be on its way even if its process exits next.
    advance_all();
    added_.notify_one();
  }

 private:
  void advance_all() {
    pending_.remove_if([](PendingWork& work) { return work.advance(); });
  }

  [[noreturn]] void run() {
    std::unique_lock lock(mutex_);
    for (;;) {
      added_.wait(lock, [this] { return !pending_.empty(); });
      const Time waited = now() - pending_.back().after.time;
      added_.wait_for(lock, std::chrono::nanoseconds(std::clamp<Time>(waited / 16, 50'000, 5'000'000)));
      advance_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable added_;
  std::list<PendingWork> pending_;
};

}  // namespace

std::string Mailbox::next(const std::string& lane, int from, int to, Counts& counts) const {
  const std::string link = name_ + '.' + lane + '.' + std::to_string(from) + '-' + std::to_string(to);
  return std::filesystem::temp_directory_path() / (link + '.' + std::to_string(counts[link]++));
}

std::vector<std::string> gather_on_host(Mailbox& mailbox, int ranks, const std::string& own) {
  for (int peer = 0; peer < ranks; ++peer) post(mailbox.next_to(peer, "host"), {.data = own});
  std::vector<std::string> all;
  for (int peer = 0; peer < ranks; ++peer) {
    const std::string path = mailbox.next_from(peer, "host");
    wait_until([&] { return has_arrived(path); });
    all.push_back(collect(path).data);
  }
  return all;
}

void enqueue(const Call& call, cudaStream_t handle, Work work, std::vector<Transfer> transfers) {
  std::unique_lock lock(device_mutex());
  Stream& stream = stream_of(handle);
  for (const Transfer& each : transfers) {
    touch(handle, each.source, each.source_bytes, Access::reads, work.name);
    touch(handle, each.target, each.target_bytes, Access::writes, work.name);
  }
  stream.tail.follow({now()});
  stream.tail.settle();
  PendingWork pending{stream.tail, std::move(transfers), std::make_shared<cupti::Times>()};
  stream.tail.pending = {pending.times};
  work.device = stream.device;
  work.stream = stream.id;
  work.correlation = call.correlation();
  cupti::trace(work, pending.times);
  lock.unlock();
  immortal<Mover>().add(std::move(pending));
}

}  // namespace null_device::nccl
