// PyTorch's memory snapshots: the blocks that its CUDA allocator holds, and the history that led to them.
//
// A history often begins in the middle of a run, so the blocks at its start are found by undoing it from the
// final ones. Sizes are as requested, since the history has no others. A block is held until its free has
// completed, which waits for the other streams that use it.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <unordered_map>

#include "tracer/import/io/json_documents.hpp"
#include "tracer/import/io/pickle_data.hpp"
#include "tracer/import/readers.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

using Node = Pickle::Node;

constexpr std::size_t kMostPoints = 500;
constexpr std::size_t kMostStacks = 2000;
constexpr std::size_t kMostFrames = 40;
/// Of events, blocks and frames. A list may be named many times, so a small file can ask for far more work.
constexpr std::int64_t kMostVisits = 100'000'000;
constexpr std::int64_t kMostVisitsForAByte = 4;

struct Block {
  std::int64_t size = 0;
  const Node* frames = nullptr;
};
using Blocks = std::unordered_map<std::int64_t, Block>;

enum class Action { alloc, free_completed, segment_alloc, segment_map, segment_free, segment_unmap, oom };
constexpr auto kActions =
    names("alloc", "free_completed", "segment_alloc", "segment_map", "segment_free", "segment_unmap", "oom");

struct Event {
  Action action = Action::alloc;
  std::int64_t address = 0;
  Block block;
  std::optional<std::int64_t> device_free;

  std::int64_t change_of_tensors() const {
    return action == Action::alloc ? block.size : action == Action::free_completed ? -block.size : 0;
  }
  std::int64_t change_of_segments() const {
    if (action == Action::segment_alloc || action == Action::segment_map) return block.size;
    return action == Action::segment_free || action == Action::segment_unmap ? -block.size : 0;
  }
};

struct DeviceHistory {
  Blocks blocks;  ///< At the end.
  std::int64_t held = 0;
  std::int64_t reserved = 0;
  std::vector<Event> events;

  /// What tensors hold before the first event, and after each.
  std::vector<std::int64_t> levels() const {
    std::vector<std::int64_t> all(events.size() + 1, held);
    for (std::size_t index = events.size(); index-- > 0;)
      all[index] = saturating_add(all[index + 1], -events[index].change_of_tensors());
    // A history that has lost frees would begin below nothing.
    const std::int64_t lowest = std::min<std::int64_t>(0, std::ranges::min(all));
    for (std::int64_t& level : all)
      level = saturating_add(level, -std::max(lowest, -(std::int64_t{1} << 62)));
    return all;
  }

  /// Those alive after this many events. A block that is older than the history has a stack only if it is
  /// still alive.
  Blocks blocks_after(std::size_t count) const {
    Blocks alive = blocks;
    for (std::size_t index = events.size(); index-- > count;) {
      const Event& event = events[index];
      if (event.action == Action::alloc) alive.erase(event.address);
      if (event.action == Action::free_completed) alive[event.address] = {event.block.size};
    }
    for (const Event& event : std::span(events).first(count)) {
      if (event.action != Action::alloc) continue;
      if (const auto found = alive.find(event.address); found != alive.end())
        found->second.frames = event.block.frames;
    }
    return alive;
  }
};

class SnapshotReader {
 public:
  SnapshotReader(const Pickle& pickle, const std::string& source, std::size_t bytes)
      : pickle_(pickle),
        source_(source),
        visits_left_(
            std::min(kMostVisits, 1'000'000 + kMostVisitsForAByte * static_cast<std::int64_t>(bytes))) {}

  std::map<int, DeviceHistory> devices() {
    std::map<int, DeviceHistory> all;
    // Releases before 2.0 wrote only the list of segments.
    const Node& root = pickle_.root();
    for (const std::uint32_t index :
         items(root.kind == Node::Kind::list ? root : pickle_.member(root, "segments")))
      add_segment(pickle_[index], all[static_cast<int>(size_of(pickle_[index], "device") % 1024)]);
    for (int device = 0; const std::uint32_t trace : items(pickle_.member(root, "device_traces"))) {
      for (const std::uint32_t index : items(pickle_[trace])) add_event(pickle_[index], all[device]);
      ++device;
    }
    return all;
  }

  /// The Python frames, as in a Stack.
  std::string text_of(const Node* frames) {
    std::string text;
    std::size_t count = 0;
    for (const std::uint32_t index : frames != nullptr ? items(*frames) : std::span<const std::uint32_t>()) {
      const Node& frame = pickle_[index];
      const std::string_view file = pickle_.member(frame, "filename").text;
      if (!file.ends_with(".py") && !file.starts_with('<')) continue;
      text += fmt::format("{}\t{}\t{}\n", field_of(file), size_of(frame, "line"),
                          field_of(pickle_.member(frame, "name").text));
      if (++count == kMostFrames) break;
    }
    spend(std::ssize(text) / 64);
    return text;
  }

 private:
  void spend(std::int64_t visits) {
    visits_left_ -= visits;
    if (visits_left_ < 0)
      throw InputError(
          source_, "is a memory snapshot that repeats its lists far more than PyTorch does. Leave it out.");
  }

  std::span<const std::uint32_t> items(const Node& list) {
    spend(std::ssize(list.items()));
    return list.items();
  }

  std::optional<std::int64_t> number_of(const Node& object, std::string_view key) const {
    return parse_number<std::int64_t>(pickle_.member(object, key).text);
  }

  std::int64_t size_of(const Node& object, std::string_view key) const {
    return std::clamp<std::int64_t>(number_of(object, key).value_or(0), 0, std::int64_t{1} << 60);
  }

  /// A path from Windows gets the slashes by which the analyzers know installed packages.
  static std::string field_of(std::string_view text) {
    constexpr std::size_t kLongest = 200;
    std::string field(text.substr(text.size() - std::min(text.size(), kLongest)));
    std::ranges::replace(field, '\\', '/');
    std::ranges::replace_if(field, [](char each) { return each == '\t' || each == '\n'; }, ' ');
    return field;
  }

  void add_segment(const Node& segment, DeviceHistory& device) {
    device.reserved = saturating_add(device.reserved, size_of(segment, "total_size"));
    std::int64_t address = size_of(segment, "address");
    for (const std::uint32_t index : items(pickle_.member(segment, "blocks"))) {
      const Node& block = pickle_[index];
      if (pickle_.member(block, "state").text != "inactive") {
        const std::int64_t size =
            size_of(block, number_of(block, "requested_size") ? "requested_size" : "size");
        device.blocks[number_of(block, "address").value_or(address)] = {size,
                                                                        &pickle_.member(block, "frames")};
        device.held = saturating_add(device.held, size);
      }
      address = saturating_add(address, size_of(block, "size"));
    }
  }

  void add_event(const Node& event, DeviceHistory& device) const {
    const auto* action = std::ranges::find(kActions, pickle_.member(event, "action").text);
    if (action == kActions.end()) return;
    device.events.push_back({static_cast<Action>(action - kActions.begin()),
                             number_of(event, "addr").value_or(0),
                             {size_of(event, "size"), &pickle_.member(event, "frames")},
                             number_of(event, "device_free")});
  }

  const Pickle& pickle_;
  const std::string& source_;
  std::int64_t visits_left_;
};

/// The start, the fullest moment of each of equal stretches, and the end.
void add_points(const std::vector<std::int64_t>& levels, ProcessWriter& writer) {
  const auto add = [&](std::size_t index) {
    writer.add(MemoryPoint{.order = static_cast<std::int64_t>(index), .other = levels[index]});
  };
  add(0);
  const std::size_t width = levels.size() / kMostPoints + 1;
  for (std::size_t first = 1; first < levels.size(); first += width) {
    const auto stretch = std::span(levels).subspan(first, std::min(width, levels.size() - first));
    add(first + static_cast<std::size_t>(std::ranges::max_element(stretch) - stretch.begin()));
  }
  if (width > 1) add(levels.size() - 1);
}

/// Blocks go by their whole stack. Which of its lines is the user's is for the analyzers to say.
void add_stacks(const Blocks& blocks, SnapshotReader& reader, ProcessWriter& writer) {
  std::map<std::string, MemoryHolder> by_stack;
  for (const auto& [address, block] : blocks) {
    MemoryHolder& holder =
        by_stack.try_emplace(reader.text_of(block.frames), MemoryHolder{.count = 0}).first->second;
    holder.bytes = saturating_add(holder.bytes, block.size);
    ++holder.count;
  }
  std::vector<MemoryHolder> holders;
  holders.reserve(by_stack.size());
  for (auto& [frames, holder] : by_stack)
    holders.push_back(
        {.kind = HolderKind::line, .frames = frames, .bytes = holder.bytes, .count = holder.count});
  std::ranges::stable_sort(holders, std::greater(), &MemoryHolder::bytes);
  for (const MemoryHolder& each : std::span(holders).first(std::min(holders.size(), kMostStacks)))
    writer.add(each);
}

/// The last one, with what was reserved at its time.
void add_failure(int number, const DeviceHistory& device, const std::vector<std::int64_t>& levels,
                 SnapshotReader& reader, ProcessWriter& writer) {
  std::int64_t reserved = device.reserved;
  for (std::size_t index = device.events.size(); index-- > 0;) {
    const Event& event = device.events[index];
    reserved = saturating_add(reserved, -event.change_of_segments());
    if (event.action != Action::oom) continue;
    return writer.add(FailedAllocation{.device = number,
                                       .requested = event.block.size,
                                       .allocated = levels[index],
                                       .reserved = reserved,
                                       .device_free = event.device_free,
                                       .frames = reader.text_of(event.block.frames)});
  }
}

}  // namespace

bool is_memory_snapshot(const Probe& file) {
  const std::string_view head = file.head;
  return is_pickle(head) && (contains(head, "device_traces") ||
                             (contains(head, "total_size") && contains(head, "allocated_size")));
}

void read_memory_snapshot(const Input& input, const ReadContext& context) {
  const std::string& source = input.process.source;
  ByteStream stream(input.path, context.progress);
  const std::string bytes = read_document(stream);
  const Pickle pickle(bytes, source, std::filesystem::file_size(input.path));
  SnapshotReader reader(pickle, source, bytes.size());
  const std::map<int, DeviceHistory> devices = reader.devices();
  if (devices.empty())
    throw InputError(
        source, "is a memory snapshot with no block and no history. Take it after the job has used the GPU.");
  // A rank may have left a few bytes on another GPU.
  const auto& [number, device] = *std::ranges::max_element(
      devices, {}, [](const auto& each) { return std::ranges::max(each.second.levels()); });
  const std::vector<std::int64_t> levels = device.levels();
  if (std::ranges::max(levels) >= std::int64_t{1} << 46)
    throw InputError(source,
                     "is a memory snapshot with sizes that no GPU has, so it is damaged. Copy it again.");

  ProcessWriter writer(context.sink, input.process);
  writer.add(MemoryTrace{.device = number, .reserved = device.reserved});
  add_points(levels, writer);
  add_stacks(device.blocks_after(static_cast<std::size_t>(std::ranges::max_element(levels) - levels.begin())),
             reader, writer);
  add_failure(number, device, levels, reader, writer);
  writer.note("memory_not_traced",
              "snapshots cover several GPUs, and only the one with the highest peak is shown",
              devices.size() > 1 ? 1 : 0);
  if (const auto rank = rank_in_path(source)) writer.set_rank(*rank, RankSource::file_name);
  writer.finish();
}

}  // namespace ampscope::import
