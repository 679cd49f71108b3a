#include "collector.hpp"

#include <chrono>
#include <optional>
#include <string_view>

#include "annotating.hpp"

namespace ampscope::shim {
namespace {

using Clock = std::chrono::steady_clock;

/// gc.get_count, once the process trains.
PyObject* get_count = nullptr;
std::optional<Span> collection;

/// While this is not 0, a collection that begins above this many young objects is the hook's.
long long claimed_above = 0;
std::optional<Clock::time_point> claimed_since;
Clock::duration claimed_time{};

long long young_objects() {
  const Reference counts(PyObject_CallFunctionObjArgs(get_count, nullptr));
  const Reference youngest(counts ? PySequence_GetItem(counts.get(), 0) : nullptr);
  return youngest ? PyLong_AsLongLong(youngest.get()) : 0;
}

/// The youngest generation takes microseconds, unless the job has let it grow.
bool takes_long(PyObject* facts) {
  constexpr long long kManyObjects = 10'000;
  PyObject* const generation = PyDict_GetItemString(facts, "generation");
  return (generation != nullptr && PyLong_AsLongLong(generation) > 0) || young_objects() > kManyObjects;
}

void collection_begins(PyObject* facts) {
  // One that the job asks for finds fewer, or Python would have begun one itself.
  if (claimed_above > 0 && young_objects() > claimed_above) {
    claimed_since = Clock::now();
  } else if (takes_long(facts)) {
    collection = start_range("garbage_collection");
  }
}

PyObject* collector_runs(PyObject* moment, PyObject* facts) {
  if (collection) end_range(*std::exchange(collection, std::nullopt));
  if (claimed_since) claimed_time += Clock::now() - *std::exchange(claimed_since, std::nullopt);
  const char* const text = get_count != nullptr ? PyUnicode_AsUTF8AndSize(moment, nullptr) : nullptr;
  if (text != nullptr && std::string_view(text) == "start") collection_begins(facts);
  PyErr_Clear();
  return none();
}

PyObject* claim_collections(PyObject* threshold) {
  claimed_above = PyLong_AsLongLong(threshold);
  return PyLong_FromLongLong(std::chrono::nanoseconds(std::exchange(claimed_time, {})).count());
}

PyObject* mark_collections(PyObject* count_function) {
  if (get_count == nullptr) get_count = Reference::to(count_function).release();
  return none();
}

PyObject* forget_collections() {
  get_count = nullptr;
  collection.reset();
  claimed_above = 0;
  return none();
}

}  // namespace

std::span<PyMethodDef> collector_functions() {
  static PyMethodDef functions[] = {
      built_in<collector_runs>("collector_runs"),
      built_in<mark_collections>("mark_collections"),
      built_in<claim_collections>("claim_collections"),
      built_in<forget_collections>("forget_collections"),
  };
  return functions;
}

}  // namespace ampscope::shim
