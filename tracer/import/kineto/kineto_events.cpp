#include "tracer/import/kineto/kineto_events.hpp"

#include <simdjson.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "tracer/import/io/json_scanning.hpp"
#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope::import {
namespace {

namespace json = simdjson::ondemand;
using namespace std::string_view_literals;

EventKind kind_of(std::string_view category) {
  using enum EventKind;
  static constexpr std::pair<std::string_view, EventKind> kKinds[] = {{"cpu_op", operation},
                                                                      {"cuda_runtime", api_call},
                                                                      {"kernel", kernel},
                                                                      {"python_function", python},
                                                                      {"user_annotation", annotation},
                                                                      {"cuda_driver", api_call},
                                                                      {"gpu_memcpy", copy},
                                                                      {"gpu_memset", memset},
                                                                      {"Operator", operation},
                                                                      {"Runtime", api_call},
                                                                      {"Kernel", kernel},
                                                                      {"Memcpy", copy},
                                                                      {"Memset", memset},
                                                                      {"xpu_runtime", api_call},
                                                                      {"xpu_driver", api_call}};
#pragma GCC unroll 16  // Each comparison is then with a constant.
  for (const auto& [name, kind] : kKinds) {
    if (name == category) return kind;
  }
  return other;
}

/// A view of a string's own bytes, for the short ones that never hold an escape.
std::string_view plain_text(std::string_view token) {
  if (!token.starts_with('"')) return {};
  token.remove_prefix(1);
  return token.substr(0, token.ends_with('"') ? token.size() - 1 : token.find('"'));
}

/// A number, or the number at the end of a string such as "1681643328" or "stream 7". From a call, GCC
/// returns an optional through memory, which takes longer than reading the digits.
[[gnu::always_inline]] inline std::optional<std::int64_t> integer_in(std::string_view token) {
  // Nearly all are a few digits, which cannot overflow.
  constexpr std::size_t kSafeDigits = 18;
  std::int64_t plain = 0;
  std::size_t at = 0;
  for (; at < token.size() && at < kSafeDigits && token[at] >= '0' && token[at] <= '9'; ++at)
    plain = plain * 10 + (token[at] - '0');
  if (at > 0 && at < kSafeDigits) return plain;
  if (token.starts_with('"')) {
    token = plain_text(token);
    token.remove_prefix(token.rfind(' ') + 1);
  }
  std::int64_t number = 0;
  const char* const begin = token.data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
  if (std::from_chars(begin, begin + token.size(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

[[gnu::always_inline]] inline std::int64_t identifier_in(std::string_view token) {
  if (const auto number = integer_in(token)) return *number;
  return static_cast<std::int64_t>(std::hash<std::string_view>()(plain_text(token)) >> 33);
}

bool is_array(json::value value) { return value.raw_json_token().starts_with('['); }

[[gnu::always_inline]] inline std::optional<std::int64_t> multiplied(std::optional<std::int64_t> product,
                                                                     std::string_view token) {
  const auto factor = integer_in(token);
  if (!product || !factor || *factor < 0 || __builtin_mul_overflow(*product, *factor, &*product))
    return std::nullopt;
  return product;
}

/// The product of an array of numbers.
std::optional<std::int64_t> product_of(json::value value) {
  if (!is_array(value)) return std::nullopt;
  std::optional<std::int64_t> product = 1;
  for (json::value element : value.get_array()) product = multiplied(product, element.raw_json_token());
  return product;
}

/// [4, 32], or [[4, 32], [8]] for a list.
InputShape shape_in(json::value value) {
  if (!is_array(value)) return {};
  InputShape shape{1};
  for (json::value element : value.get_array()) {
    if (!is_array(element)) {
      shape.elements = multiplied(shape.elements, element.raw_json_token());
      shape.sizes.push_back(integer_in(element.raw_json_token()).value_or(0));
      continue;
    }
    const auto before = shape.tensors++ == 0 ? std::optional<std::int64_t>(0) : shape.elements;
    const auto more = product_of(element);
    shape.elements = before && more ? std::optional(saturating_add(*before, *more)) : std::nullopt;
  }
  return shape;
}

/// Compares a key without unescaping it or finding its end. Only when it is inlined is the name a constant.
[[gnu::always_inline]] inline bool is(json::raw_json_string key, std::string_view name) {
  return std::memcmp(key.raw(), name.data(), name.size()) == 0 && key.raw()[name.size()] == '"';
}

bool has_useful_arguments(std::string_view name) {
  return name.starts_with("nccl:") || name.starts_with("gloo:") || name.starts_with("c10d::") ||
         name == "record_param_comms" || name == kAccumulateGrad || operator_kind(name);
}

/// For the many operators whose other arguments are of no use.
std::optional<std::int64_t> sequence_number_in(json::object arguments) {
  for (json::field field : arguments) {
    const json::raw_json_string key = field.key();
    if (is(key, "Sequence number")) return integer_in(field.value().raw_json_token());
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::int64_t> CollectiveArguments::elements_of(std::size_t input) const {
  if (input >= inputs.size()) return std::nullopt;
  // An empty shape is a scalar's, unless the type says that it is missing.
  const bool is_missing = input < input_types.size() && inputs[input].tensors == 0 &&
                          (input_types[input].empty() || input_types[input].ends_with("List"));
  return is_missing ? std::nullopt : inputs[input].elements;
}

std::optional<int> CollectiveArguments::ranks_by_shapes() const {
  const auto first = elements_of(0);
  const auto second = elements_of(1);
  if (!first || !second) return std::nullopt;
  const auto [part, whole] = std::minmax(*first, *second);
  if (part <= 0 || whole % part != 0 || whole / part >= 1 << 24) return std::nullopt;
  return static_cast<int>(whole / part);
}

class EventParser::Implementation {
 public:
  const ParsedStretch& parse(const Stretch& stretch) {
    if (!parse_whole(stretch)) parse_one_by_one(stretch);
    return parsed_;
  }

 private:
  void clear() {
    parsed_.events.clear();
    parsed_ = {.events = std::move(parsed_.events)};
    kept_.clear();
  }

  simdjson::padded_string_view padded(std::string_view before, std::string_view text,
                                      std::string_view after) {
    buffer_.assign(before).append(text).append(after);
    const std::size_t size = buffer_.size();
    buffer_.append(simdjson::SIMDJSON_PADDING, ' ');
    return simdjson::padded_string_view(buffer_.data(), size, buffer_.size());
  }

  /// The fast way, for a stretch with no damage.
  bool parse_whole(const Stretch& stretch) {
    clear();
    if (stretch.is_last) return false;
    try {
      const std::string_view text = stretch.text;
      json::document document = parser_.iterate(padded("[", text.substr(0, text.rfind(',')), "]"));
      for (json::value event : document.get_array()) {
        if (!read_event(event.get_object())) return false;
      }
      // Anything left over means that a stray bracket ended the array early.
      return document.current_location().error() != simdjson::SUCCESS;
    } catch (const simdjson::simdjson_error&) {
      return false;
    }
  }

  bool parse_one(std::string_view text) {
    keep_strings_ = true;
    const std::size_t before = parsed_.events.size();
    bool sound = false;
    try {
      json::document document = parser_.iterate(padded({}, text, {}));
      sound = read_event(document.get_object());
    } catch (const simdjson::simdjson_error&) {
      parsed_.events.resize(before);
    }
    keep_strings_ = false;
    return sound;
  }

  void parse_one_by_one(const Stretch& stretch) {
    clear();
    const std::string_view text = stretch.text;
    for (std::size_t at = 0; (at = text.find_first_not_of(" \n\r\t,", at)) != kNowhere;) {
      if (text[at] == ']' && stretch.is_last) {
        parsed_.after_events = text.substr(at + 1);
        return;
      }
      const std::optional<std::size_t> end = text[at] == '{' ? value_end(text, at) : std::nullopt;
      if (end && parse_one(text.substr(at, *end - at))) {
        at = *end;
        continue;
      }
      std::size_t next = std::min(next_element_start(text, at), text.size());
      const std::optional<std::string> repaired =
          text[at] == '{' ? with_repaired_name(text.substr(at, next - at)) : std::nullopt;
      const std::optional<std::size_t> repaired_end = repaired ? value_end(*repaired, 0) : std::nullopt;
      if (repaired_end && parse_one(std::string_view(*repaired).substr(0, *repaired_end))) {
        ++parsed_.repaired;
        next -= repaired->size() - *repaired_end;
      } else {
        if (parsed_.damaged++ == 0) parsed_.first_damage = stretch.offset + at;
        // Stray bytes between two events cost neither of them.
        if (text[at] != '{') next = std::min(text.find('{', at), text.size());
        if (end) next = std::min(next, *end);
      }
      at = std::max(next, at + 1);
    }
  }

  std::string_view text_of(json::value value) {
    if (!value.raw_json_token().starts_with('"')) return {};
    return kept(value.get_string());
  }

  std::string_view kept(std::string_view text) { return keep_strings_ ? kept_.emplace_back(text) : text; }

  /// False if it is a complete event that lacks its times.
  bool read_event(json::object object) {
    Event event = blank_;
    char phase = 0;
    bool has_category = false;
    std::optional<Nanoseconds> start;
    std::optional<Nanoseconds> duration;
    std::string_view label;
    for (json::field field : object) {
      const json::raw_json_string key = field.key();
      json::value& value = field.value();
      const std::string_view token = value.raw_json_token();
      if (is(key, "ph")) {
        const std::string_view text = plain_text(token);
        phase = text.empty() ? '?' : text[0];
        if (phase != 'X' && phase != 'M') break;
      } else if (is(key, "cat")) {
        event.kind = kind_of(plain_text(token));
        has_category = true;
      } else if (is(key, "name")) {
        event.name = text_of(value);
      } else if (is(key, "pid")) {
        event.pid = identifier_in(token);
        // The autograd profiler, before Kineto, wrote no categories.
        const std::string_view text = plain_text(token);
        if (text == "CPU functions") event.kind = EventKind::operation;
        if (text == "CUDA functions") ++parsed_.unsupported;
      } else if (is(key, "tid")) {
        event.thread = identifier_in(token);
      } else if (is(key, "ts")) {
        start = microseconds_as_nanoseconds(token);
      } else if (is(key, "dur")) {
        duration = microseconds_as_nanoseconds(token);
        // An unsigned difference that wrapped is sound JSON, and an impossible duration.
        if (!duration && value.type() == json::json_type::number) duration = -1;
      } else if (is(key, "args") && token.starts_with('{')) {
        const bool on_host = has_category && event.kind < EventKind::api_call;
        if (!on_host || event.name.empty() || has_useful_arguments(event.name)) {
          read_arguments(value.get_object(), event, label);
        } else if (event.kind == EventKind::operation) {
          event.sequence = sequence_number_in(value.get_object());
        }
      }
    }

    if (phase == 'B') ++parsed_.unsupported;
    if (phase == 'M' && event.name == "thread_name")
      parsed_.events.push_back(
          {.kind = EventKind::thread_name, .name = label, .pid = event.pid, .thread = event.thread});
    if (phase != 'X' || event.kind == EventKind::other) return phase != 0 || !has_category;
    if (!start || !duration) return false;
    event.start = *start;
    event.duration = *duration;
    parsed_.events.push_back(event);
    return true;
  }

  void read_arguments(json::object arguments, Event& event, std::string_view& label) {
    CollectiveArguments* made = nullptr;
    const auto collective = [&]() -> CollectiveArguments& {
      if (made == nullptr) event.collective = made = &parsed_.collectives.emplace_back();
      return *made;
    };
    for (json::field field : arguments) {
      const json::raw_json_string key = field.key();
      json::value& value = field.value();
      const std::string_view token = value.raw_json_token();
      if (is(key, "correlation")) {
        event.correlation = integer_in(token).value_or(0);
        if (event.kind == EventKind::api_call) return;
      } else if (is(key, "device")) {
        event.device = integer_in(token);
      } else if (is(key, "stream")) {
        event.stream = token.starts_with('"') ? std::nullopt : integer_in(token);
      } else if (is(key, "bytes")) {
        event.bytes = integer_in(token);
      } else if (is(key, "grid")) {
        event.blocks = product_of(value);
      } else if (is(key, "graph id")) {
        if (const auto graph = integer_in(token); graph > 0) event.graph = graph;
      } else if (is(key, "name")) {
        label = text_of(value);
      } else if (is(key, "Collective name")) {
        collective().name = text_of(value);
      } else if (is(key, "dtype")) {
        collective().dtype = text_of(value);
      } else if (is(key, "Process Group Name")) {
        collective().group.name = text_of(value);
      } else if (is(key, "Process Group Description")) {
        collective().group.description = text_of(value);
      } else if (is(key, "Process Group Ranks")) {
        collective().group.ranks =
            is_array(value) ? kept(value.get_array().value().raw_json()) : text_of(value);
      } else if (is(key, "Global rank start")) {
        collective().group.start = integer_in(token);
      } else if (is(key, "Global rank stride")) {
        collective().group.stride = integer_in(token);
      } else if (is(key, "Src Rank") || is(key, "Dst Rank")) {
        collective().peer = integer_in(token);
      } else if (is(key, "Rank")) {
        collective().rank_in_group = integer_in(token);
      } else if (is(key, "In msg nelems")) {
        collective().elements_in = integer_in(token);
      } else if (is(key, "Out msg nelems")) {
        collective().elements_out = integer_in(token);
      } else if (is(key, "Group size")) {
        collective().group.size = integer_in(token);
      } else if (is(key, "Sequence number")) {
        event.sequence = integer_in(token);
      } else if (is(key, "Seq")) {
        collective().sequence = integer_in(token);
      } else if ((is(key, "Input Dims") || is(key, "Input dims")) && is_array(value)) {
        for (json::value shape : value.get_array()) collective().inputs.push_back(shape_in(shape));
      } else if (is(key, "Concrete Inputs") && is_array(value)) {
        for (json::value each : value.get_array()) collective().input_values.push_back(text_of(each));
      } else if (is(key, "Input type") && is_array(value)) {
        for (json::value type : value.get_array()) collective().input_types.push_back(text_of(type));
      }
    }
  }

  /// Copying this is faster than the `rep stos` with which GCC clears a new event.
  Event blank_;
  json::parser parser_;
  std::string buffer_;
  ParsedStretch parsed_;
  /// One by one, the parser's own copy of a string lasts only until the next event.
  std::deque<std::string> kept_;
  bool keep_strings_ = false;
};

EventParser::EventParser() : implementation_(std::make_unique<Implementation>()) {}
EventParser::~EventParser() = default;
const ParsedStretch& EventParser::parse(const Stretch& stretch) { return implementation_->parse(stretch); }

namespace {

template <typename Wanted>
std::optional<Wanted> get(simdjson::simdjson_result<simdjson::dom::element> element) {
  Wanted value{};
  return element.get(value) == simdjson::SUCCESS ? std::optional(value) : std::nullopt;
}

std::optional<int> small_number(simdjson::simdjson_result<simdjson::dom::element> element) {
  const auto text = get<std::string_view>(element);
  const auto number = text ? parse_number<double>(*text) : get<double>(element);
  return number >= 0 && number < 1 << 24 ? std::optional(static_cast<int>(*number)) : std::nullopt;
}

void read_group(simdjson::dom::element config, TraceHeader& header) {
  const auto text = [&](const char* key) -> std::string_view {
    simdjson::dom::element value;
    if (config[key].get(value) != simdjson::SUCCESS || value.is_null()) return {};
    return header.group_texts.emplace_back(value.is_string() ? std::string(value.get_string().value())
                                                             : simdjson::minify(value));
  };
  GroupDescription group{text("pg_name"), text("pg_desc"), text("ranks"), small_number(config["pg_size"])};
  // Some releases leave the list empty for a group of all ranks.
  if (group.ranks == "[]" && group.size && group.size == header.world_size) {
    group.start = 0;
    group.stride = 1;
  }
  header.groups.push_back(group);
}

void read_member(std::string_view key, simdjson::simdjson_result<simdjson::dom::element> value,
                 TraceHeader& header) {
  if (key == "baseTimeNanoseconds") header.base_time = get<std::int64_t>(value);
  if (key == "host_name") header.host = get<std::string_view>(value).value_or("");
  if (const auto devices = get<simdjson::dom::array>(value);
      devices && (key == "deviceProperties" || key == "computeProperties")) {
    for (const simdjson::dom::element device : *devices) {
      if (const auto id = small_number(device["id"]))
        header.devices.push_back({*id, std::string(get<std::string_view>(device["name"]).value_or(""))});
    }
  }
  if (key != "distributedInfo") return;
  header.rank = small_number(value["rank"]);
  header.world_size = small_number(value["world_size"]);
  for (const char* setting : {"backend", "nccl_version"}) {
    if (const auto text = get<std::string_view>(value[setting]))
      header.settings.push_back({SettingScope::config, setting, std::string(*text)});
  }
  if (const auto groups = get<simdjson::dom::array>(value["pg_config"])) {
    for (const simdjson::dom::element group : *groups) read_group(group, header);
  }
}

}  // namespace

void read_header_members(std::string_view members, TraceHeader& header) {
  simdjson::dom::parser parser;
  for (const std::string_view key : {"distributedInfo"sv, "deviceProperties"sv, "computeProperties"sv,
                                     "baseTimeNanoseconds"sv, "host_name"sv}) {
    const std::size_t found = members.find('"' + std::string(key) + '"');
    if (found == kNowhere) continue;
    const std::size_t start =
        skip_space(members, std::min(skip_space(members, found + key.size() + 2) + 1, members.size()));
    const bool bracketed = start < members.size() && contains("{[\"", members.substr(start, 1));
    const std::size_t end =
        bracketed ? value_end(members, start).value_or(start) : members.find_first_of(",}", start);
    if (end == kNowhere) continue;
    const simdjson::padded_string text(members.substr(start, end - start));
    read_member(key, parser.parse(text), header);
  }
}

}  // namespace ampscope::import
