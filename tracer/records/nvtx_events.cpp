#include "tracer/records/nvtx_events.hpp"

#include <string>

#include "tracer/records/step_marks.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope {
namespace {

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
      .peer = annotation.number<int>("peer"),
      .purpose = from_name<Purpose>(annotation.text("purpose")),
      .unit = writer.intern(annotation.text("unit")),
  });
}

void add_model_call(ProcessWriter& writer, const NvtxEvent& event, const Annotation& annotation) {
  const auto is_set = [&annotation](std::string_view key) { return annotation.flag(key).value_or(false); };
  writer.add(ModelCall{.start = event.start,
                       .end = *event.end,
                       .thread = event.thread,
                       .open = event.open,
                       .model = writer.intern(annotation.text("name")),
                       .gradients = is_set("gradients"),
                       .eval_mode = is_set("eval"),
                       .has_weights = is_set("weights"),
                       .in_phase = is_set("in_phase"),
                       .samples = annotation.number<std::int64_t>("samples"),
                       .elements = annotation.number<std::int64_t>("elements"),
                       .length = annotation.number<std::int64_t>("length")});
}

/// Each field is INDEX=PASS;COUNT;WITHIN;SHAPES;VALUES;NAME.
bool add_operators(ProcessWriter& writer, const Annotation& annotation) {
  for (const auto& [key, escaped] : annotation.fields()) {
    const std::string row = unescape(escaped);
    std::string_view rest = row;
    const auto index = parse_number<std::int64_t>(key);
    const auto pass = from_name<OperatorPass>(take_until(rest, ';'));
    const auto count = parse_number<std::int64_t>(take_until(rest, ';'));
    const auto within = parse_number<std::int64_t>(take_until(rest, ';'));
    const std::string_view shapes = take_until(rest, ';');
    const std::string_view values = take_until(rest, ';');
    if (!index || !pass || !count) return lacks_field(writer);
    writer.add(Operator{.name = writer.intern(rest),
                        .pass = *pass,
                        .shapes = writer.intern(shapes),
                        .values = writer.intern(values),
                        .index = index,
                        .within = within,
                        .count = *count});
  }
  return true;
}

bool add_update_call(ProcessWriter& writer, const NvtxEvent& event, const Annotation& annotation) {
  const auto serial = annotation.number<std::int64_t>("call");
  if (!serial) return lacks_field(writer);
  writer.add(UpdateCall{.time = event.start,
                        .serial = *serial,
                        .optimizers = writer.intern(annotation.text("optimizers")),
                        .discarded = annotation.kind() == "discarded",
                        .hidden_scaler = annotation.flag("hidden_scaler").value_or(false)});
  return true;
}

bool add_link(ProcessWriter& writer, const Annotation& fields) {
  const LinkSample link{.from_host = fields.text("from_host"),
                        .to_host = fields.text("to_host"),
                        .from_rank = fields.number<int>("from_rank"),
                        .to_rank = fields.number<int>("to_rank"),
                        .test = "send",
                        .rail = fields.number<int>("rail").value_or(0),
                        .rate = fields.number<double>("bytes_per_s"),
                        .on_cpu = fields.flag("on_cpu").value_or(false)};
  if (!link.from_rank || !link.to_rank || !link.rate) return lacks_field(writer);
  writer.add(link);
  return true;
}

bool add_annotated_range(ProcessWriter& writer, const NvtxEvent& event, const Annotation& annotation) {
  const std::string_view kind = annotation.kind();
  if (kind == "collective") {
    add_collective(writer, event, annotation);
    return true;
  }
  if (kind == "model") {
    add_model_call(writer, event, annotation);
    return true;
  }
  if (kind == "module" || kind == "region") {
    const std::string name = annotation.text("name");
    if (name.empty()) return lacks_field(writer);
    NvtxEvent module = event;
    module.domain = kind == "module" ? kModuleDomain : kRegionDomain;
    add_range(writer, module, name, annotation.number<double>("like"));
    return true;
  }
  if (kind == "graph") {
    const auto nodes = annotation.number<double>("nodes");
    if (!nodes) return lacks_field(writer);
    NvtxEvent part = event;
    part.domain = kGraphDomain;
    add_range(writer, part, kind, nodes);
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
  if (kind == "start") {
    const auto ago = annotation.number<Nanoseconds>("ago_ns");
    if (!(ago >= 0)) return lacks_field(writer);
    writer.add(Mark{saturating_add(event.start, -*ago), event.thread, writer.intern(kind),
                    writer.intern(event.domain)});
    return true;
  }
  if (kind == "config") {
    for (const auto& [key, value] : annotation.fields()) {
      writer.add(Setting{SettingScope::config, unescape(key), unescape(value)});
    }
    return true;
  }
  if (kind == "group") {
    writer.add(Group{annotation.text("name"), annotation.text("description"), annotation.text("members")});
    return true;
  }
  if (kind == "exit") {
    writer.add(Ending{event.start, annotation.number<int>("code"), annotation.number<int>("signal"),
                      annotation.text("exception")});
    return true;
  }
  if (kind == "stack") {
    const auto cause = from_name<StackCause>(annotation.text("cause"));
    if (!cause) return lacks_field(writer);
    writer.add(Stack{event.start, *cause, annotation.text("frames")});
    return true;
  }
  if (kind == "stack_sample") {
    const auto span = annotation.number<Nanoseconds>("span_ns");
    if (!span) return lacks_field(writer);
    writer.add(StackSample{event.start, *span, writer.intern(annotation.text("frames"))});
    return true;
  }
  if (kind == "note") {
    writer.note(annotation.text("id"), annotation.text("message"),
                annotation.number<std::int64_t>("count").value_or(1));
    return true;
  }
  if (kind == "updated" || kind == "discarded") return add_update_call(writer, event, annotation);
  if (kind == "link") return add_link(writer, annotation);
  if (kind == "operators") return add_operators(writer, annotation);
  return add_mark_of_step(writer, event.start, annotation);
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
