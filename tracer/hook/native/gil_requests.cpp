#include "gil_requests.hpp"

#include <pthread.h>

#include <mutex>

// The private ones are called only in the releases that are known to have them in this form.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
[[gnu::weak]] unsigned long _PyEval_GetSwitchInterval();
[[gnu::weak]] void _PyEval_SetSwitchInterval(unsigned long microseconds);
[[gnu::weak]] int _PyEval_AddPendingCall(void* interpreter, int (*function)(void*), void* argument,
                                         int for_main_thread);
void* PyInterpreterState_Main();
int Py_AddPendingCall(int (*function)(void*), void* argument);
}
// NOLINTEND(bugprone-reserved-identifier)

namespace ampscope::shim {
namespace {

/// An odd number of microseconds, which tells it from any that the job sets meanwhile.
constexpr unsigned long kShortInterval = 47;

/// Python 3.13 and 3.14 do not reset the lock of their pending calls in a forked child, which would wait
/// for it for ever. So no fork happens during a request.
std::mutex requesting;

}  // namespace

GilRequest::GilRequest(int python_minor, void (*answer)()) : python_minor_(python_minor), answer_(answer) {
  const auto unlock = [] { requesting.unlock(); };
  [[maybe_unused]] static const int once = ::pthread_atfork([] { requesting.lock(); }, unlock, unlock);
}

/// Until 3.11, a pending call from another thread does not interrupt the interpreter, and in 3.12 only one
/// for any thread does. From 3.12 on, the switch interval cannot be set without the GIL.
void GilRequest::make() {
  const std::lock_guard lock(requesting);
  made_at_ = std::chrono::steady_clock::now();
  if (python_minor_ <= 11) {
    if (_PyEval_SetSwitchInterval == nullptr) return;
    jobs_interval_ = _PyEval_GetSwitchInterval();
    _PyEval_SetSwitchInterval(kShortInterval);
  } else if (!is_queued_.exchange(true)) {
    const bool for_any_thread = python_minor_ <= 14 && _PyEval_AddPendingCall != nullptr;
    if ((for_any_thread ? _PyEval_AddPendingCall(PyInterpreterState_Main(), call_answer, this, 0)
                        : Py_AddPendingCall(call_answer, this)) != 0)
      is_queued_ = false;
  }
}

void GilRequest::withdraw() {
  const unsigned long interval = jobs_interval_.exchange(0);
  if (interval != 0 && _PyEval_GetSwitchInterval() == kShortInterval) _PyEval_SetSwitchInterval(interval);
}

int GilRequest::call_answer(void* self) {
  auto* const request = static_cast<GilRequest*>(self);
  request->is_queued_ = false;
  request->answer_();
  return 0;
}

}  // namespace ampscope::shim
