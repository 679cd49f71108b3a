#include "tracer/records/nvtx_events.hpp"

#include <string>
#include <utility>
#include <vector>

#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope {
namespace {

std::string unescape(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    if (text[at] == '%' && at + 2 < text.size() &&
        std::from_chars(&text[at + 1], &text[at + 2] + 1, byte, 16).ptr == &text[at + 2] + 1) {
      plain += static_cast<char>(byte);
      at += 2;
    } else {
      plain += text[at];
    }
  }
  return plain;
}

/// "kind key=value key=value"
class Annotation {
 public:
  explicit Annotation(std::string_view text) : kind_(text.substr(0, text.find(' '))) {
    for (text.remove_prefix(kind_.size()); !text.empty();) {
      text.remove_prefix(1);
      const std::string_view word = text.substr(0, text.find(' '));
      text.remove_prefix(word.size());
      if (const std::size_t equals = word.find('='); equals != std::string_view::npos) {
        fields_.emplace_back(word.substr(0, equals), word.substr(equals + 1));
      }
    }
  }

  std::string_view kind() const { return kind_; }
  const auto& fields() const { return fields_; }
  std::string text(std::string_view key) const { return unescape(raw(key)); }

  template <typename Number>
  std::optional<Number> number(std::string_view key) const {
    return parse_number<Number>(raw(key));
  }

 private:
  std::string_view raw(std::string_view key) const {
    for (const auto& [name, value] : fields_) {
      if (name == key) return value;
    }
    return {};
  }

  std::string_view kind_;
  std::vector<std::pair<std::string_view, std::string_view>> fields_;
};

void add_range(ProcessWriter& writer, const NvtxEvent& event, std::string_view name,
               std::optional<double> value) {
  writer.add(Range{.start = event.start,
                   .end = *event.end,
                   .thread = event.thread,
                   .name = writer.intern(name),
                   .domain = writer.intern(event.domain),
                   .open = event.open,
                   .value = value});
}

void add_collective(ProcessWriter& writer, const NvtxEvent& event, const Annotation& annotation) {
  const std::string dtype = annotation.text("dtype");
  writer.add(CollectiveCall{
      .start = event.start,
      .end = *event.end,
      .thread = event.thread,
      .witness = Witness::annotation,
      .timing = from_name<Timing>(annotation.text("timing")).value_or(Timing::host),
      .open = event.open,
      .op = collective_op_in(annotation.text("op")),
      .bytes = annotation.number<std::int64_t>("bytes"),
      .dtype = writer.intern(canonical_dtype(dtype).value_or(DataType{dtype}).name),
      .group = writer.intern(annotation.text("group")),
      .sequence = annotation.number<std::int64_t>("seq"),
      .ranks = annotation.number<int>("ranks"),
      .bucket = annotation.number<int>("bucket"),
  });
}

bool lacks_field(ProcessWriter& writer) {
  writer.note("malformed_annotations",
              "ampscope annotations lack a number that they need, and were kept as plain ranges and marks");
  return false;
}

bool add_annotated_range(ProcessWriter& writer, const NvtxEvent& event, const Annotation& annotation) {
  const std::string_view kind = annotation.kind();
  if (kind == "collective") {
    add_collective(writer, event, annotation);
    return true;
  }
  if (kind != "step" && kind != "replay") return false;
  const auto number = annotation.number<std::int64_t>(kind == "step" ? "n" : "attempt");
  if (!number) return lacks_field(writer);
  add_range(writer, event, kind, static_cast<double>(*number));
  return true;
}

bool add_annotated_mark(ProcessWriter& writer, const NvtxEvent& event, const Annotation& annotation) {
  const std::string_view kind = annotation.kind();
  if (kind == "process") {
    if (const auto rank = annotation.number<int>("rank")) writer.set_rank(*rank, RankSource::annotation);
    if (const auto size = annotation.number<int>("world_size")) writer.process().world_size = size;
    if (const auto device = annotation.number<int>("device")) writer.process().device = device;
    return true;
  }
  if (kind == "config") {
    for (const auto& [key, value] : annotation.fields()) {
      writer.add(Setting{SettingScope::config, unescape(key), unescape(value)});
    }
    return true;
  }
  if (kind == "note") {
    writer.note(annotation.text("id"), annotation.text("message"),
                annotation.number<std::int64_t>("count").value_or(1));
    return true;
  }
  if (kind != "update" && kind != "overflow" && kind != "gradient" && kind != "checksum") return false;

  const auto step = annotation.number<std::int64_t>("step");
  if (!step) return lacks_field(writer);
  const int attempt = annotation.number<int>("attempt").value_or(0);
  const int scaler = annotation.number<int>("scaler").value_or(0);
  if (kind == "overflow") {
    writer.add(Overflow{.time = event.start, .step = *step, .attempt = attempt, .scaler = scaler});
  } else if (kind == "gradient") {
    const auto index = annotation.number<int>("index");
    const auto bytes = annotation.number<std::int64_t>("bytes");
    if (!index || !bytes) return lacks_field(writer);
    writer.add(Gradient{event.start, *step, *index, *bytes, writer.intern(annotation.text("name"))});
  } else if (kind == "checksum") {
    const auto agrees = annotation.number<int>("agrees");
    writer.add(
        Checksum{*step, annotation.text("value"), agrees ? std::optional(*agrees != 0) : std::nullopt});
  } else {
    writer.add(Update{.order = event.start,
                      .step = step,
                      .attempt = attempt,
                      .scaler = scaler,
                      .outcome = from_name<Outcome>(annotation.text("outcome")).value_or(Outcome::unknown),
                      .scale = annotation.number<double>("scale"),
                      .next_scale = annotation.number<double>("next_scale"),
                      .loss = annotation.number<double>("loss")});
  }
  return true;
}

}  // namespace

void add_nvtx_event(ProcessWriter& writer, const NvtxEvent& event) {
  if (event.domain == kAnnotationDomain) {
    const Annotation annotation(event.text);
    if ((event.end ? add_annotated_range : add_annotated_mark)(writer, event, annotation)) return;
  }
  if (event.end) {
    add_range(writer, event, event.text, event.value);
  } else {
    writer.add(
        Mark{event.start, event.thread, writer.intern(event.text), writer.intern(event.domain), event.value});
  }
}

}  // namespace ampscope
