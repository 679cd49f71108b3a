#include "flights.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

namespace ampscope::shim {
namespace {

constexpr std::size_t kMostInFlight = 10'000;

struct Flight {
  Reference work;
  Span span = 0;
  long long ticket = 0;
  FlightKind kind = FlightKind::plain;
};

/// The mutex is for a Python without a GIL. Nothing calls Python under it, which letting go of a Work would.
struct Flights {
  std::mutex mutex;
  std::vector<Flight> open;
  long long tickets = 0;
  std::optional<Span> blocked;
  std::atomic<long long> callbacks_due = 0;

  bool has_bucket() const { return std::ranges::count(open, FlightKind::bucket, &Flight::kind) > 0; }
  void unblock() {
    if (blocked) end_range(*std::exchange(blocked, std::nullopt));
  }
};

// Never destroyed, since Python has ended by then.
Flights* flights = new Flights;

/// Ends the first flight that fits, if there is one.
template <typename Fits>
bool land(Fits fits) {
  Flight landed;
  const std::scoped_lock lock(flights->mutex);
  const auto found = std::ranges::find_if(flights->open, fits);
  if (found == flights->open.end()) return false;
  landed = std::move(*found);
  flights->open.erase(found);
  end_range(landed.span);
  if (!flights->has_bucket()) flights->unblock();
  return true;
}

PyObject* completed(PyObject* ticket, PyObject* const* /*future*/, std::ptrdiff_t /*count*/) {
  land([number = PyLong_AsLongLong(ticket)](const Flight& each) { return each.ticket == number; });
  --flights->callbacks_due;
  return none();
}

/// False for a Work that has no future, as Gloo's sends and receives have none.
bool add_callback(PyObject* work, long long ticket) {
  static PyMethodDef definition{"completed", completed};
  static PyObject* const get_future = PyUnicode_InternFromString("get_future");
  static PyObject* const add_done_callback = PyUnicode_InternFromString("add_done_callback");
  const Reference number(PyLong_FromLongLong(ticket));
  const Reference callback(number ? PyCFunction_NewEx(&definition, number.get(), nullptr) : nullptr);
  const Reference future(callback ? PyObject_CallMethodObjArgs(work, get_future, nullptr) : nullptr);
  ++flights->callbacks_due;
  if (future &&
      Reference(PyObject_CallMethodObjArgs(future.get(), add_done_callback, callback.get(), nullptr)))
    return true;
  --flights->callbacks_due;
  PyErr_Clear();
  return false;
}

PyObject* is_work_in_flight(PyObject* work) { return PyBool_FromLong(is_in_flight(work)); }

PyObject* any_in_flight() {
  const std::scoped_lock lock(flights->mutex);
  return PyBool_FromLong(!flights->open.empty());
}

PyObject* work_waited_for(PyObject* work) {
  waited_for(work);
  return none();
}

PyObject* end_flights_between_stages() {
  while (land([](const Flight& each) { return each.kind == FlightKind::between_stages; })) {
  }
  return none();
}

PyObject* block_on_buckets() {
  const std::scoped_lock lock(flights->mutex);
  if (!flights->blocked && flights->has_bucket()) flights->blocked = start_range("blocked");
  return none();
}

PyObject* unblock() {
  const std::scoped_lock lock(flights->mutex);
  flights->unblock();
  return none();
}

PyObject* callbacks_due() { return PyLong_FromLongLong(flights->callbacks_due); }

/// For a forked child, in which the destructor of a Work would wait for threads that it lacks.
PyObject* forget_flights() {
  flights = new Flights;
  return none();
}

}  // namespace

bool is_in_flight(PyObject* work) {
  const std::scoped_lock lock(flights->mutex);
  return std::ranges::any_of(flights->open, [work](const Flight& each) { return each.work.get() == work; });
}

void waited_for(PyObject* work) {
  land([work](const Flight& each) { return each.work.get() == work; });
}

void follow(PyObject* work, Span span, FlightKind kind) {
  Flight dropped;
  std::unique_lock lock(flights->mutex);
  if (flights->open.size() >= kMostInFlight) {
    dropped = std::move(flights->open.front());
    flights->open.erase(flights->open.begin());
    mark(
        "note id=collectives_not_awaited "
        "message=collectives%20were%20never%20waited%20for,%20and%20are%20left%20open");
  }
  const long long ticket = ++flights->tickets;
  flights->open.push_back({Reference::to(work), span, ticket, kind});
  lock.unlock();
  if (kind == FlightKind::awaited || !add_callback(work, ticket) || kind != FlightKind::between_stages)
    return;
  // Its callback will end it, however long after the schedule.
  lock.lock();
  const auto found = std::ranges::find(flights->open, ticket, &Flight::ticket);
  if (found != flights->open.end()) found->kind = FlightKind::plain;
}

std::span<PyMethodDef> flight_functions() {
  static PyMethodDef functions[] = {
      built_in<is_work_in_flight>("is_in_flight"),
      built_in<any_in_flight>("any_in_flight"),
      built_in<work_waited_for>("waited_for"),
      built_in<end_flights_between_stages>("end_flights_between_stages"),
      built_in<block_on_buckets>("block_on_buckets"),
      built_in<unblock>("unblock"),
      built_in<callbacks_due>("callbacks_due"),
      built_in<forget_flights>("forget_flights"),
  };
  return functions;
}

}  // namespace ampscope::shim
