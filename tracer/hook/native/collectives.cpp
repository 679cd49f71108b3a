#include "collectives.hpp"

#include <optional>
#include <string>
#include <vector>

#include "stack_samples.hpp"

namespace ampscope::shim {
namespace {

/// They last as long as the process.
PyObject* tensor_type = nullptr;
PyObject* known_calls = nullptr;
PyObject* describe_call = nullptr;
/// The GIL guards it.
long long bytes_so_far = 0;

/// Not a Reference, which would call Python as a thread ends.
thread_local PyObject* current_intent = nullptr;
thread_local bool lacks_work = false;
/// The ranges of the collectives that this thread is coalescing. Their kernel is launched at the end.
thread_local std::optional<std::vector<Span>> coalesced;

PyObject* or_none(PyObject* object) { return object != nullptr ? object : &_Py_NoneStruct; }

PyObject* argument(PyObject* arguments, std::ptrdiff_t place) {
  return place >= 0 && place < PyTuple_Size(arguments) ? PyTuple_GetItem(arguments, place) : &_Py_NoneStruct;
}

/// Empty if the object lacks it. Any other error stays set.
Reference attribute_if_any(PyObject* object, PyObject* name) {
  Reference value(PyObject_GetAttr(object, name));
  if (!value && PyErr_ExceptionMatches(PyExc_AttributeError) != 0) PyErr_Clear();
  return value;
}

PyObject* options_of(PyObject* arguments, PyObject* keywords) {
  PyObject* const named = keywords != nullptr ? PyDict_GetItemString(keywords, "opts") : nullptr;
  return named != nullptr ? named : argument(arguments, PyTuple_Size(arguments) - 1);
}

/// A tensor, or lists of them.
struct Array {
  Reference first;
  std::optional<long long> bytes = 0;

  bool add(PyObject* value, int depth = 2) {
    static PyObject* const nbytes = PyUnicode_InternFromString("nbytes");
    if (is_a(value, tensor_type)) {
      if (!first) first = Reference::to(value);
      const Reference size(PyObject_GetAttr(value, nbytes));
      if (size && bytes) *bytes += PyLong_AsLongLong(size.get());
      // A sparse tensor has no size in bytes.
      if (!size && PyErr_ExceptionMatches(PyExc_RuntimeError) != 0) {
        PyErr_Clear();
        bytes.reset();
      }
      return PyErr_Occurred() == nullptr;
    }
    if (depth == 0 || !(is_a(value, &PyList_Type) || is_a(value, &PyTuple_Type))) return true;
    for (std::ptrdiff_t index = 0; index < PySequence_Size(value); ++index) {
      const Reference item(PySequence_GetItem(value, index));
      if (!item || !add(item.get(), depth - 1)) return false;
    }
    return true;
  }
};

/// As `Facts` in comm/collectives.py.
Reference facts_of(const CollectiveSite& site, PyObject* arguments, PyObject* keywords) {
  static PyObject* const device_name = PyUnicode_InternFromString("device");
  static PyObject* const dtype_name = PyUnicode_InternFromString("dtype");
  Array array;
  if (!array.add(argument(arguments, site.array_at))) return {};
  PyObject* const first = array.first.get();
  const Reference device = attribute_if_any(first ? first : options_of(arguments, keywords), device_name);
  const Reference dtype(first && !PyErr_Occurred() ? PyObject_GetAttr(first, dtype_name) : nullptr);
  if (PyErr_Occurred() != nullptr) return {};
  bytes_so_far += array.bytes.value_or(0);
  const Reference bytes(first && array.bytes ? PyLong_FromLongLong(*array.bytes) : nullptr);
  // A weak reference, unlike an address, cannot pass to a later group.
  PyObject* const given = argument(arguments, site.group_at);
  const Reference group =
      is_a(given, &PyUnicode_Type) ? Reference::to(given) : Reference(PyWeakref_NewRef(given, nullptr));
  if (!group) return {};
  const bool has_peer = site.peer_at > 0 && site.peer_at + 1 < PyTuple_Size(arguments);
  return Reference(
      PyTuple_Pack(8, site.record.get(), group.get(), or_none(device.get()), or_none(bytes.get()),
                   or_none(dtype.get()), argument(arguments, has_peer ? site.peer_at : -1),
                   argument(arguments, has_peer ? site.peer_at + 1 : -1), or_none(current_intent)));
}

Reference description_of(PyObject* facts) {
  Reference known(PyObject_GetItem(known_calls, facts));
  if (known || PyErr_ExceptionMatches(PyExc_KeyError) == 0) return known;
  PyErr_Clear();
  return Reference(PyObject_CallFunctionObjArgs(describe_call, facts, nullptr));
}

/// The caller of such a collective waits for it at once.
bool is_synchronous(PyObject* arguments, PyObject* keywords) {
  static PyObject* const async_op = PyUnicode_InternFromString("asyncOp");
  const Reference is_async = attribute_if_any(options_of(arguments, keywords), async_op);
  return is_async && is_async.get() != &_Py_TrueStruct;
}

std::ptrdiff_t place_in(PyObject* record, const char* name) {
  const Reference place = field_of(record, name);
  return place ? PyLong_AsLongLong(place.get()) : -1;
}

PyObject* set_up_collectives(PyObject* tensor, PyObject* calls, PyObject* describe) {
  tensor_type = Reference::to(tensor).release();
  known_calls = Reference::to(calls).release();
  describe_call = Reference::to(describe).release();
  return none();
}

PyObject* bytes_sent() { return PyLong_FromLongLong(bytes_so_far); }

PyObject* intent() { return Reference::to(or_none(current_intent)).release(); }

PyObject* awaits_work() { return PyBool_FromLong(lacks_work); }

PyObject* begin_coalescing() {
  if (!coalesced) coalesced.emplace();
  return none();
}

PyObject* end_coalescing() {
  for (const Span span : std::exchange(coalesced, std::nullopt).value_or(std::vector<Span>()))
    end_range(span);
  return none();
}

PyObject* forget_coalescing() {
  coalesced.reset();
  return none();
}

}  // namespace

CollectiveSite::CollectiveSite(Reference collective)
    : record(std::move(collective)),
      group_at(place_in(record.get(), "group_at")),
      array_at(place_in(record.get(), "array_at")),
      peer_at(place_in(record.get(), "peer_at")),
      work_of(field_of(record.get(), "work_of")) {}

Reference exchange_intent(Reference intent) {
  return Reference(std::exchange(current_intent, intent.release()));
}

bool Launch::begin(const CollectiveSite& site, PyObject* arguments, PyObject* keywords) {
  if (known_calls == nullptr) return true;
  const Reference facts = facts_of(site, arguments, keywords);
  const Reference description = facts ? description_of(facts.get()) : Reference();
  if (!description) return false;
  // As `Description` in comm/collectives.py.
  const char* const text = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(description.get(), 0), nullptr);
  PyObject* const sequence = PyTuple_GetItem(description.get(), 1);
  PyObject* const flight = PyTuple_GetItem(description.get(), 2);
  if (text == nullptr) return false;
  std::string numbered = text;
  if (!is_none(sequence)) {
    const Reference number(PyIter_Next(sequence));
    if (!number) return false;
    (numbered += " seq=") += std::to_string(PyLong_AsLongLong(number.get()));
  }
  on_host_ = !is_none(flight);
  if (on_host_) flight_ = static_cast<FlightKind>(PyLong_AsLongLong(flight));
  const bool has_options = !site.work_of && site.peer_at < 0;
  if (on_host_ && flight_ == FlightKind::plain && has_options && is_synchronous(arguments, keywords))
    flight_ = FlightKind::awaited;
  if (PyErr_Occurred() != nullptr) return false;

  site_ = &site;
  if (current_intent == nullptr) mark_caller_of_collective();
  span_ = start_range(numbered.c_str());
  // Gloo's thread wakes inside the call. With no core to spare it takes this one, which is no overlap.
  if (on_host_) blocked_ = start_range("blocked");
  lacks_work = lacks_work || (on_host_ && site.work_of);
  return true;
}

bool Launch::end(PyObject* result) {
  if (site_ == nullptr) return true;
  if (!on_host_) {
    coalesced ? coalesced->push_back(span_) : end_range(span_);
    return true;
  }
  end_range(blocked_);
  Reference work = Reference::to(or_none(result));
  if (site_->work_of) {
    lacks_work = false;
    work = Reference(PyObject_CallFunctionObjArgs(site_->work_of.get(), work.get(), nullptr));
  }
  work && !is_none(work.get()) ? follow(work.get(), span_, flight_) : end_range(span_);
  return static_cast<bool>(work);
}

std::span<PyMethodDef> collective_functions() {
  static PyMethodDef functions[] = {
      built_in<set_up_collectives>("set_up_collectives"),
      built_in<bytes_sent>("bytes_sent"),
      built_in<intent>("current_intent"),
      built_in<awaits_work>("awaits_work"),
      built_in<begin_coalescing>("begin_coalescing"),
      built_in<end_coalescing>("end_coalescing"),
      built_in<forget_coalescing>("forget_coalescing"),
  };
  return functions;
}

}  // namespace ampscope::shim
