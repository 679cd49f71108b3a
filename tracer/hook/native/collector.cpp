#include "collector.hpp"

#include <optional>
#include <string_view>

#include "annotating.hpp"

namespace ampscope::shim {
namespace {

/// gc.get_count, once the process trains.
PyObject* get_count = nullptr;
std::optional<Span> collection;

/// The youngest generation takes microseconds, unless the job has let it grow.
bool takes_long(PyObject* facts) {
  constexpr long long kManyObjects = 10'000;
  PyObject* const generation = PyDict_GetItemString(facts, "generation");
  if (generation != nullptr && PyLong_AsLongLong(generation) > 0) return true;
  const Reference counts(PyObject_CallFunctionObjArgs(get_count, nullptr));
  const Reference youngest(counts ? PySequence_GetItem(counts.get(), 0) : nullptr);
  return youngest && PyLong_AsLongLong(youngest.get()) > kManyObjects;
}

PyObject* collector_runs(PyObject* moment, PyObject* facts) {
  if (collection) end_range(*std::exchange(collection, std::nullopt));
  const char* const text = get_count != nullptr ? PyUnicode_AsUTF8AndSize(moment, nullptr) : nullptr;
  if (text != nullptr && std::string_view(text) == "start" && takes_long(facts))
    collection = start_range("garbage_collection");
  PyErr_Clear();
  return none();
}

PyObject* mark_collections(PyObject* count_function) {
  if (get_count == nullptr) get_count = Reference::to(count_function).release();
  return none();
}

PyObject* forget_collections() {
  get_count = nullptr;
  collection.reset();
  return none();
}

}  // namespace

std::span<PyMethodDef> collector_functions() {
  static PyMethodDef functions[] = {
      built_in<collector_runs>("collector_runs"),
      built_in<mark_collections>("mark_collections"),
      built_in<forget_collections>("forget_collections"),
  };
  return functions;
}

}  // namespace ampscope::shim
