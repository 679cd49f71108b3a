// The few functions of CPython's stable ABI that this library calls. The interpreter that loads it has them.
//
// Python.h is not used, because its macros fix the layout of an object, which differs in a free-threaded
// Python. With objects opaque, one build serves every Python from 3.9, and needs no Python to compile.
#pragma once

#include <cstddef>
#include <utility>

extern "C" {

struct PyObject;

/// The function's type is that of METH_FASTCALL.
struct PyMethodDef {
  const char* name;
  PyObject* (*function)(PyObject* self, PyObject* const* arguments, std::ptrdiff_t count);
  int flags = 0x80;
  const char* documentation = nullptr;
};

extern PyObject _Py_NoneStruct;   // NOLINT(bugprone-reserved-identifier)
extern PyObject _Py_TrueStruct;   // NOLINT(bugprone-reserved-identifier)
extern PyObject _Py_FalseStruct;  // NOLINT(bugprone-reserved-identifier)
extern PyObject* PyExc_Exception;
extern PyObject* PyExc_LookupError;
extern PyObject* PyExc_TypeError;

void Py_IncRef(PyObject* object);
void Py_DecRef(PyObject* object);
PyObject* Py_BuildValue(const char* format, ...);
int PyArg_ParseTuple(PyObject* tuple, const char* format, ...);
PyObject* PyBool_FromLong(long value);
PyObject* PyCFunction_NewEx(PyMethodDef* definition, PyObject* self, PyObject* module);
void PyErr_Clear();
int PyErr_ExceptionMatches(PyObject* type);
void PyErr_Fetch(PyObject** type, PyObject** value, PyObject** traceback);
PyObject* PyErr_Format(PyObject* type, const char* format, ...);
PyObject* PyErr_Occurred();
void PyErr_Restore(PyObject* type, PyObject* value, PyObject* traceback);
int PyList_Append(PyObject* list, PyObject* item);
std::ptrdiff_t PyList_Size(PyObject* list);
long long PyLong_AsLongLong(PyObject* number);
unsigned long long PyLong_AsUnsignedLongLong(PyObject* number);
PyObject* PyLong_FromLongLong(long long value);
PyObject* PyLong_FromUnsignedLongLong(unsigned long long value);
PyObject* PyObject_Call(PyObject* function, PyObject* arguments, PyObject* keywords);
PyObject* PyObject_CallFunctionObjArgs(PyObject* function, ...);
PyObject* PyObject_CallMethodObjArgs(PyObject* object, PyObject* name, ...);
PyObject* PyObject_GetAttr(PyObject* object, PyObject* name);
int PyObject_RichCompareBool(PyObject* left, PyObject* right, int operation);
int PyObject_SetAttrString(PyObject* object, const char* name, PyObject* value);
PyObject* PyObject_Type(PyObject* object);
PyObject* PyTuple_GetItem(PyObject* tuple, std::ptrdiff_t index);
std::ptrdiff_t PyTuple_Size(PyObject* tuple);
const char* PyUnicode_AsUTF8AndSize(PyObject* text, std::ptrdiff_t* size);
PyObject* PyUnicode_InternFromString(const char* text);
}

namespace ampscope::shim {

constexpr int kPyEqual = 2;

/// Owns one reference to an object, or none.
class Reference {
 public:
  Reference() = default;
  /// Takes over a new reference, as most of Python's functions return.
  explicit Reference(PyObject* object) : object_(object) {}
  Reference(Reference&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Reference& operator=(Reference&& other) noexcept {
    const Reference dropped(std::exchange(object_, std::exchange(other.object_, nullptr)));
    return *this;
  }
  ~Reference() {
    if (object_ != nullptr) Py_DecRef(object_);
  }

  static Reference to(PyObject* object) {
    Py_IncRef(object);
    return Reference(object);
  }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  PyObject* object_ = nullptr;
};

inline PyObject* none() { return Reference::to(&_Py_NoneStruct).release(); }

/// The entry for a function of so many objects, which Python calls as a built-in one.
template <auto function>
constexpr PyMethodDef built_in(const char* name) {
  constexpr std::size_t kCount = []<typename... Objects>(PyObject* (*)(Objects...)) {
    return sizeof...(Objects);
  }(function);
  return {name, [](PyObject* /*self*/, PyObject* const* arguments, std::ptrdiff_t count) {
            if (count != kCount) return PyErr_Format(PyExc_TypeError, "expected %zu arguments", kCount);
            return [arguments]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
              static_cast<void>(arguments);
              return function(arguments[kIndex]...);
            }(std::make_index_sequence<kCount>());
          }};
}

}  // namespace ampscope::shim
