// The events of a PyTorch profiler trace, parsed a stretch at a time so that cores can share the work.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tracer/records/records.hpp"

namespace ampscope::import {

enum class EventKind { other, operation, annotation, python, api_call, kernel, copy, memset, thread_name };

inline constexpr std::string_view kAccumulateGrad = "torch::autograd::AccumulateGrad";

/// What a trace says about a process group, in its header or with a collective. Ranks are the job's.
struct GroupDescription {
  std::string_view name;
  std::string_view description;
  std::string_view ranks;  ///< "[0, 2, 4]", in the group's order. It may be cut short, or empty.
  std::optional<std::int64_t> size;
  std::optional<std::int64_t> start;
  std::optional<std::int64_t> stride;
};

/// The recorded shape of a tensor, or those of a list of tensors.
struct InputShape {
  std::optional<std::int64_t> elements;  ///< In all.
  std::int64_t tensors = 0;              ///< Of a list.
  std::vector<std::int64_t> sizes;       ///< Of one tensor.
};

/// What an event's arguments say about a collective, or about its inputs.
struct CollectiveArguments {
  std::string_view name;
  std::string_view dtype;
  GroupDescription group;
  std::optional<std::int64_t> elements_in;
  std::optional<std::int64_t> elements_out;
  std::optional<std::int64_t> peer;  ///< Of a send or a receive, as a rank of the job.
  /// Within the group. For a send or a receive, PyTorch gives the peer's.
  std::optional<std::int64_t> rank_in_group;
  std::optional<std::int64_t> sequence;
  std::vector<InputShape> inputs;
  std::vector<std::string_view> input_types;
  std::vector<std::string_view> input_values;  ///< Of those that are numbers.

  /// Nothing for an input that is no tensor, and for a list that the profiler found too long.
  std::optional<std::int64_t> elements_of(std::size_t input) const;
  /// The size of the group, if the first two inputs are a whole array and one rank's part of it.
  std::optional<int> ranks_by_shapes() const;
};

struct Event {
  EventKind kind = EventKind::other;
  std::string_view name;
  Nanoseconds start = 0;
  Nanoseconds duration = 0;
  std::int64_t pid = 0;
  ThreadId thread = 0;
  CorrelationId correlation = 0;
  std::optional<std::int64_t> device;
  std::optional<std::int64_t> stream;
  std::optional<std::int64_t> bytes;
  std::optional<std::int64_t> graph;
  std::optional<std::int64_t> blocks;
  std::optional<std::int64_t> sequence;  ///< Autograd's.
  const CollectiveArguments* collective = nullptr;
};

/// Text that begins at an event and ends before one, or at the end of the file.
struct Stretch {
  std::string text;
  std::uint64_t offset = 0;  ///< In the uncompressed file.
  bool is_last = false;
};

struct ParsedStretch {
  std::vector<Event> events;
  std::deque<CollectiveArguments> collectives;
  std::int64_t repaired = 0;
  std::int64_t damaged = 0;
  std::int64_t unsupported = 0;
  std::uint64_t first_damage = 0;
  std::optional<std::string> after_events;  ///< What follows the array, if it ends here.
};

class EventParser {
 public:
  EventParser();
  ~EventParser();

  /// The result, and the names in it, are valid until the next call.
  const ParsedStretch& parse(const Stretch& stretch);

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

/// What a trace says about itself, outside its events.
struct TraceHeader {
  std::optional<int> rank;
  std::optional<int> world_size;
  std::vector<GroupDescription> groups;
  std::deque<std::string> group_texts;  ///< What `groups` refer to.
  std::optional<Nanoseconds> base_time;
  std::string host;
  std::vector<Device> devices;
  std::vector<Setting> settings;
};

/// Reads the members `"key": value, ...` of the top-level object, passing over any that are damaged.
void read_header_members(std::string_view members, TraceHeader& header);

}  // namespace ampscope::import
