#include "races.hpp"

#include <cstdio>
#include <set>
#include <string>

namespace null_device {
namespace {

struct Touch {
  const char* begin;
  const char* end;
  Access access;
  long tick;
  const char* name;

  const char* verb() const { return access == Access::writes ? "writes" : "reads"; }
  bool conflicts_with(const Touch& other) const {
    return (access == Access::writes || other.access == Access::writes) && begin < other.end &&
           other.begin < end;
  }
};

struct History {
  bool is_kept = setting("NULL_DEVICE_RACES", 0) != 0;
  std::map<std::uint32_t, std::vector<Touch>> by_stream;
  std::set<std::pair<std::string, std::string>> reported;
  Completion seen_by_host;
};

}  // namespace

void host_has_seen(const Completion& completion) {
  const std::scoped_lock lock(device_mutex());
  immortal<History>().seen_by_host.follow({.accesses = completion.accesses});
}

void touch(cudaStream_t handle, const void* address, std::size_t bytes, Access access, const char* name) {
  auto& history = immortal<History>();
  if (!history.is_kept || bytes == 0) return;
  const std::scoped_lock lock(device_mutex());
  Stream& stream = stream_of(handle);
  if (stream.capture != nullptr) return;
  stream.tail.follow(history.seen_by_host);
  VectorClock& ended = stream.tail.accesses;
  const char* const begin = static_cast<const char*>(address);
  const Touch own{begin, begin + bytes, access, ++ended[stream.id], name};
  for (const auto& [other, touches] : history.by_stream) {
    for (auto each = touches.rbegin(); each != touches.rend() && each->tick > ended[other]; ++each) {
      if (!own.conflicts_with(*each) || !history.reported.emplace(name, each->name).second) continue;
      std::fprintf(stderr, "null device: race: %s %s on stream %u what %s %s on stream %u\n", name,
                   own.verb(), stream.id, each->name, each->verb(), other);
    }
  }
  history.by_stream[stream.id].push_back(own);
}

}  // namespace null_device
