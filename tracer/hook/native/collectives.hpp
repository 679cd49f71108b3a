// Writes down a collective's call with its group, size and type, and what this thread is sending it for.
//
// A job makes the same few calls in every step. So Python describes each distinct one once, and here its
// facts only serve to find that description.
#pragma once

#include <span>

#include "annotating.hpp"
#include "flights.hpp"
#include "python_abi.hpp"

namespace ampscope::shim {

/// A `Collective` of core/probes.py, which describes the fields.
struct CollectiveSite {
  explicit CollectiveSite(Reference collective);

  Reference record;
  std::ptrdiff_t group_at = 0;
  std::ptrdiff_t array_at = 0;
  std::ptrdiff_t peer_at = 0;
  Reference work_of;
};

/// Makes `intent` this thread's, and returns the one that was.
Reference exchange_intent(Reference intent);

/// A collective whose call is under way. Its functions return false with Python's error set.
class Launch {
 public:
  bool begin(const CollectiveSite& site, PyObject* arguments, PyObject* keywords);
  /// `result` is null if the call raised.
  bool end(PyObject* result);

 private:
  const CollectiveSite* site_ = nullptr;
  Span span_ = 0;
  Span blocked_ = 0;
  bool on_host_ = false;
  FlightKind flight_ = FlightKind::plain;
};

std::span<PyMethodDef> collective_functions();

}  // namespace ampscope::shim
