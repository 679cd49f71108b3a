// What the hook does around one call of a patched function.
//
// Every probe is this same code. A `Probe` of core/probes.py says which of its parts a target uses. No error
// of the hook's reaches the job: it becomes a note, and the call goes on.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "collectives.hpp"
#include "python_abi.hpp"

namespace ampscope::shim {

struct Probe {
  /// Check PyErr_Occurred() afterwards.
  Probe(PyObject* target_name, PyObject* record);

  /// Whether a call needs no more than the function itself. Most calls of modules are such.
  bool is_idle() const;

  Reference name;
  std::string phase;
  Reference intent;
  Reference intent_of;
  std::optional<CollectiveSite> collective;
  bool waits = false;
  Reference watcher;
  Reference on_error;
  bool outermost = false;
  bool tells_function = false;
};

/// One call under a probe.
class ProbedCall {
 public:
  /// `keywords` may be null.
  ProbedCall(const Probe& probe, PyObject* function, PyObject* arguments, PyObject* keywords);

  /// False if the function must not be called, because one of the job's signal handlers has raised.
  bool may_proceed() const { return !jobs_error_; }
  /// Those to call it with, which a watcher may have replaced.
  PyObject* arguments() const { return arguments_.get(); }

  /// Takes the function's result, or null with its error set, and gives what the job gets in the same way.
  PyObject* finish(PyObject* result);

 private:
  void begin_watch(PyObject* function);
  void end_watch(Reference& result);
  void contain(bool succeeded);

  const Probe& probe_;
  Reference arguments_;
  PyObject* keywords_;
  Reference watch_;
  std::optional<Reference> outer_intent_;
  Launch launch_;
  std::optional<Span> blocked_;
  HeldError jobs_error_;
};

std::span<PyMethodDef> probe_functions();

}  // namespace ampscope::shim
