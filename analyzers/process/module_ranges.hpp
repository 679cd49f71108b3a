// The ranges that say which part of the model a moment belongs to.
#pragma once

#include <set>

#include "analyzers/base/intervals.hpp"
#include "analyzers/base/packed_list.hpp"
#include "analyzers/model/rank.hpp"

namespace ampscope {

struct ModuleRange {
  enum class Kind {
    marked,         ///< By our hook, with the module's whole path.
    traced_module,  ///< A profiler's Python frame of a module.
    annotation,
    operation,
    backward_node,
  };

  Interval time;
  ThreadId thread = 0;
  StringId name = kNoString;
  Kind kind = Kind::marked;
  /// Of a marked module, its likeness. Of an operator or a node, autograd's sequence number.
  std::optional<std::int64_t> tag;
};

template <>
struct Packing<ModuleRange> {
  static constexpr std::size_t kColumns = 6;
  static void columns(auto& row, auto& column) {
    column(row.time.start);
    column(row.time.end, row.time.start);
    column(row.thread);
    column(row.name);
    column(row.kind);
    column(row.tag);
  }
};

class ModuleRanges {
 public:
  /// Takes a closed range that is neither a step, a phase nor a collective.
  void add(const Range& range, const StringPool& strings);

  void note_training_on(ThreadId thread) { training_threads_.insert(static_cast<std::uint32_t>(thread)); }
  bool trains_on(ThreadId thread) const {
    return training_threads_.contains(static_cast<std::uint32_t>(thread));
  }
  /// A loader's threads have ranges too, and the training thread launches its kernels meanwhile.
  bool is_of_the_model(const ModuleRange& range) const;

  /// The best that they offer.
  ModuleSource source() const { return source_; }
  const PackedList<ModuleRange>& all() const { return ranges_; }

 private:
  std::optional<ModuleRange::Kind> kind_of(const Range& range, const StringPool& strings);

  PackedList<ModuleRange> ranges_;
  ModuleSource source_ = ModuleSource::none;
  ModuleRange outer_operator_;
  std::set<ThreadId> training_threads_;
};

inline constexpr std::string_view kTracedModule = "nn.Module: ";

}  // namespace ampscope
