// The dumps of PyTorch's flight recorder, pickled or JSON: one rank's last collectives, and how far each got.
#include "tracer/import/dumps/flight_recorder.hpp"

#include <fmt/format.h>
#include <re2/re2.h>
#include <simdjson.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "tracer/import/io/json_documents.hpp"
#include "tracer/import/io/pickle_data.hpp"
#include "tracer/records/rank_list.hpp"
#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope::import {
namespace {

using Json = simdjson::simdjson_result<simdjson::dom::element>;

std::string text_of(Json value) { return std::string(value.is_string() ? value.get_string().value() : ""); }

/// The JSON form writes some numbers as strings.
std::optional<std::int64_t> number_of(Json value) {
  return value.is_int64() ? std::optional(value.get_int64().value())
                          : parse_number<std::int64_t>(text_of(value));
}

void for_each_item(Json list, auto take) {
  if (!list.is_array()) return;
  const simdjson::dom::array items = list.get_array();
  for (const simdjson::dom::element item : items) take(Json(simdjson::dom::element(item)));
}

void for_each_member(Json object, auto take) {
  if (!object.is_object()) return;
  const simdjson::dom::object members = object.get_object();
  for (const auto member : members) take(member.key, Json(simdjson::dom::element(member.value)));
}

std::optional<std::int64_t> elements_of(Json shapes) {
  constexpr double kMost = 0x1p44;
  double total = 0;
  for_each_item(shapes, [&total](Json shape) {
    double elements = 1;
    for_each_item(shape,
                  [&elements](Json size) { elements *= static_cast<double>(number_of(size).value_or(0)); });
    total += elements;
  });
  return total > 0 && total < kMost ? std::optional(static_cast<std::int64_t>(total)) : std::nullopt;
}

struct Entry {
  PendingCollective call;
  std::optional<std::int64_t> local_id;
  bool is_message = false;
  bool is_gloo = false;
  bool is_done = false;
  Json frames;
};

Entry entry_of(Json json, std::int64_t order) {
  static const RE2 kEnds(R"(.* \d+(?:->|<-)(\d{1,7}))");
  const std::string name = text_of(json["profiling_name"]);
  Entry entry{
      .call = {.order = order, .group = text_of(json["process_group"].at(0)), .op = collective_op_in(name)},
      .local_id = number_of(json["pg_id"]),
      .is_gloo = name.starts_with("gloo:"),
      .frames = json["frames"]};
  PendingCollective& call = entry.call;
  if (call.group.empty()) call.group = std::to_string(entry.local_id.value_or(0));
  // Gloo's stay "scheduled" for ever, and are retired when they end, well or badly.
  const auto is_true = [](Json flag) { return flag.is_bool() && flag.get_bool().value(); };
  entry.is_done = entry.is_gloo ? is_true(json["retired"]) : text_of(json["state"]) == "completed";
  entry.is_message =
      is_true(json["is_p2p"]) || call.op == CollectiveOp::send || call.op == CollectiveOp::recv;
  if (int peer = 0; RE2::FullMatch(name, kEnds, &peer)) call.peer = peer;
  if (entry.is_message && call.op == CollectiveOp::unknown) call.op = CollectiveOp::sendrecv;
  if (!entry.is_message)
    call.sequence = number_of(json[json["seq_id"].error() ? "collective_seq_id" : "seq_id"]);
  if (call.sequence < 0) call.sequence.reset();
  if (contains(name, "barrier")) {
    call.op = CollectiveOp::barrier;
    return entry;
  }
  call.elements = elements_of(json["input_sizes"]);
  if (const auto type = canonical_dtype(text_of(json["input_dtypes"].at(0))); type && call.elements) {
    call.dtype = type->name;
    call.bytes = *std::max(call.elements, elements_of(json["output_sizes"])) * type->bytes;
  }
  return entry;
}

Stack stack_of(const Entry& entry) {
  Stack stack{.cause = StackCause::collective};
  for_each_item(entry.frames, [&stack](Json frame) {
    stack.frames += fmt::format("{}\t{}\t{}\n", text_of(frame["filename"]),
                                number_of(frame["line"]).value_or(0), text_of(frame["name"]));
  });
  return stack;
}

/// A group's collectives end in order. Those of a batch have no state of their own, so a later one tells.
std::vector<Entry> unfinished_of(const std::vector<Entry>& entries) {
  std::map<std::string, std::int64_t> last_done;
  for (const Entry& each : entries) {
    if (each.is_done && !each.is_gloo) last_done[each.call.group] = each.call.order;
  }
  std::vector<Entry> unfinished;
  std::ranges::copy_if(entries, std::back_inserter(unfinished), [&](const Entry& each) {
    return !each.is_done && each.call.order > last_done[each.call.group];
  });
  if (entries.empty() || !entries.back().is_gloo) return unfinished;
  // One that timed out looks like one that completed, and one that has just completed may not be retired yet.
  if (entries.back().is_done) unfinished.push_back(entries.back());
  for (Entry& each : unfinished) each.call.is_presumed = true;
  return unfinished;
}

/// Entries are surer than the status, whose counts mix in those of sends and receives.
void add_progress(Json statuses, const std::vector<Entry>& entries, const std::vector<Entry>& unfinished,
                  ProcessWriter& writer) {
  std::map<std::string, GroupProgress> named;
  for (const Entry& each : entries) {
    GroupProgress& progress =
        named.try_emplace(each.call.group, GroupProgress{each.call.group, each.local_id}).first->second;
    progress.completed = progress.called = std::max(progress.called, each.call.sequence);
  }
  for (const Entry& each : unfinished) {
    std::optional<std::int64_t>& completed = named.at(each.call.group).completed;
    if (each.call.sequence) completed = std::min(*completed, *each.call.sequence - 1);
  }
  for (const auto& [name, progress] : named) writer.add(progress);
  for_each_member(statuses, [&](std::string_view key, Json status) {
    const auto id = parse_number<std::int64_t>(key);
    if (std::ranges::none_of(named, [id](const auto& each) { return each.second.local_id == id; }))
      writer.add(GroupProgress{{},
                               id,
                               number_of(status["last_enqueued_collective"]),
                               number_of(status["last_completed_collective"])});
  });
  // Even a dump with nothing in it shows that its rank has called nothing.
  if (named.empty()) writer.add(GroupProgress{});
}

/// Returns the one rank that is in all of them, if only one is.
std::optional<int> add_groups(Json groups, ProcessWriter& writer) {
  std::optional<std::vector<int>> common;
  for_each_member(groups, [&](std::string_view name, Json group) {
    std::string text = text_of(group["ranks"]);
    std::erase_if(text, [](char each) { return each == '[' || each == ']' || each == ' '; });
    const auto members = RankList::parse(text);
    if (name.empty() || !members || members->empty()) return;
    writer.add(Group{std::string(name), text_of(group["desc"]), members->text()});
    if (name == "0") writer.process().world_size = members->size();
    std::vector<int> all = members->all();
    std::ranges::sort(all);
    if (common) std::erase_if(*common, [&all](int rank) { return !std::ranges::binary_search(all, rank); });
    if (!common) common = std::move(all);
  });
  return common && common->size() == 1 ? std::optional(common->front()) : std::nullopt;
}

}  // namespace

std::optional<int> rank_of_dump(const std::string& source) {
  static const RE2 kLastNumber(R"((?:^|\D)(\d{1,6})(?:\.[a-zA-Z]\w*)*$)");
  int rank = 0;
  if (const auto named = rank_in_path(source)) return named;
  const std::filesystem::path path(source);
  for (const std::string name : {path.filename(), path.parent_path().filename()}) {
    if (RE2::PartialMatch(name, kLastNumber, &rank)) return rank;
  }
  return std::nullopt;
}

bool is_flight_recorder_dump(const Probe& file) {
  const std::string_view head = file.head;
  return (is_pickle(head) || begins_with(head, '{')) &&
         (contains(head, "profiling_name") || contains(head, "pg_status") ||
          (contains(head, "pg_config") && contains(head, "entries")));
}

void read_flight_recorder_dump(const Input& input, const ReadContext& context) {
  const std::string& source = input.process.source;
  ByteStream stream(input.path, context.progress);
  std::string text = read_document(stream);
  if (is_pickle(text)) text = pickle_as_json(text, source, std::filesystem::file_size(input.path));
  simdjson::dom::parser parser;
  const Json dump = parser.parse(text);
  if (!dump.is_object())
    throw InputError(
        source, "is a flight recorder's dump that is cut off or damaged. Copy it again, or leave it out.");

  ProcessWriter writer(context.sink, input.process);
  writer.process().state = ProcessState::running;
  std::vector<Entry> entries;
  for_each_item(dump["entries"],
                [&entries](Json entry) { entries.push_back(entry_of(entry, std::ssize(entries) + 1)); });
  const std::vector<Entry> unfinished = unfinished_of(entries);
  for (const Entry& each : unfinished) writer.add(each.call);
  if (!unfinished.empty() && !unfinished.front().frames.error()) writer.add(stack_of(unfinished.front()));
  add_progress(dump["pg_status"], entries, unfinished, writer);
  if (const auto rank = add_groups(dump["pg_config"], writer)) writer.set_rank(*rank, RankSource::metadata);
  if (const auto rank = rank_of_dump(source)) writer.set_rank(*rank, RankSource::file_name);
  if (!writer.process().rank)
    writer.note("rank_from_order",
                "dumps do not say which rank wrote them, so they are numbered in order. End each file's name "
                "with its rank");
  writer.finish();
}

}  // namespace ampscope::import
