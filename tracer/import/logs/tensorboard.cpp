// TensorBoard's event files: records of a length, a checksum, an Event message and a checksum. The scalars'
// tags are read as the names in a step line are.
#include <isa-l/crc.h>
#include <protobuf-c/protobuf-c.h>

#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include "tracer/import/logs/log_steps.hpp"
#include "tracer/import/readers.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

// The fields of event.proto, summary.proto and tensor.proto that hold scalars. protobuf-c passes over the
// rest.

struct Tensor {
  ProtobufCMessage base;
  std::int32_t dtype;
  ProtobufCBinaryData content;
  std::size_t float_count;
  float* floats;
  std::size_t double_count;
  double* doubles;
};

struct Value {
  ProtobufCMessage base;
  ProtobufCBinaryData tag;
  protobuf_c_boolean has_simple_value;
  float simple_value;
  Tensor* tensor;
};

struct Summary {
  ProtobufCMessage base;
  std::size_t count;
  Value** values;
};

struct Event {
  ProtobufCMessage base;
  double wall_time;
  std::int64_t step;
  Summary* summary;
};

/// Describes a message to protobuf-c. Its fields are in the order of their numbers.
class Descriptor {
 public:
  Descriptor(std::size_t size, std::vector<ProtobufCFieldDescriptor> fields) : fields_(std::move(fields)) {
    for (const ProtobufCFieldDescriptor& field : fields_)
      ranges_.push_back({static_cast<int>(field.id), static_cast<unsigned>(ranges_.size())});
    const auto count = static_cast<unsigned>(fields_.size());
    ranges_.push_back({0, count});
    message_ = {.magic = PROTOBUF_C__MESSAGE_DESCRIPTOR_MAGIC,
                .sizeof_message = size,
                .n_fields = count,
                .fields = fields_.data(),
                .n_field_ranges = count,
                .field_ranges = ranges_.data()};
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() = default;

  const ProtobufCMessageDescriptor* get() const { return &message_; }

 private:
  std::vector<ProtobufCFieldDescriptor> fields_;
  std::vector<ProtobufCIntRange> ranges_;
  ProtobufCMessageDescriptor message_{};
};

/// `count` is the offset of the member that says whether the field is there, or how often.
ProtobufCFieldDescriptor field(std::uint32_t id, ProtobufCType type, std::size_t offset,
                               const Descriptor* message = nullptr,
                               ProtobufCLabel label = PROTOBUF_C_LABEL_NONE, std::size_t count = 0) {
  return {.name = "",
          .id = id,
          .label = label,
          .type = type,
          .quantifier_offset = static_cast<unsigned>(count),
          .offset = static_cast<unsigned>(offset),
          .descriptor = message != nullptr ? message->get() : nullptr};
}

const ProtobufCMessageDescriptor* event_descriptor() {
  constexpr ProtobufCLabel kRepeated = PROTOBUF_C_LABEL_REPEATED;
  static const Descriptor kTensor(
      sizeof(Tensor), {field(1, PROTOBUF_C_TYPE_INT32, offsetof(Tensor, dtype)),
                       field(4, PROTOBUF_C_TYPE_BYTES, offsetof(Tensor, content)),
                       field(5, PROTOBUF_C_TYPE_FLOAT, offsetof(Tensor, floats), nullptr, kRepeated,
                             offsetof(Tensor, float_count)),
                       field(6, PROTOBUF_C_TYPE_DOUBLE, offsetof(Tensor, doubles), nullptr, kRepeated,
                             offsetof(Tensor, double_count))});
  static const Descriptor kValue(sizeof(Value),
                                 {field(1, PROTOBUF_C_TYPE_BYTES, offsetof(Value, tag)),
                                  field(2, PROTOBUF_C_TYPE_FLOAT, offsetof(Value, simple_value), nullptr,
                                        PROTOBUF_C_LABEL_OPTIONAL, offsetof(Value, has_simple_value)),
                                  field(8, PROTOBUF_C_TYPE_MESSAGE, offsetof(Value, tensor), &kTensor)});
  static const Descriptor kSummary(
      sizeof(Summary), {field(1, PROTOBUF_C_TYPE_MESSAGE, offsetof(Summary, values), &kValue, kRepeated,
                              offsetof(Summary, count))});
  static const Descriptor kEvent(sizeof(Event),
                                 {field(1, PROTOBUF_C_TYPE_DOUBLE, offsetof(Event, wall_time)),
                                  field(2, PROTOBUF_C_TYPE_INT64, offsetof(Event, step)),
                                  field(5, PROTOBUF_C_TYPE_MESSAGE, offsetof(Event, summary), &kSummary)});
  return kEvent.get();
}

template <typename Number>
Number number_at(const void* bytes) {
  Number number{};
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

std::optional<double> scalar_of(const Value& value) {
  constexpr std::int32_t kFloat = 1;
  if (value.has_simple_value != 0) return value.simple_value;
  const Tensor* const tensor = value.tensor;
  if (tensor == nullptr) return std::nullopt;
  if (tensor->float_count == 1) return tensor->floats[0];
  if (tensor->double_count == 1) return tensor->doubles[0];
  if (tensor->dtype == kFloat && tensor->content.len == sizeof(float))
    return number_at<float>(tensor->content.data);
  return std::nullopt;
}

/// Whether the bytes are followed by their masked CRC-32C.
bool is_intact(std::string_view text, std::size_t at, std::size_t size) {
  // ISA-L only reads the bytes.
  auto* const bytes = reinterpret_cast<unsigned char*>(const_cast<char*>(text.data() + at));
  const std::uint32_t crc = ~crc32_iscsi(bytes, static_cast<int>(size), ~0U);
  return std::rotr(crc, 15) + 0xa282ead8U == number_at<std::uint32_t>(bytes + size);
}

constexpr std::size_t kHeader = 12;

/// Returns whether the file was whole. Past a damaged length, no later record can be found.
bool for_each_event(ByteStream& stream, const std::function<void(const Event&)>& take) {
  constexpr std::uint64_t kLargest = std::uint64_t{1} << 28;
  std::string text;
  std::size_t at = 0;
  const auto holds = [&](std::size_t size) {
    if (text.size() - at < size) text.erase(0, std::exchange(at, 0));
    while (text.size() - at < size) {
      if (!stream.append_to(text, std::size_t{1} << 18)) return false;
    }
    return true;
  };
  bool is_whole = true;
  while (holds(kHeader)) {
    const auto size = number_at<std::uint64_t>(&text[at]);
    if (!is_intact(text, at, sizeof size) || size > kLargest || !holds(kHeader + size + 4)) return false;
    const auto free = [](ProtobufCMessage* message) { protobuf_c_message_free_unpacked(message, nullptr); };
    const auto* const bytes = reinterpret_cast<const std::uint8_t*>(&text[at + kHeader]);
    const std::unique_ptr<ProtobufCMessage, decltype(free)> event(
        is_intact(text, at + kHeader, size)
            ? protobuf_c_message_unpack(event_descriptor(), nullptr, size, bytes)
            : nullptr,
        free);
    if (event) take(*reinterpret_cast<const Event*>(event.get()));
    is_whole = is_whole && event;
    at += kHeader + size + 4;
  }
  return is_whole && at == text.size();
}

struct Scalar {
  const ValueName* name = nullptr;
  std::int64_t step = 0;
  double time = 0;
  double value = 0;
};

/// Calls `take` with each scalar whose tag is a known name.
bool for_each_scalar(ByteStream& stream, std::map<std::string, ValueName>& names,
                     const std::function<void(const Scalar&)>& take) {
  constexpr std::size_t kLongestTag = 200;
  return for_each_event(stream, [&](const Event& event) {
    if (event.summary == nullptr || event.step < 0 || event.step > std::int64_t{1} << 50) return;
    for (const Value* value : std::span(event.summary->values, event.summary->count)) {
      const std::optional<double> scalar = scalar_of(*value);
      if (!scalar || value->tag.len == 0 || value->tag.len > kLongestTag) continue;
      const auto [entry, is_new] =
          names.try_emplace({reinterpret_cast<const char*>(value->tag.data), value->tag.len});
      if (is_new) entry->second = value_named(entry->first);
      if (entry->second.kind != ValueName::Kind::unknown)
        take({&entry->second, event.step, event.wall_time, *scalar});
    }
  });
}

}  // namespace

bool is_tensorboard_events(const Probe& file) {
  return file.head.size() > kHeader && is_intact(file.head, 0, 8) &&
         contains(file.head.substr(0, 64), "brain.Event:");
}

void read_tensorboard_events(const Input& input, const ReadContext& context) {
  // A first pass finds the best tag for each thing, so that two kinds of loss do not make one curve.
  std::map<std::string, ValueName> names;
  ByteStream scout(input.path);
  for_each_scalar(scout, names, [](const Scalar&) {});
  std::vector<const ValueName*> best;
  for (const auto& [tag, name] : names) {
    if (name.member == nullptr || name.is_of_evaluation || name.member == &Progress::skipped) continue;
    const auto same = std::ranges::find(best, name.member, &ValueName::member);
    if (same == best.end())
      best.push_back(&name);
    else if (name.priority < (*same)->priority)
      *same = &name;
  }

  ProgressAccount account{.habits = {.has_one_counter = true}};
  Progress row;
  std::vector<LogEvent> events;
  const auto end_row = [&] {
    if (row.loss || row.gradient_norm) account.add(row);
  };
  ByteStream stream(input.path, context.progress);
  const bool is_whole = for_each_scalar(stream, names, [&](const Scalar& scalar) {
    const ValueName& name = *scalar.name;
    if (name.is_of_evaluation && name.kind == ValueName::Kind::loss)
      events = {{.order = row.line, .kind = EventKind::evaluation, .value = scalar.value}};
    if (std::ranges::count(best, &name) == 0) return;
    if (row.step != scalar.step) {
      end_row();
      row = {.line = row.line + 1, .step = scalar.step, .clock_tick = 1e-3};
      if (scalar.time > 0 && scalar.time < 4e9) row.clock = scalar.time;
    }
    if (name.member != &Progress::clock && name.member != &Progress::memory_gib)
      row.*name.member = scalar.value * name.unit;
  });
  end_row();
  if (!is_whole) stream.mark_cut_off();

  ProcessWriter writer(context.sink, input.process);
  LogSteps steps;
  if (!account.rows.empty()) steps.accounts[{{Printer::other, {}}, 0}] = std::move(account);
  if (!send_steps(std::move(steps), events, writer))
    writer.note("quiet_log", "logs show no overflow and no step. That does not prove that none was skipped");
  note_if_cut_off(stream, writer);
  writer.finish();
}

}  // namespace ampscope::import
