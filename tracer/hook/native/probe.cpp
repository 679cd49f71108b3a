#include "probe.hpp"

#include "phases.hpp"

namespace ampscope::shim {
namespace {

/// They last as long as the process.
PyObject* note_failure = nullptr;
PyObject* set_compiler = nullptr;

bool is_suspended = false;
thread_local bool inner_calls_hidden = false;

/// Dynamo takes over every Python frame that runs under a compiled function. This keeps it from the hook's.
class CompilerOff {
 public:
  CompilerOff() {
    if (set_compiler != nullptr) callback_ = call_with(&_Py_NoneStruct);
  }
  CompilerOff(const CompilerOff&) = delete;
  CompilerOff& operator=(const CompilerOff&) = delete;
  ~CompilerOff() {
    if (callback_ && !is_none(callback_.get())) call_with(callback_.get());
  }

 private:
  static Reference call_with(PyObject* callback) {
    Reference previous(PyObject_CallFunctionObjArgs(set_compiler, callback, nullptr));
    if (!previous) PyErr_Clear();
    return previous;
  }

  Reference callback_;
};

bool is_set(PyObject* record, const char* name) { return field_of(record, name).get() == &_Py_TrueStruct; }

PyObject* on_failure(PyObject* function) {
  note_failure = Reference::to(function).release();
  return none();
}

PyObject* use_compiler_switch(PyObject* function) {
  set_compiler = Reference::to(function).release();
  return none();
}

PyObject* suspend_probes(PyObject* suspended) {
  is_suspended = suspended == &_Py_TrueStruct;
  return none();
}

PyObject* hide_inner_calls(PyObject* hidden) {
  return PyBool_FromLong(std::exchange(inner_calls_hidden, hidden == &_Py_TrueStruct));
}

}  // namespace

Probe::Probe(PyObject* target_name, PyObject* record)
    : name(Reference::to(target_name)),
      intent(field_of(record, "intent")),
      intent_of(field_of(record, "intent_of")),
      waits(is_set(record, "waits")),
      watcher(field_of(record, "watcher")),
      on_error(field_of(record, "on_error")),
      outermost(is_set(record, "outermost")),
      tells_function(is_set(record, "tells_function")) {
  if (Reference site = field_of(record, "collective")) collective.emplace(std::move(site));
  const Reference own_phase = field_of(record, "phase");
  if (const char* const text = own_phase ? PyUnicode_AsUTF8AndSize(own_phase.get(), nullptr) : nullptr)
    phase = text;
}

bool Probe::is_idle() const { return is_suspended || (outermost && inner_calls_hidden); }

ProbedCall::ProbedCall(const Probe& probe, PyObject* function, PyObject* arguments, PyObject* keywords)
    : probe_(probe), arguments_(Reference::to(arguments)), keywords_(keywords) {
  if (probe.intent) outer_intent_ = exchange_intent(Reference::to(probe.intent.get()));
  if (probe.intent_of || probe.watcher || probe.collective) {
    const CompilerOff compiler_off;
    if (probe.intent_of) {
      Reference intent(PyObject_Call(probe.intent_of.get(), arguments, keywords));
      contain(static_cast<bool>(intent));
      if (intent && !is_none(intent.get())) outer_intent_ = exchange_intent(std::move(intent));
    }
    if (probe.watcher && may_proceed()) begin_watch(function);
    if (probe.collective && may_proceed()) contain(launch_.begin(*probe.collective, arguments, keywords));
  }
  if (!probe.phase.empty()) begin_phase(probe.phase);
  if (probe.waits && PyTuple_Size(arguments) > 0 && is_in_flight(PyTuple_GetItem(arguments, 0)))
    blocked_ = start_range("blocked");
}

PyObject* ProbedCall::finish(PyObject* own_result) {
  Reference result(own_result);
  HeldError error = result || !may_proceed() ? HeldError() : HeldError::take();
  if (blocked_) {
    end_range(*blocked_);
    waited_for(PyTuple_GetItem(arguments(), 0));
  }
  if (!probe_.phase.empty()) end_phase();
  if (watch_ || probe_.collective || (error && probe_.on_error)) {
    const CompilerOff compiler_off;
    contain(launch_.end(result.get()));
    if (watch_) end_watch(result);
    if (error && probe_.on_error) {
      const Reference done(PyObject_CallFunctionObjArgs(probe_.on_error.get(), error.exception(), nullptr));
      contain(static_cast<bool>(done));
    }
  }
  if (outer_intent_) exchange_intent(std::move(*outer_intent_));

  if (!error && !jobs_error_) return result.release();
  result = {};
  (jobs_error_ ? jobs_error_ : error).raise();
  return nullptr;
}

void ProbedCall::begin_watch(PyObject* function) {
  Reference given = Reference::to(arguments());
  if (probe_.tells_function) {
    const Reference first(PyTuple_Pack(1, function));
    given = Reference(first ? PySequence_Concat(first.get(), arguments()) : nullptr);
  }
  Reference watch(given ? PyObject_Call(probe_.watcher.get(), given.get(), keywords_) : nullptr);
  Reference yielded(watch && !is_none(watch.get()) ? PyIter_Next(watch.get()) : nullptr);
  if (!yielded) return contain(PyErr_Occurred() == nullptr);
  watch_ = std::move(watch);
  if (!is_none(yielded.get()) && is_a(yielded.get(), &PyTuple_Type)) arguments_ = std::move(yielded);
}

void ProbedCall::end_watch(Reference& result) {
  static PyObject* const send = PyUnicode_InternFromString("send");
  static PyObject* const close = PyUnicode_InternFromString("close");
  const Reference watch = std::move(watch_);
  if (!result)
    return contain(static_cast<bool>(Reference(PyObject_CallMethodObjArgs(watch.get(), close, nullptr))));
  if (Reference replacement{PyObject_CallMethodObjArgs(watch.get(), send, result.get(), nullptr)}) {
    result = std::move(replacement);
  } else if (PyErr_ExceptionMatches(PyExc_StopIteration) != 0) {
    PyErr_Clear();
  } else {
    contain(false);
  }
}

/// Python runs the job's signal handlers in whatever code is running. `note_failure` raises their errors
/// again.
void ProbedCall::contain(bool succeeded) {
  if (succeeded) return;
  if (PyErr_ExceptionMatches(PyExc_Exception) != 0) {
    const HeldError error = HeldError::take();
    if (Reference(PyObject_CallFunctionObjArgs(note_failure, probe_.name.get(), error.exception(), nullptr)))
      return;
    // The job is near its limit, and will find that out for itself if it goes deeper.
    if (PyErr_ExceptionMatches(PyExc_RecursionError) != 0) return PyErr_Clear();
  }
  jobs_error_ = HeldError::take();
}

std::span<PyMethodDef> probe_functions() {
  static PyMethodDef functions[] = {
      built_in<on_failure>("on_failure"),
      built_in<use_compiler_switch>("use_compiler_switch"),
      built_in<suspend_probes>("suspend_probes"),
      built_in<hide_inner_calls>("hide_inner_calls"),
  };
  return functions;
}

}  // namespace ampscope::shim
