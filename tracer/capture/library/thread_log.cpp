#include "tracer/capture/library/thread_log.hpp"

#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tracer/capture/library/guest.hpp"

namespace ampscope::capture {
namespace {

// A key rather than a thread_local object, whose destructor would run before the job's own have made
// their last NVTX calls.
pthread_key_t cleanup_key;
pthread_once_t key_once = PTHREAD_ONCE_INIT;

}  // namespace

ThreadLog::ThreadLog(Recorder& owner, std::int64_t id)
    : recorder(owner),
      thread(id),
      streams_{owner.new_stream(spool::Shelf::lasting, id), owner.new_stream(spool::Shelf::steps, id),
               owner.new_stream(spool::Shelf::detail, id)} {}

ThreadLog* ThreadLog::create() {
  Recorder* const recorder = Recorder::get();
  if (recorder == nullptr) return nullptr;
  ::pthread_once(&key_once, [] { ::pthread_key_create(&cleanup_key, destroy); });
  current_ = new ThreadLog(*recorder, ::syscall(SYS_gettid));
  ::pthread_setspecific(cleanup_key, current_);
  return current_;
}

void ThreadLog::write_name(Stream& into) {
  is_named_ = true;
  char name[17] = {};
  ::prctl(PR_GET_NAME, name);
  into.append(spool::Kind::thread_name, spool::Thread{0}, name);
}

void ThreadLog::destroy(void* log) {
  current_ = nullptr;
  delete static_cast<ThreadLog*>(log);
}

void ThreadLog::forget_after_fork() {
  // Not deleted: its chunk is not mapped in the child, and the address may come to hold something else.
  if (std::exchange(current_, nullptr) != nullptr) ::pthread_setspecific(cleanup_key, nullptr);
}

}  // namespace ampscope::capture
