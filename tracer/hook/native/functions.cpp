// Gives the hook its native functions. NVTX is a set of headers, so Python reaches it only through a library.
//
// They are built-in functions, since a call through ctypes costs several times what most of them do.
#include "annotating.hpp"
#include "collectives.hpp"
#include "collector.hpp"
#include "flights.hpp"
#include "phases.hpp"
#include "probe.hpp"
#include "python_abi.hpp"
#include "stack_samples.hpp"
#include "stand_ins.hpp"
#include "tracer/records/credentials.hpp"

namespace ampscope::shim {
namespace {

PyObject* mark_text(PyObject* object) {
  const char* const text = PyUnicode_AsUTF8AndSize(object, nullptr);
  if (text == nullptr) return nullptr;
  mark(text);
  return none();
}

PyObject* start(PyObject* object) {
  const char* const text = PyUnicode_AsUTF8AndSize(object, nullptr);
  return text != nullptr ? PyLong_FromUnsignedLongLong(start_range(text)) : nullptr;
}

PyObject* end(PyObject* object) {
  const Span span = PyLong_AsUnsignedLongLong(object);
  if (PyErr_Occurred() != nullptr) return nullptr;
  end_range(span);
  return none();
}

PyObject* mask(PyObject* name, PyObject* value) {
  std::ptrdiff_t size = 0;
  const char* const key = PyUnicode_AsUTF8AndSize(name, nullptr);
  const char* const text = key != nullptr ? PyUnicode_AsUTF8AndSize(value, &size) : nullptr;
  if (text == nullptr) return nullptr;
  const std::string result = masked_value(key, {text, static_cast<std::size_t>(size)});
  return PyUnicode_FromStringAndSize(result.data(), std::ssize(result));
}

PyMethodDef own_functions[] = {built_in<mask>("mask"), built_in<mark_text>("mark"), built_in<start>("start"),
                               built_in<end>("end")};

}  // namespace

/// Makes each function an attribute of `holder`. On failure, ctypes raises the error that Python has set.
extern "C" [[gnu::visibility("default")]] void ampscope_add_functions(PyObject* holder) {
  for (const auto functions :
       {std::span<PyMethodDef>(own_functions), flight_functions(), phase_functions(), collective_functions(),
        probe_functions(), stand_in_functions(), collector_functions(), stack_sample_functions()}) {
    for (PyMethodDef& definition : functions) {
      const Reference function(PyCFunction_NewEx(&definition, nullptr, nullptr));
      if (!function || PyObject_SetAttrString(holder, definition.name, function.get()) != 0) return;
    }
  }
}

}  // namespace ampscope::shim
