#include "tracer/spool/nvtx_reader.hpp"

#include <algorithm>
#include <utility>

namespace ampscope::spool {
namespace {

constexpr std::size_t kMaxSchemaEntries = 256;
constexpr std::size_t kMaxUnpairedEdges = 1 << 20;

void note_unpaired(ProcessWriter& writer, std::int64_t count) {
  writer.note("unpaired_range_ends", "ranges ended that the spool has no start for, and were left out",
              count);
}

}  // namespace

bool NvtxReader::read(RawRecord& record) {
  switch (record.kind) {
    case Kind::domain:
      domains_.emplace(record.domain, record.rest);
      return true;
    case Kind::schema:
      read_schema(record);
      return true;
    case Kind::value:
      streams_[record.chunk.stream].next.value = record.take<Value>().value;
      return true;
    case Kind::payload:
      read_payload(record);
      return true;
    case Kind::thread_name:
      read_thread_name(record);
      return true;
    case Kind::push:
    case Kind::pop:
    case Kind::start:
    case Kind::end:
    case Kind::mark:
      read_event(record);
      return true;
    default:
      return false;
  }
}

void NvtxReader::read_schema(RawRecord& record) {
  const auto entry = record.take<SchemaEntry>();
  PayloadSchema& schema = schemas_[{record.domain, entry.schema}];
  if (entry.index != schema.size() || entry.index >= kMaxSchemaEntries) throw DamagedRecord();
  schema.push_back({std::string(record.rest), entry.type, entry.offset, entry.flags});
}

void NvtxReader::read_payload(RawRecord& record) {
  const auto schema = schemas_.find({record.domain, record.take<Payload>().schema});
  if (schema != schemas_.end())
    decode_payload(schema->second, record.rest, streams_[record.chunk.stream].next.fields);
}

void NvtxReader::read_thread_name(RawRecord& record) {
  if (const ThreadId named = record.take<Thread>().thread; named != 0) {
    thread_names_[named] = record.rest;
  } else {
    thread_names_.emplace(record.chunk.thread, record.rest);
  }
}

void NvtxReader::read_event(RawRecord& record) {
  StreamState& stream = streams_[record.chunk.stream];
  Extras extras = std::exchange(stream.next, {});
  const bool has_id = record.kind == Kind::start || record.kind == Kind::end;
  const RangeEdge raw = has_id ? record.take<RangeEdge>() : RangeEdge{record.take<Instant>().time};
  if (raw.time > timeline_.cut) return;
  if (!domains_.contains(record.domain)) {
    if (timeline_.is_live()) return;  // It was defined after the definitions were read.
    throw DamagedRecord();
  }
  Edge edge{timeline_.clock(raw.time), record.chunk.thread, record.domain,
            std::string(record.rest),  std::move(extras),   shelf_of_stream(record.chunk.stream)};
  timeline_.latest = std::max(timeline_.latest, edge.time);
  if (std::exchange(stream.follows_gap, false)) last_gap_end_ = std::max(last_gap_end_, edge.time);
  if (record.rest.size() >= kMaxTextBytes) writer_.note("text_truncated", "range names were cut at 64 KiB");

  if (record.kind == Kind::mark) return send(edge, std::nullopt, false);
  if (has_id) return pair_across_threads(raw.range, std::move(edge), record.kind == Kind::start);
  std::vector<Edge>& stack = stream.stacks[record.domain];
  if (record.kind == Kind::push) {
    if (stack.size() >= kMaxNesting) throw DamagedRecord();
    stack.push_back(std::move(edge));
  } else if (stack.empty()) {
    if (!has_skipped_segments_) note_unpaired(writer_, 1);
  } else {
    close(stack.back(), edge);
    stack.pop_back();
  }
}

void NvtxReader::pair_across_threads(std::uint64_t range, Edge edge, bool is_start) {
  if (auto other = (is_start ? ends_ : starts_).extract(range)) {
    return is_start ? close(edge, other.mapped()) : close(other.mapped(), edge);
  }
  auto& waiting = is_start ? starts_ : ends_;
  waiting.emplace(range, std::move(edge));
  if (waiting.size() > kMaxUnpairedEdges) {
    waiting.erase(waiting.begin());
    writer_.note("too_many_open_ranges", "over a million ranges were open at once; the oldest were left out");
  }
}

void NvtxReader::close(Edge& begin, Edge& end) {
  begin.extras.fields.merge(end.extras.fields);
  send(begin, std::max(begin.time, end.time), false);
}

void NvtxReader::send(const Edge& begin, std::optional<Nanoseconds> end, bool open) {
  NvtxEvent event{domains_[begin.domain], begin.text, begin.thread, begin.time, end, open,
                  begin.extras.value};
  if (const PayloadFields& fields = begin.extras.fields;
      !event.value && fields.size() == 1 && begin.domain != kNcclDomainId) {
    event.value = static_cast<double>(fields.begin()->second);
  }
  add_nvtx_event(writer_, event);
  nccl_.add(event, begin.extras.fields);
}

void NvtxReader::skip_gap(std::uint32_t stream) { streams_[stream] = {.follows_gap = true}; }

void NvtxReader::skip_segment(Shelf shelf) {
  has_skipped_segments_ = true;
  std::erase_if(streams_, [shelf](const auto& each) { return shelf_of_stream(each.first) == shelf; });
  for (auto* edges : {&starts_, &ends_})
    std::erase_if(*edges, [shelf](const auto& each) { return each.second.shelf == shelf; });
}

void NvtxReader::forget_open_ranges() {
  streams_.clear();
  starts_.clear();
}

void NvtxReader::send_open_ranges(Nanoseconds last_alive) {
  for (const auto& [id, stream] : streams_) {
    for (const auto& [domain, stack] : stream.stacks) {
      for (const Edge& begin : stack) send(begin, last_alive, true);
    }
  }
  for (const auto& [range, begin] : starts_) {
    if (begin.time >= last_gap_end_) send(begin, last_alive, true);
  }
}

void NvtxReader::finish() {
  if (!timeline_.is_live() && !has_skipped_segments_) note_unpaired(writer_, std::ssize(ends_));
  for (const auto& [thread, name] : thread_names_) writer_.add(ThreadName{thread, name});
  nccl_.finish();
}

}  // namespace ampscope::spool
