#include "analyzers/process/module_ranges.hpp"

#include <re2/re2.h>

#include <cmath>

#include "tracer/records/nvtx_events.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// PyTorch's own annotations name its machinery, and no part of the model.
bool is_pytorchs_own(std::string_view name) {
  constexpr auto kPrefixes =
      names("Optimizer.", "FSDP::", "FullyShardedDataParallel.", "DistributedDataParallel",
            "## Call CompiledFxGraph", "Torch-Compiled Region", "TorchDynamo", "Pregraph bytecode",
            "AOTDispatcher", "CompiledFunction", "PythonSubclass", "PP:", "Forward ", "Backward ");
  return std::ranges::any_of(kPrefixes, [name](std::string_view prefix) { return name.starts_with(prefix); });
}

/// Such as "step 13" or "Batch_7".
bool counts_steps(std::string_view name) {
  static const RE2 kCounter(
      R"((?i)\W*((train(ing)?|global|micro|mini)[ _-]?)?(step|batch|iter(ation)?|epoch)[\W_]*\d+\W*)");
  return RE2::FullMatch({name.data(), name.size()}, kCounter);
}

}  // namespace

bool ModuleRanges::is_of_the_model(const ModuleRange& range) const {
  using enum ModuleRange::Kind;
  if ((range.kind == marked) != (source_ == ModuleSource::hook)) return false;
  return (range.kind != annotation && range.kind != operation) || trains_on(range.thread);
}

std::optional<ModuleRange::Kind> ModuleRanges::kind_of(const Range& range, const StringPool& strings) {
  using enum ModuleRange::Kind;
  const std::string_view name = strings[range.name];
  const std::string_view domain = strings[range.domain];
  if (range.kind == RangeKind::python)
    return name.starts_with(kTracedModule) ? std::optional(traced_module) : std::nullopt;
  if (domain == kModuleDomain || domain == kRegionDomain) return marked;
  if (domain == kAnnotationDomain) return std::nullopt;
  if (name.starts_with("autograd::engine::evaluate_function") ||
      (range.sequence && contains(name, "Backward")))
    return backward_node;
  if (range.kind == RangeKind::annotation)
    return is_pytorchs_own(name) || counts_steps(name) ? std::nullopt : std::optional(annotation);
  // Most operators lie inside another. Those matter only if a node of the backward pass refers to them.
  const bool is_inner = range.thread == outer_operator_.thread && outer_operator_.time.holds(range.start);
  if (!is_inner) outer_operator_ = {{range.start, range.end}, range.thread};
  return is_inner && !range.sequence ? std::nullopt : std::optional(operation);
}

void ModuleRanges::add(const Range& range, const StringPool& strings) {
  using enum ModuleRange::Kind;
  const auto kind = kind_of(range, strings);
  if (!kind) return;
  std::optional<std::int64_t> tag = range.sequence >= 0 ? range.sequence : std::nullopt;
  if (kind == marked && range.value && std::abs(*range.value) < 0x1p53) tag = std::llround(*range.value);
  ranges_.push_back(
      {{range.start, range.end}, static_cast<std::uint32_t>(range.thread), range.name, *kind, tag});
  source_ = std::max(source_, kind == marked          ? ModuleSource::hook
                              : kind == traced_module ? ModuleSource::python_frames
                                                      : ModuleSource::ranges);
}

}  // namespace ampscope
