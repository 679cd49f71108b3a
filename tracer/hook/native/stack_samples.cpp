#include "stack_samples.hpp"

#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <random>
#include <thread>

#include "annotating.hpp"
#include "gil_requests.hpp"
#include "job_frames.hpp"

namespace ampscope::shim {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// A sample costs the job about 0.1 ms, so their number follows the steps and not the clock.
constexpr int kSamplesInAStep = 10;
constexpr Clock::duration kShortestPeriod = 4ms;
constexpr Clock::duration kLongestPeriod = 200ms;
/// A step that never ends must not fill the recording.
constexpr int kMostSamplesInAStep = 2000;
/// Python answers a request for the GIL within microseconds, unless one long operation keeps it.
constexpr Clock::duration kPromptAnswer = 1ms;

enum class Mode { off, on, ending };

/// Reading frames allocates. A collection there would run the job's finalizers, and before Python 3.11.9 it
/// could deadlock sys._current_frames().
class CollectorPause {
 public:
  CollectorPause() : was_enabled_(PyGC_Disable != nullptr && PyGC_Disable() != 0) {}
  CollectorPause(const CollectorPause&) = delete;
  CollectorPause& operator=(const CollectorPause&) = delete;
  ~CollectorPause() {
    if (was_enabled_) PyGC_Enable();
  }

 private:
  bool was_enabled_;
};

void mark_stack(std::string_view frames, Clock::duration span) {
  PyErr_Clear();
  if (frames.empty()) return;
  const std::int64_t nanoseconds = std::chrono::nanoseconds(span).count();
  mark(
      annotate::Message("stack_sample").field("span_ns", nanoseconds).field("frames", frames).text().c_str());
}

/// The GIL guards all but the atomic members.
struct Sampler {
  Reference current_frames;  ///< sys._current_frames
  Reference known_threads;   ///< Those of `threading`, by their ids.
  Reference job;
  JobFrames frames;
  GilRequest request;
  long long resume_opcode;  ///< The instruction with which a function begins, since Python 3.11.

  std::atomic<Mode> mode{Mode::off};
  std::atomic<Clock::time_point> due{};
  Clock::duration period = kLongestPeriod / kSamplesInAStep;
  std::minstd_rand random{static_cast<std::uint32_t>(Clock::now().time_since_epoch().count())};
  bool marks_callers = false;
  pthread_t training_thread{};
  int samples_in_step = 0;
  Clock::time_point step_began;
  Clock::duration last_step = Clock::duration::max();

  void step_begins(bool is_wanted) {
    const Clock::time_point now = Clock::now();
    // The shorter of two steps, so that a stall does not thin out the samples of the next one.
    const Clock::duration step = now - std::exchange(step_began, now);
    const Clock::duration usual = std::min(step, std::exchange(last_step, step));
    if (training_thread != pthread_t{})
      period = std::clamp(usual / kSamplesInAStep, kShortestPeriod, kLongestPeriod);
    training_thread = ::pthread_self();
    samples_in_step = 0;
    if (mode == Mode::ending || (mode == Mode::on) == is_wanted) return;
    due = now + period / 2;
    mode = is_wanted ? Mode::on : Mode::off;
    mode.notify_one();
  }

  bool is_being_entered(PyObject* frame) const {
    const Reference last(PyObject_GetAttrString(frame, "f_lasti"));
    if (!last) return false;
    const long long offset = PyLong_AsLongLong(last.get());
    if (offset < 0) return true;
    const Reference bytes(PyObject_GetAttrString(Reference(PyFrame_GetCode(frame)).get(), "co_code"));
    const Reference opcode(bytes ? PySequence_GetItem(bytes.get(), offset) : nullptr);
    return opcode && PyLong_AsLongLong(opcode.get()) == resume_opcode;
  }

  /// Python answers only after a built-in's call, at the end of a loop, or as it enters a function. That
  /// function has not run yet. After a long operator, such as `in` on a list, its caller may not have either.
  std::string frames_of_running(PyObject* innermost) {
    if (!is_being_entered(innermost)) return frames.text_from(innermost);
    if (Clock::now() - request.made_at() > kPromptAnswer) return {};
    return frames.text_from(Reference(PyFrame_GetBack(innermost)).get());
  }

  /// On a GPU, the backward pass calls Python from autograd's threads, which `threading` does not know.
  std::string frames_in_backward(PyObject* by_thread) {
    PyObject* thread = nullptr;
    PyObject* frame = nullptr;
    for (std::ptrdiff_t place = 0; PyDict_Next(by_thread, &place, &thread, &frame) != 0;) {
      if (PyDict_GetItem(known_threads.get(), thread) != nullptr) continue;
      if (std::string text = frames_of_running(frame); !text.empty()) return text;
    }
    return {};
  }

  /// A sample that is late, as after a call that kept the GIL, stands for all that fell due meanwhile. The
  /// next one keeps its time, or it would always miss what follows that call.
  Clock::duration pass_due_times() {
    const Clock::time_point now = Clock::now();
    const Clock::time_point first = due;
    Clock::time_point next = first + (now - first) / period * period;
    // A fixed period could fall in step with the job's loop, and always miss the same lines.
    while (next <= now) next += period * std::uniform_int_distribution(80, 120)(random) / 100;
    due = next;
    return next - first;
  }

  void sample() {
    const Clock::duration span = pass_due_times();
    if (++samples_in_step == kMostSamplesInAStep) mode = Mode::off;
    const CollectorPause pause;
    const Reference by_thread(PyObject_CallFunctionObjArgs(current_frames.get(), nullptr));
    const Reference thread(by_thread ? PyLong_FromUnsignedLongLong(training_thread) : nullptr);
    PyObject* const frame = thread ? PyDict_GetItem(by_thread.get(), thread.get()) : nullptr;
    if (frame == nullptr) return PyErr_Clear();
    const bool in_backward = field_of(job.get(), "in_backward").get() == &_Py_TrueStruct;
    const std::string text = in_backward ? frames_in_backward(by_thread.get()) : "";
    mark_stack(text.empty() ? frames_of_running(frame) : text, span);
  }
};

/// Never destroyed, since its thread may outlive the interpreter. A forked child has none.
Sampler* sampler = nullptr;

void take_due_sample() {
  if (sampler != nullptr && sampler->mode == Mode::on && Clock::now() >= sampler->due.load())
    sampler->sample();
}

PyObject* set_up_stack_samples(PyObject* current_frames, PyObject* known_threads, PyObject* job,
                               PyObject* hooks_folder, PyObject* python_minor, PyObject* resume_opcode) {
  const char* const folder = PyUnicode_AsUTF8AndSize(hooks_folder, nullptr);
  if (folder == nullptr) return nullptr;
  if (sampler != nullptr) return PyBool_FromLong(0);
  sampler = new Sampler{Reference::to(current_frames),
                        Reference::to(known_threads),
                        Reference::to(job),
                        JobFrames(folder),
                        GilRequest(static_cast<int>(PyLong_AsLongLong(python_minor)), take_due_sample),
                        PyLong_AsLongLong(resume_opcode)};
  return PyBool_FromLong(1);
}

PyObject* sample_stacks_in_step(PyObject* is_allowed, PyObject* with_callers) {
  if (sampler == nullptr) return none();
  // A step that may not be sampled says nothing of the usual pace either.
  if (is_allowed != &_Py_TrueStruct) {
    sampler->marks_callers = false;
    if (sampler->mode == Mode::on) sampler->mode = Mode::off;
    return none();
  }
  // `record` enables our domain in its windows of detail, and other tools while they capture.
  const bool is_wanted = nvtxDomainIsEnabled(annotate::domain()) != 0;
  sampler->marks_callers = is_wanted && with_callers == &_Py_TrueStruct;
  sampler->step_begins(is_wanted);
  return none();
}

PyObject* take_stack_sample() {
  GilRequest::withdraw();
  take_due_sample();
  return none();
}

PyObject* end_stack_samples() {
  if (sampler == nullptr) return none();
  sampler->mode = Mode::ending;
  sampler->mode.notify_one();
  return none();
}

PyObject* forget_stack_samples() {
  sampler = nullptr;
  GilRequest::withdraw();
  return none();
}

}  // namespace

void mark_caller_of_collective() {
  if (sampler == nullptr || !sampler->marks_callers) return;
  const CollectorPause pause;
  if (PyObject* const frame = PyEval_GetFrame()) mark_stack(sampler->frames.text_from(frame), {});
}

std::span<PyMethodDef> stack_sample_functions() {
  static PyMethodDef functions[] = {
      built_in<set_up_stack_samples>("set_up_stack_samples"),
      built_in<sample_stacks_in_step>("sample_stacks_in_step"),
      built_in<take_stack_sample>("take_stack_sample"),
      built_in<end_stack_samples>("end_stack_samples"),
      built_in<forget_stack_samples>("forget_stack_samples"),
  };
  return functions;
}

/// Called without the GIL. It returns 1 when a sample is due, and 0 once the process is ending.
extern "C" [[gnu::visibility("default")]] int ampscope_await_stack_sample() {
  // The job's signals are for its own threads.
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  do {
    sampler->mode.wait(Mode::off);
    if (sampler->mode == Mode::ending) return 0;
    std::this_thread::sleep_until(sampler->due.load());
  } while (sampler->mode != Mode::on);
  sampler->request.make();
  return 1;
}

}  // namespace ampscope::shim
