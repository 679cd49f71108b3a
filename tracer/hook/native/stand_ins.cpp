#include "stand_ins.hpp"

#include <dlfcn.h>

#include <cstring>
#include <limits>

#include "probe.hpp"

namespace ampscope::shim {
namespace {

using Vectorcall = PyObject* (*)(PyObject * function, PyObject* const* arguments, std::size_t count,
                                 PyObject* names);

/// Python may call any of these until it exits, so none is ever freed.
struct StandIn {
  Probe probe;
  Reference original;
  Reference name;
  Reference documentation;
  PyMethodDef definition{};
};

StandIn& stand_in_at(PyObject* address) { return *static_cast<StandIn*>(PyLong_AsVoidPtr(address)); }

PyObject* call_under(const Probe& probe, PyObject* function, PyObject* arguments, PyObject* keywords) {
  if (probe.is_idle()) return PyObject_Call(function, arguments, keywords);
  ProbedCall call(probe, function, arguments, keywords);
  return call.finish(call.may_proceed() ? PyObject_Call(function, call.arguments(), keywords) : nullptr);
}

PyObject* make_probe(PyObject* name, PyObject* record) {
  auto* const made = new StandIn{.probe = Probe(name, record)};
  return PyErr_Occurred() == nullptr ? PyLong_FromVoidPtr(made) : nullptr;
}

/// A built-in `probe(function, args, kwargs)`.
PyObject* for_shell(PyObject* address) {
  static PyMethodDef definition{"probe", [](PyObject* self, PyObject* const* given, std::ptrdiff_t count) {
                                  if (count != 3)
                                    return PyErr_Format(PyExc_TypeError, "expected 3 arguments");
                                  return call_under(stand_in_at(self).probe, given[0], given[1], given[2]);
                                }};
  return PyCFunction_NewEx(&definition, address, nullptr);
}

PyObject* call_original(PyObject* self, PyObject* arguments, PyObject* keywords) {
  const StandIn& own = stand_in_at(self);
  return call_under(own.probe, own.original.get(), arguments, keywords);
}

/// A built-in that takes the original's arguments, and binds as a method where a class holds it.
PyObject* as_built_in(PyObject* address, PyObject* original, PyObject* name, PyObject* documentation) {
  constexpr int kTakesTupleAndDictionary = 0x3;
  StandIn& own = stand_in_at(address);
  own.original = Reference::to(original);
  own.name = Reference::to(name);
  own.documentation = Reference::to(documentation);
  own.definition.name = PyUnicode_AsUTF8AndSize(name, nullptr);
  own.definition.documentation = PyUnicode_AsUTF8AndSize(documentation, nullptr);
  own.definition.flags = kTakesTupleAndDictionary;
  // Python casts it back, by the flags.
  const auto function = &call_original;
  std::memcpy(static_cast<void*>(&own.definition.function), static_cast<const void*>(&function),
              sizeof function);
  if (PyErr_Occurred() != nullptr) return nullptr;
  const Reference built(PyCFunction_NewEx(&own.definition, address, nullptr));
  return built ? PyInstanceMethod_New(built.get()) : nullptr;
}

const Probe* probe_in_place = nullptr;
Vectorcall run_python_function = nullptr;

PyObject* call_in_place(PyObject* function, PyObject* const* given, std::size_t flagged_count,
                        PyObject* names) {
  if (probe_in_place->is_idle()) return run_python_function(function, given, flagged_count, names);
  const auto count = static_cast<std::ptrdiff_t>(flagged_count & std::numeric_limits<std::ptrdiff_t>::max());
  const Reference arguments(PyTuple_New(count));
  const Reference keywords(names != nullptr ? PyDict_New() : nullptr);
  if (!arguments || (names != nullptr && !keywords)) return nullptr;
  for (std::ptrdiff_t index = 0; index < count; ++index)
    PyTuple_SetItem(arguments.get(), index, Reference::to(given[index]).release());
  for (std::ptrdiff_t index = 0; keywords && index < PyTuple_Size(names); ++index) {
    if (PyDict_SetItem(keywords.get(), PyTuple_GetItem(names, index), given[count + index]) != 0)
      return nullptr;
  }
  ProbedCall call(*probe_in_place, function, arguments.get(), keywords.get());
  return call.finish(call.may_proceed() ? run_python_function(function, given, flagged_count, names)
                                        : nullptr);
}

/// Every Python function holds a pointer to the C function that runs it (PEP 590), and this replaces one
/// function's. Python 3.12 has a call for that. Before it, the function's type says where the pointer is.
PyObject* in_place(PyObject* address, PyObject* function) {
  if (probe_in_place != nullptr || Reference(PyObject_Type(function)).get() != &PyFunction_Type)
    return PyErr_Format(PyExc_TypeError, "only one function, written in Python, can be probed in place");
  using Get = Vectorcall (*)(PyObject*);
  using Set = void (*)(PyObject*, Vectorcall);
  const auto get = reinterpret_cast<Get>(::dlsym(RTLD_DEFAULT, "PyVectorcall_Function"));
  const auto set = reinterpret_cast<Set>(::dlsym(RTLD_DEFAULT, "PyFunction_SetVectorcall"));
  probe_in_place = &stand_in_at(address).probe;
  if (get != nullptr && set != nullptr) {
    run_python_function = get(function);
    set(function, call_in_place);
    return none();
  }
  // In a type, tp_vectorcall_offset comes after three words of head, its name, two sizes and tp_dealloc.
  constexpr std::size_t kWordsBefore = 7;
  const std::ptrdiff_t offset = reinterpret_cast<const std::ptrdiff_t*>(&PyFunction_Type)[kWordsBefore];
  run_python_function = std::exchange(
      *reinterpret_cast<Vectorcall*>(reinterpret_cast<char*>(function) + offset), call_in_place);
  return none();
}

}  // namespace

std::span<PyMethodDef> stand_in_functions() {
  static PyMethodDef functions[] = {
      built_in<make_probe>("make_probe"),
      built_in<for_shell>("for_shell"),
      built_in<as_built_in>("as_built_in"),
      built_in<in_place>("in_place"),
  };
  return functions;
}

}  // namespace ampscope::shim
