// Collectives that the host times, from their launch until they complete or have been waited for.
#pragma once

#include <span>

#include "annotating.hpp"
#include "python_abi.hpp"

namespace ampscope::shim {

/// As `Flight` in core/native.py, which describes them.
enum class FlightKind { plain, bucket, awaited, between_stages };

/// Ends the span when c10d's `work` does.
void follow(PyObject* work, Span span, FlightKind kind);

bool is_in_flight(PyObject* work);
/// The job's wait for it has returned, so it has completed whether or not it could say so.
void waited_for(PyObject* work);

std::span<PyMethodDef> flight_functions();

}  // namespace ampscope::shim
