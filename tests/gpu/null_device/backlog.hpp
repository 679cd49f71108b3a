// Work behind a pending collective. Its launch returns at once, and a thread does it when its turn has come.
#pragma once

#include "device.hpp"

namespace null_device {

/// CUDA's queue holds about as many launches, and one more blocks the host.
inline constexpr std::size_t kQueuedLaunches = 1024;

/// Whether the stream waits for a collective that lacks a peer, or for work behind one.
bool is_held_up(cudaStream_t stream);
void wait_while_held_up(cudaStream_t stream);
/// The same for every stream.
void wait_for_backlog();

/// Runs `effect` after all that the stream holds: at once, unless the stream is held up.
void in_order(cudaStream_t stream, std::function<void()> effect);

/// Queues a launch on a stream that is held up. Null if its queue is full. The device must be locked.
std::shared_ptr<const cupti::Times> queue_launch(Stream& stream, Time duration);

}  // namespace null_device
