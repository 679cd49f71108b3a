// All of this runs under the GIL. A recipe may let go of it, and `busy_thread` covers that time.
#include "routine.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <string>
#include <vector>

#include "annotating.hpp"
#include "flights.hpp"

namespace ampscope::shim {
namespace {

enum class Operation { enter, leave, unwind, require, start, end, follow, apply };
enum class Source { nothing, arguments, keywords, result, call };

struct Instruction {
  Operation operation = Operation::apply;
  Source source = Source::nothing;
  /// Its recipe, among the routine's functions.
  std::size_t first_function = 0;
  std::size_t function_count = 0;
  Reference object;
  long long slot = 0;
  unsigned long long number = 0;
  std::string text;
};

struct Call {
  Reference arguments;
  Reference keywords;
  /// Borrowed, while the call is being left.
  PyObject* result = nullptr;
};

/// Keeps what a signal's handler has raised, such as KeyboardInterrupt, until the moment's instructions have
/// run.
class Interrupt {
 public:
  /// The hook's own Python is shielded, so only a handler's error has a traceback. False for any other error.
  bool take() {
    std::array<PyObject*, 3> parts{};
    PyErr_Fetch(parts.data(), &parts[1], &parts[2]);
    const bool is_interrupt = parts[2] != nullptr;
    if (is_interrupt && parts_[0] == nullptr) std::swap(parts, parts_);
    std::ranges::for_each(parts, Py_DecRef);
    return is_interrupt;
  }

  bool raise_again() {
    if (parts_[0] == nullptr) return false;
    PyErr_Restore(parts_[0], parts_[1], parts_[2]);
    return true;
  }

 private:
  std::array<PyObject*, 3> parts_{};
};

class Routine {
 public:
  /// The program is a tuple of instructions. Null, with Python's error set, if it is malformed.
  static std::unique_ptr<Routine> parse(PyObject* program) {
    auto routine = std::make_unique<Routine>();
    for (std::ptrdiff_t index = 0; index < PyTuple_Size(program); ++index) {
      if (!routine->add(PyTuple_GetItem(program, index))) return nullptr;
    }
    return PyErr_Occurred() == nullptr ? std::move(routine) : nullptr;
  }

  void run(long long steps) { steps_left_ = program_.empty() ? 0 : steps; }

  PyObject* enter(PyObject* watcher, PyObject* arguments, PyObject* keywords) {
    if (!expects(Operation::enter) || program_[next_].object.get() != watcher) return none();
    const long long slot = program_[next_].slot;
    Call call{Reference::to(arguments), Reference::to(keywords)};
    Interrupt interrupt;
    const bool fits = perform(call, interrupt);
    if (fits && slot >= 0) calls_[slot] = std::move(call);
    if (interrupt.raise_again()) return nullptr;
    return fits ? PyLong_FromLongLong(slot) : none();
  }

  PyObject* leave(Operation way, long long slot, PyObject* result) {
    if (slot < 0) return PyBool_FromLong(1);
    if (!expects(way) || program_[next_].slot != slot) return PyBool_FromLong(0);
    Interrupt interrupt;
    calls_[slot].result = result;
    const bool fits = perform(calls_[slot], interrupt);
    // Letting go of the arguments may run the job's code, which may hand over.
    const Call left = fits ? std::exchange(calls_[slot], {}) : Call{};
    return interrupt.raise_again() ? nullptr : PyBool_FromLong(fits);
  }

  /// How many instructions of the step under way have run, or the thread that is running some now.
  PyObject* stop() {
    steps_left_ = 0;
    if (busy_thread_ != 0) return Py_BuildValue("(OK)", &_Py_NoneStruct, busy_thread_);
    return Py_BuildValue("(nO)", static_cast<std::ptrdiff_t>(std::exchange(next_, 0)), &_Py_NoneStruct);
  }

  PyObject* span(std::size_t slot) const {
    return slot < spans_.size() ? PyLong_FromUnsignedLongLong(spans_[slot]) : none();
  }

  PyObject* take_open_call(std::size_t slot) {
    if (slot >= calls_.size() || !calls_[slot].arguments) return none();
    const Call call = std::move(calls_[slot]);
    return Py_BuildValue("(OO)", call.arguments.get(), call.keywords.get());
  }

 private:
  bool add(PyObject* fields) {
    Instruction& added = program_.emplace_back();
    int operation = 0;
    int source = 0;
    PyObject* functions = nullptr;
    PyObject* object = nullptr;
    const char* text = nullptr;
    if (PyArg_ParseTuple(fields, "i(iO)OLKs", &operation, &source, &functions, &object, &added.slot,
                         &added.number, &text) == 0)
      return false;
    added.operation = static_cast<Operation>(operation);
    added.source = static_cast<Source>(source);
    added.object = Reference::to(object);
    added.text = text;
    added.first_function = functions_.size();
    for (std::ptrdiff_t index = 0; index < PyTuple_Size(functions); ++index)
      functions_.push_back(Reference::to(PyTuple_GetItem(functions, index)));
    added.function_count = functions_.size() - added.first_function;
    const auto slots = static_cast<std::size_t>(added.slot + 1);
    if (added.operation == Operation::enter && slots > calls_.size()) calls_.resize(slots);
    if (added.operation == Operation::start && slots > spans_.size()) spans_.resize(slots);
    return true;
  }

  bool expects(Operation operation) const {
    return steps_left_ > 0 && busy_thread_ == 0 && program_[next_].operation == operation &&
           program_[next_].number == ::pthread_self();
  }

  /// Runs the instructions up to the next call or return, unless one of its requirements is not met.
  bool perform(const Call& call, Interrupt& interrupt) {
    busy_thread_ = ::pthread_self();
    std::size_t index = next_ + 1;
    bool fits = true;
    for (; fits && index < program_.size() && program_[index].operation > Operation::unwind; ++index) {
      fits = execute(program_[index], call);
      if (PyErr_Occurred() == nullptr) continue;
      // A requirement that cannot be worked out is merely not met.
      if (!fits && PyErr_ExceptionMatches(PyExc_LookupError) != 0) {
        PyErr_Clear();
      } else if (!interrupt.take() && fits && !std::exchange(has_failed_, true)) {
        mark(
            "note id=hook_failed "
            "message=parts%20of%20the%20Python%20hook%20failed%20in%20a%20repeated%20step");
      }
    }
    if (fits) next_ = index < program_.size() ? index : 0;
    if (fits && next_ == 0) --steps_left_;
    busy_thread_ = 0;
    return fits;
  }

  bool execute(const Instruction& instruction, const Call& call) {
    switch (instruction.operation) {
      case Operation::require: {
        const Reference value = evaluate(instruction, call);
        return value && PyObject_RichCompareBool(value.get(), instruction.object.get(), kPyEqual) == 1;
      }
      case Operation::start:
        spans_[instruction.slot] = start_range(text_of(instruction, call));
        break;
      case Operation::end:
        end_range(spans_[instruction.slot]);
        break;
      case Operation::follow:
        if (call.result == &_Py_NoneStruct) {
          end_range(spans_[instruction.slot]);
        } else {
          follow(call.result, spans_[instruction.slot], static_cast<FlightKind>(instruction.number));
        }
        break;
      default:
        evaluate(instruction, call);
    }
    return true;
  }

  /// Null if a function raised.
  Reference evaluate(const Instruction& instruction, const Call& call) const {
    const auto functions =
        std::span(functions_).subspan(instruction.first_function, instruction.function_count);
    if (functions.empty()) return {};
    PyObject* const input = instruction.source == Source::arguments  ? call.arguments.get()
                            : instruction.source == Source::keywords ? call.keywords.get()
                            : instruction.source == Source::result   ? call.result
                                                                     : nullptr;
    Reference value(instruction.source == Source::call
                        ? PyObject_Call(functions.front().get(), call.arguments.get(), call.keywords.get())
                        : PyObject_CallFunctionObjArgs(functions.front().get(), input, nullptr));
    for (const Reference& function : functions.subspan(1)) {
      if (value) value = Reference(PyObject_CallFunctionObjArgs(function.get(), value.get(), nullptr));
    }
    return value;
  }

  const char* text_of(const Instruction& instruction, const Call& call) {
    if (instruction.function_count == 0) return instruction.text.c_str();
    const Reference number = evaluate(instruction, call);
    char digits[24];
    char* const last =
        std::to_chars(digits, std::end(digits), number ? PyLong_AsLongLong(number.get()) : -1).ptr;
    return text_.assign(instruction.text).append(digits, last).c_str();
  }

  long long steps_left_ = 0;
  unsigned long long busy_thread_ = 0;
  std::size_t next_ = 0;
  bool has_failed_ = false;
  std::vector<Instruction> program_;
  std::vector<Reference> functions_;
  std::vector<Call> calls_;
  std::vector<Span> spans_;
  std::string text_;
};

// Never destroyed at exit, since Python has ended by then.
Routine* routine = new Routine;

PyObject* load(PyObject* program) {
  std::unique_ptr<Routine> parsed = Routine::parse(program);
  if (!parsed) return nullptr;
  delete std::exchange(routine, parsed.release());
  return none();
}

/// For a forked child, which must not release what its parent's calls hold.
PyObject* forget() {
  routine = new Routine;
  return none();
}

PyObject* run(PyObject* steps) {
  routine->run(PyLong_AsLongLong(steps));
  return PyErr_Occurred() == nullptr ? none() : nullptr;
}

PyObject* enter(PyObject* watcher, PyObject* arguments, PyObject* keywords) {
  return routine->enter(watcher, arguments, keywords);
}

PyObject* leave(PyObject* slot, PyObject* result) {
  return routine->leave(Operation::leave, PyLong_AsLongLong(slot), result);
}

PyObject* unwind(PyObject* slot) {
  return routine->leave(Operation::unwind, PyLong_AsLongLong(slot), &_Py_NoneStruct);
}

PyObject* stop() { return routine->stop(); }
PyObject* span(PyObject* slot) { return routine->span(PyLong_AsLongLong(slot)); }
PyObject* take_open_call(PyObject* slot) { return routine->take_open_call(PyLong_AsLongLong(slot)); }

}  // namespace

std::span<PyMethodDef> routine_functions() {
  static PyMethodDef functions[] = {
      built_in<load>("load_routine"),
      built_in<forget>("forget_routine"),
      built_in<run>("run_routine"),
      built_in<stop>("stop_routine"),
      built_in<enter>("enter"),
      built_in<leave>("leave"),
      built_in<unwind>("unwind"),
      built_in<span>("span_in_slot"),
      built_in<take_open_call>("take_open_call"),
  };
  return functions;
}

}  // namespace ampscope::shim
