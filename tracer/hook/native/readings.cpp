// A step has hundreds of tensors, and on a CPU the Python around each would cost more than scanning it.
// _native.py says what the functions take.
#include "readings.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "bounds.hpp"

namespace ampscope::shim {
namespace {

// Beyond this, PyTorch's threads make up for its slower loop.
constexpr long long kMostElements = 1 << 20;
constexpr std::ptrdiff_t kMostDimensions = 16;
// The tuple `types` has two classes of tensor, and then a dtype for each FloatType.
constexpr std::ptrdiff_t kFirstDtype = 2;

struct Names {
  PyObject* data_ptr = PyUnicode_InternFromString("data_ptr");
  PyObject* dtype = PyUnicode_InternFromString("dtype");
  PyObject* grad = PyUnicode_InternFromString("grad");
  PyObject* is_contiguous = PyUnicode_InternFromString("is_contiguous");
  PyObject* is_cpu = PyUnicode_InternFromString("is_cpu");
  PyObject* measure = PyUnicode_InternFromString("measure");
  PyObject* numel = PyUnicode_InternFromString("numel");
  PyObject* shape = PyUnicode_InternFromString("shape");
  PyObject* shortcut = PyUnicode_InternFromString("shortcut");
  PyObject* storage_offset = PyUnicode_InternFromString("storage_offset");
  PyObject* stride = PyUnicode_InternFromString("stride");
};

const Names& names() {
  static const Names interned;
  return interned;
}

Reference attribute(PyObject* object, PyObject* name) { return Reference(PyObject_GetAttr(object, name)); }
Reference call(PyObject* object, PyObject* method) {
  return Reference(PyObject_CallMethodObjArgs(object, method, nullptr));
}
/// -1 if the call that should have given it has raised.
long long integer(const Reference& number) { return number ? PyLong_AsLongLong(number.get()) : -1; }

std::optional<std::ptrdiff_t> index_in(PyObject* tuple, PyObject* member) {
  for (std::ptrdiff_t index = 0, size = PyTuple_Size(tuple); index < size; ++index) {
    if (PyTuple_GetItem(tuple, index) == member) return index;
  }
  return std::nullopt;
}

/// Whether the elements fill a block of memory, in whatever order.
bool is_dense(PyObject* tensor) {
  const Reference contiguous = call(tensor, names().is_contiguous);
  if (!contiguous || contiguous.get() == &_Py_TrueStruct) return static_cast<bool>(contiguous);
  const Reference shape = attribute(tensor, names().shape);
  const Reference strides = shape ? call(tensor, names().stride) : Reference();
  const std::ptrdiff_t count = strides ? PyTuple_Size(strides.get()) : -1;
  if (count < 0 || count > kMostDimensions) return false;
  std::array<std::pair<long long, long long>, kMostDimensions> storage;
  const auto dimensions = std::span(storage).first(count);
  for (std::ptrdiff_t index = 0; index < count; ++index) {
    dimensions[index] = {PyLong_AsLongLong(PyTuple_GetItem(strides.get(), index)),
                         PyLong_AsLongLong(PyTuple_GetItem(shape.get(), index))};
  }
  std::ranges::sort(dimensions);
  long long filled = 1;
  for (const auto& [stride, size] : dimensions) {
    if (size > 1 && stride != filled) return false;
    filled *= size;
  }
  return true;
}

/// A storage that has been freed, as FSDP's are, lies at address 0. So its views lie at their own offset.
bool has_storage(PyObject* tensor, long long address) {
  constexpr long long kBeyondAnyOffset = 1LL << 44;
  if (address >= kBeyondAnyOffset) return true;
  const long long offset = address > 0 ? integer(call(tensor, names().storage_offset)) : -1;
  return offset >= 0 && address > 8 * offset;
}

struct Scan {
  Reference dtype;
  long long elements = 0;
  Bounds bounds;
};

/// Nothing unless the tensor is an ordinary small one in host memory. Python's error may then be set.
std::optional<Scan> scan(PyObject* types, PyObject* tensor) {
  if (!index_in(types, Reference(PyObject_Type(tensor)).get())) return std::nullopt;
  if (attribute(tensor, names().is_cpu).get() != &_Py_TrueStruct) return std::nullopt;
  Reference dtype = attribute(tensor, names().dtype);
  const auto place = index_in(types, dtype.get());
  const long long elements = place ? integer(call(tensor, names().numel)) : -1;
  if (!place || elements <= 0 || elements > kMostElements) return std::nullopt;
  const long long address = integer(call(tensor, names().data_ptr));
  if (!has_storage(tensor, address) || !is_dense(tensor)) return std::nullopt;
  const auto type = static_cast<FloatType>(*place - kFirstDtype);
  return Scan{std::move(dtype), elements, bounds_of(reinterpret_cast<const void*>(address), elements, type)};
}

/// PyTorch raises for a tensor that is sparse or one of torch.func's. False for the like of an interrupt.
bool forget_refusal() {
  if (PyErr_Occurred() == nullptr) return true;
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) return false;
  PyErr_Clear();
  return true;
}

PyObject* host_bounds(PyObject* types, PyObject* tensor) {
  if (const auto found = scan(types, tensor))
    return Py_BuildValue("dd", found->bounds.least, found->bounds.greatest);
  return forget_refusal() ? none() : nullptr;
}

bool append_reading(PyObject* shortcut, PyObject* site, PyObject* tensor, PyObject* differentiable) {
  if (shortcut == &_Py_NoneStruct) return false;
  PyObject* const readings = PyTuple_GetItem(shortcut, 1);
  if (PyList_Size(readings) >= PyLong_AsLongLong(PyTuple_GetItem(shortcut, 2))) return false;
  const auto found = scan(PyTuple_GetItem(shortcut, 0), tensor);
  if (!found) return false;
  const Reference reading(Py_BuildValue("OOOOL(dd)", site, PyTuple_GetItem(shortcut, 3), found->dtype.get(),
                                        differentiable, found->elements, found->bounds.least,
                                        found->bounds.greatest));
  return reading && PyList_Append(readings, reading.get()) == 0;
}

PyObject* read(PyObject* locator, PyObject* site, PyObject* tensor, PyObject* differentiable) {
  if (tensor == &_Py_NoneStruct) return none();
  const Reference shortcut = attribute(locator, names().shortcut);
  if (shortcut && append_reading(shortcut.get(), site, tensor, differentiable)) return none();
  if (!forget_refusal()) return nullptr;
  return PyObject_CallMethodObjArgs(locator, names().measure, site, tensor, nullptr);
}

PyObject* read_results(PyObject* locator, PyObject* site, PyObject* results, PyObject* /*given*/) {
  PyObject* last = nullptr;
  for (std::ptrdiff_t index = 0; index < PyTuple_Size(results); ++index) {
    PyObject* const gradient = PyTuple_GetItem(results, index);
    // A sum passes the same tensor to both its terms.
    if (gradient != std::exchange(last, gradient) &&
        !Reference(read(locator, site, gradient, &_Py_FalseStruct)))
      return nullptr;
  }
  return forget_refusal() ? none() : nullptr;
}

PyObject* read_weight_gradient(PyObject* locator, PyObject* site, PyObject* weight) {
  if (const Reference gradient = attribute(weight, names().grad))
    return read(locator, site, gradient.get(), &_Py_FalseStruct);
  return forget_refusal() ? none() : nullptr;
}

}  // namespace

std::span<PyMethodDef> reading_functions() {
  static PyMethodDef functions[] = {
      built_in<host_bounds>("host_bounds"),
      built_in<read>("read"),
      built_in<read_results>("read_results"),
      built_in<read_weight_gradient>("read_weight_gradient"),
  };
  return functions;
}

}  // namespace ampscope::shim
