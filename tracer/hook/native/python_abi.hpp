// The few functions of CPython that this library calls. Every interpreter from 3.9 exports them.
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

extern PyObject _Py_NoneStruct;  // NOLINT(bugprone-reserved-identifier)
extern PyObject _Py_TrueStruct;  // NOLINT(bugprone-reserved-identifier)
extern PyObject PyFunction_Type;
extern PyObject PyList_Type;
extern PyObject PyTuple_Type;
extern PyObject PyUnicode_Type;
extern PyObject* PyExc_AttributeError;
extern PyObject* PyExc_Exception;
extern PyObject* PyExc_KeyError;
extern PyObject* PyExc_RecursionError;
extern PyObject* PyExc_RuntimeError;
extern PyObject* PyExc_StopIteration;
extern PyObject* PyExc_TypeError;

void Py_IncRef(PyObject* object);
void Py_DecRef(PyObject* object);
PyObject* Py_BuildValue(const char* format, ...);
PyObject* PyBool_FromLong(long value);
PyObject* PyCFunction_NewEx(PyMethodDef* definition, PyObject* self, PyObject* module);
PyObject* PyDict_GetItem(PyObject* dictionary, PyObject* key);
PyObject* PyDict_GetItemString(PyObject* dictionary, const char* key);
PyObject* PyDict_New();
int PyDict_Next(PyObject* dictionary, std::ptrdiff_t* place, PyObject** key, PyObject** value);
int PyDict_SetItem(PyObject* dictionary, PyObject* key, PyObject* value);
void PyErr_Clear();
int PyErr_ExceptionMatches(PyObject* type);
void PyErr_Fetch(PyObject** type, PyObject** value, PyObject** traceback);
PyObject* PyErr_Format(PyObject* type, const char* format, ...);
void PyErr_NormalizeException(PyObject** type, PyObject** value, PyObject** traceback);
PyObject* PyErr_Occurred();
void PyErr_Restore(PyObject* type, PyObject* value, PyObject* traceback);
PyObject* PyEval_GetFrame();
int PyException_SetTraceback(PyObject* exception, PyObject* traceback);
PyObject* PyFrame_GetBack(PyObject* frame);
PyObject* PyFrame_GetCode(PyObject* frame);
int PyFrame_GetLineNumber(PyObject* frame);
/// These two are null in 3.9.
[[gnu::weak]] int PyGC_Disable();
[[gnu::weak]] int PyGC_Enable();
PyObject* PyInstanceMethod_New(PyObject* function);
PyObject* PyIter_Next(PyObject* iterator);
long long PyLong_AsLongLong(PyObject* number);
unsigned long long PyLong_AsUnsignedLongLong(PyObject* number);
void* PyLong_AsVoidPtr(PyObject* number);
PyObject* PyLong_FromLongLong(long long value);
PyObject* PyLong_FromUnsignedLongLong(unsigned long long value);
PyObject* PyLong_FromVoidPtr(void* pointer);
PyObject* PyObject_Call(PyObject* function, PyObject* arguments, PyObject* keywords);
PyObject* PyObject_CallFunctionObjArgs(PyObject* function, ...);
PyObject* PyObject_CallMethodObjArgs(PyObject* object, PyObject* name, ...);
PyObject* PyObject_GetAttr(PyObject* object, PyObject* name);
PyObject* PyObject_GetAttrString(PyObject* object, const char* name);
PyObject* PyObject_GetItem(PyObject* object, PyObject* key);
int PyObject_IsInstance(PyObject* object, PyObject* type);
int PyObject_SetAttrString(PyObject* object, const char* name, PyObject* value);
PyObject* PyObject_Type(PyObject* object);
PyObject* PySequence_Concat(PyObject* left, PyObject* right);
PyObject* PySequence_GetItem(PyObject* sequence, std::ptrdiff_t index);
std::ptrdiff_t PySequence_Size(PyObject* sequence);
PyObject* PyTuple_GetItem(PyObject* tuple, std::ptrdiff_t index);
PyObject* PyTuple_New(std::ptrdiff_t size);
PyObject* PyTuple_Pack(std::ptrdiff_t size, ...);
int PyTuple_SetItem(PyObject* tuple, std::ptrdiff_t index, PyObject* item);
std::ptrdiff_t PyTuple_Size(PyObject* tuple);
int PyType_IsSubtype(PyObject* type, PyObject* base);
const char* PyUnicode_AsUTF8AndSize(PyObject* text, std::ptrdiff_t* size);
PyObject* PyUnicode_FromStringAndSize(const char* text, std::ptrdiff_t size);
PyObject* PyUnicode_InternFromString(const char* text);
PyObject* PyWeakref_NewRef(PyObject* object, PyObject* callback);
}

namespace ampscope::shim {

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

inline bool is_none(PyObject* object) { return object == &_Py_NoneStruct; }

inline bool is_a(PyObject* object, PyObject* type) {
  return PyType_IsSubtype(Reference(PyObject_Type(object)).get(), type) != 0;
}

/// Empty, with no error set, for None.
inline Reference field_of(PyObject* record, const char* name) {
  Reference value(PyObject_GetAttrString(record, name));
  return value && !is_none(value.get()) ? std::move(value) : Reference();
}

/// An error that is taken out of the interpreter, so that Python can be called before it is put back.
class HeldError {
 public:
  HeldError() = default;
  static HeldError take() {
    PyObject* parts[3] = {};
    PyErr_Fetch(&parts[0], &parts[1], &parts[2]);
    PyErr_NormalizeException(&parts[0], &parts[1], &parts[2]);
    if (parts[1] != nullptr && parts[2] != nullptr) PyException_SetTraceback(parts[1], parts[2]);
    HeldError error;
    error.type_ = Reference(parts[0]);
    error.value_ = Reference(parts[1]);
    error.traceback_ = Reference(parts[2]);
    return error;
  }

  explicit operator bool() const { return static_cast<bool>(type_); }
  PyObject* exception() const { return value_.get(); }
  void raise() { PyErr_Restore(type_.release(), value_.release(), traceback_.release()); }

 private:
  Reference type_;
  Reference value_;
  Reference traceback_;
};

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
