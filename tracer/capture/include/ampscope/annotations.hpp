// Tells a profiler what a training loop is doing. Header-only, C++17, and dependent on NVTX 3 alone, so
// the same program gives the same report under `ampscope record`, nsys and nvprof.
//
// Every annotation is text in the NVTX domain "ampscope": a kind, then key=value fields.
// docs/reference/annotations.md describes the text, for programs in other languages.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace ampscope::annotate {

inline nvtxDomainHandle_t domain() {
  static nvtxDomainHandle_t handle = nvtxDomainCreateA("ampscope");
  return handle;
}

/// The text of one annotation. An empty optional leaves its field out, which means "unknown".
class Message {
 public:
  explicit Message(std::string_view kind) : text_(kind) {}

  Message& field(std::string_view key, std::string_view value) {
    text_ += ' ';
    append_escaped(key);
    text_ += '=';
    append_escaped(value);
    return *this;
  }

  template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Message& field(std::string_view key, Number value) {
    char digits[32];
    const char* end = std::to_chars(digits, digits + sizeof digits, +value).ptr;
    return field(key, std::string_view(digits, static_cast<std::size_t>(end - digits)));
  }

  template <typename Value>
  Message& field(std::string_view key, const std::optional<Value>& value) {
    return value ? field(key, *value) : *this;
  }

  const std::string& text() const { return text_; }

  /// Valid while this message lives.
  nvtxEventAttributes_t attributes() const {
    nvtxEventAttributes_t event{};
    event.version = NVTX_VERSION;
    event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    event.messageType = NVTX_MESSAGE_TYPE_ASCII;
    event.message.ascii = text_.c_str();
    return event;
  }

 private:
  void append_escaped(std::string_view raw) {
    for (const char c : raw) {
      const auto byte = static_cast<unsigned char>(c);
      if (byte <= ' ' || byte >= 0x7f || c == '%' || c == '=') {
        text_ += {'%', "0123456789ABCDEF"[byte >> 4], "0123456789ABCDEF"[byte & 15]};
      } else {
        text_ += c;
      }
    }
  }

  std::string text_;
};

inline void mark(const Message& message) {
  const nvtxEventAttributes_t event = message.attributes();
  nvtxDomainMarkEx(domain(), &event);
}

/// A range that ends with its scope, on the thread that began it.
class [[nodiscard]] Scope {
 public:
  explicit Scope(const Message& message) {
    const nvtxEventAttributes_t event = message.attributes();
    nvtxDomainRangePushEx(domain(), &event);
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { nvtxDomainRangePop(domain()); }
};

/// A range that may overlap others and may end on another thread, by end() or by its destruction.
class [[nodiscard]] Span {
 public:
  Span() = default;
  explicit Span(const Message& message) {
    const nvtxEventAttributes_t event = message.attributes();
    id_ = nvtxDomainRangeStartEx(domain(), &event);
  }
  Span(Span&& other) noexcept : id_(std::exchange(other.id_, std::nullopt)) {}
  Span& operator=(Span&& other) noexcept {
    end();
    id_ = std::exchange(other.id_, std::nullopt);
    return *this;
  }
  ~Span() { end(); }

  void end() {
    if (const auto id = std::exchange(id_, std::nullopt)) nvtxDomainRangeEnd(domain(), *id);
  }

 private:
  std::optional<nvtxRangeId_t> id_;
};

/// Says which rank this process is. `device` is the GPU that it trains on; leave it out on a CPU.
/// nsys keeps only what falls inside its capture range, so repeat this and config() when one opens.
inline void process(int rank, int world_size, std::optional<int> device = std::nullopt) {
  mark(Message("process").field("rank", rank).field("world_size", world_size).field("device", device));
}

/// One setting of the run, such as ("opt_level", "O2").
template <typename Value>
void config(std::string_view key, const Value& value) {
  mark(Message("config").field(key, value));
}

/// One attempt to update the weights, with all its micro-batches and replays. Steps count from 0.
inline Scope step(std::int64_t number) { return Scope(Message("step").field("n", number)); }

inline Scope data() { return Scope(Message("data")); }
inline Scope forward() { return Scope(Message("forward")); }
inline Scope backward() { return Scope(Message("backward")); }
inline Scope optimizer() { return Scope(Message("optimizer")); }

/// The host has nothing to do until a collective ends. This is taken out of a CPU's compute time.
inline Span blocked() { return Span(Message("blocked")); }

/// The batch of `step` runs again after an overflow. The first replay is attempt 1.
inline Scope replay(std::int64_t step, int attempt) {
  return Scope(Message("replay").field("step", step).field("attempt", attempt));
}

/// Where a collective's duration comes from.
enum class Timing {
  host,    ///< The span itself: end it when the collective completes (Gloo, MPI).
  kernel,  ///< The kernel that this thread launches inside the span: end it after the launch (NCCL).
};

struct Collective {
  std::string_view op;                ///< "allreduce", "allgather", "reducescatter", "broadcast", ...
  std::optional<std::int64_t> bytes;  ///< Of the whole array: an allgather's output, a reducescatter's input.
  std::string_view dtype;             ///< "fp32", "fp16", "bf16", "int32", ...
  std::string_view group;             ///< The same on the group's ranks, and on no other group.
  std::optional<std::int64_t> sequence;  ///< Counts the group's collectives, the same way on each rank.
  std::optional<int> ranks;              ///< The group's size.
  Timing timing = Timing::host;
  std::optional<int> bucket;  ///< Set when this reduces a bucket of gradients.
  std::optional<int> peer;    ///< The other end of a send or a receive, as a rank within the group.
  /// "gradients", "parameters", "activations", "pipeline", "experts" or "other".
  std::optional<std::string_view> purpose;
  std::optional<std::string_view> unit;  ///< The module whose shards are gathered or reduced.
};

inline Span collective(const Collective& call) {
  return Span(Message("collective")
                  .field("op", call.op)
                  .field("bytes", call.bytes)
                  .field("dtype", call.dtype)
                  .field("group", call.group)
                  .field("seq", call.sequence)
                  .field("ranks", call.ranks)
                  .field("timing", call.timing == Timing::host ? "host" : "kernel")
                  .field("bucket", call.bucket)
                  .field("peer", call.peer)
                  .field("purpose", call.purpose)
                  .field("unit", call.unit));
}

enum class Outcome { applied, skipped, replayed, unknown };

/// How one attempt at a step ended. It names its step, so it may be sent late, once the values have
/// come back from the GPU.
struct Update {
  std::int64_t step = 0;
  int attempt = 0;
  Outcome outcome = Outcome::unknown;
  std::optional<double> scale;          ///< The loss scale that the attempt used.
  std::optional<double> next_scale;     ///< The scale that it left behind.
  std::optional<double> loss;           ///< Unscaled.
  int scaler = 0;                       ///< Tells several scalers or optimizers apart.
  std::optional<double> gradient_norm;  ///< Unscaled, and before clipping.
  std::optional<bool> clipped;
};

inline void update(const Update& attempt) {
  constexpr std::string_view outcomes[] = {"applied", "skipped", "replayed", "unknown"};
  mark(Message("update")
           .field("step", attempt.step)
           .field("attempt", attempt.attempt)
           .field("scaler", attempt.scaler)
           .field("outcome", outcomes[static_cast<int>(attempt.outcome)])
           .field("scale", attempt.scale)
           .field("next_scale", attempt.next_scale)
           .field("loss", attempt.loss)
           .field("gradient_norm", attempt.gradient_norm)
           .field("clipped", attempt.clipped));
}

/// A step's times on the device's clock, from CUDA events. Send it late, once a query finds them complete.
struct StepTiming {
  std::int64_t step = 0;
  /// From the event at the end of the step before, or for a first step at its start, to the one at its end.
  std::int64_t duration_ns = 0;
  /// Each is the sum of the times between the events at that phase's edges.
  std::optional<std::int64_t> data_ns;
  std::optional<std::int64_t> forward_ns;
  std::optional<std::int64_t> backward_ns;
  std::optional<std::int64_t> optimizer_ns;
};

inline void timing(const StepTiming& times) {
  mark(Message("timing")
           .field("step", times.step)
           .field("duration_ns", times.duration_ns)
           .field("data_ns", times.data_ns)
           .field("forward_ns", times.forward_ns)
           .field("backward_ns", times.backward_ns)
           .field("optimizer_ns", times.optimizer_ns));
}

/// This rank found a non-finite gradient in that attempt, whatever it then did. May be sent late.
inline void overflow(std::int64_t step, int attempt, int scaler = 0) {
  mark(Message("overflow").field("step", step).field("attempt", attempt).field("scaler", scaler));
}

/// Where this rank itself first made a non-finite value in an attempt, before any allreduce.
struct Origin {
  std::int64_t step = 0;
  int attempt = 0;
  std::string_view module;
  bool backward = false;
  bool nan = false;  ///< Otherwise it was infinite.
  std::string_view dtype;
  int micro_batch = 0;
  std::int64_t position = 0;    ///< Rises through an attempt, in the same way on each rank.
  std::optional<bool> curable;  ///< Whether the batch is finite without scaling, if that was tried.
  int scaler = 0;
};

inline void origin(const Origin& place) {
  mark(Message("origin")
           .field("step", place.step)
           .field("attempt", place.attempt)
           .field("scaler", place.scaler)
           .field("module", place.module)
           .field("pass", place.backward ? "backward" : "forward")
           .field("value", place.nan ? "nan" : "inf")
           .field("dtype", place.dtype)
           .field("micro_batch", place.micro_batch)
           .field("position", place.position)
           .field("curable", place.curable));
}

/// The largest magnitude in a module just before an origin. The nearest has distance 1.
inline void magnitude(const Origin& place, int distance, std::string_view module, double largest) {
  mark(Message("magnitude")
           .field("step", place.step)
           .field("attempt", place.attempt)
           .field("scaler", place.scaler)
           .field("distance", distance)
           .field("module", module)
           .field("largest", largest));
}

/// A layer on a sampled step. The counts are of its output's gradient. Gradients are as scaled.
struct LayerSample {
  std::int64_t step = 0;
  std::string_view module;
  std::optional<double> activation;  ///< The largest magnitudes.
  std::optional<double> gradient;
  std::int64_t elements = 0;
  std::int64_t zeros = 0;
  std::int64_t subnormal =
      0;  ///< Not zero, and below the smallest normal number of `dtype`, or else of fp16.
  std::optional<std::string_view> dtype;
};

inline void layer(const LayerSample& sample) {
  mark(Message("layer")
           .field("step", sample.step)
           .field("module", sample.module)
           .field("activation", sample.activation)
           .field("gradient", sample.gradient)
           .field("elements", sample.elements)
           .field("zeros", sample.zeros)
           .field("subnormal", sample.subnormal)
           .field("dtype", sample.dtype));
}

}  // namespace ampscope::annotate
