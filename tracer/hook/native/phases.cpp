#include "phases.hpp"

#include <optional>
#include <string>
#include <vector>

#include "annotating.hpp"

namespace ampscope::shim {
namespace {

struct Phases {
  std::vector<std::string> names;
  std::optional<Span> span;

  void show_innermost() {
    if (span) end_range(*std::exchange(span, std::nullopt));
    if (!names.empty() && !names.back().starts_with('(')) span = start_range(names.back().c_str());
  }
};

thread_local Phases phases;

PyObject* begin_named_phase(PyObject* name) {
  const char* const text = PyUnicode_AsUTF8AndSize(name, nullptr);
  if (text == nullptr) return nullptr;
  begin_phase(text);
  return none();
}

PyObject* end_innermost_phase() {
  end_phase();
  return none();
}

PyObject* current_phase() {
  if (phases.names.empty()) return none();
  return PyUnicode_FromStringAndSize(phases.names.back().data(), std::ssize(phases.names.back()));
}

PyObject* forget_phases() {
  phases = {};
  return none();
}

}  // namespace

void begin_phase(std::string_view name) {
  const bool continues = !phases.names.empty() && phases.names.back() == name;
  phases.names.emplace_back(name);
  if (!continues) phases.show_innermost();
}

void end_phase() {
  // A forked child leaves phases that its parent began.
  if (phases.names.empty()) return;
  const std::string ended = std::move(phases.names.back());
  phases.names.pop_back();
  if (phases.names.empty() || phases.names.back() != ended) phases.show_innermost();
}

std::span<PyMethodDef> phase_functions() {
  static PyMethodDef functions[] = {
      built_in<begin_named_phase>("begin_phase"),
      built_in<end_innermost_phase>("end_phase"),
      built_in<current_phase>("current_phase"),
      built_in<forget_phases>("forget_phases"),
  };
  return functions;
}

}  // namespace ampscope::shim
