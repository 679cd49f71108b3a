// Jobs that use NVTX, and misbehave, in the ways that the tests need: nvtx_job SCENARIO [COUNT].
#include <fcntl.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ampscope/annotations.hpp>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <thread>
#include <vector>

namespace {

namespace annotate = ampscope::annotate;

nvtxEventAttributes_t event(const char* text) {
  return {.version = NVTX_VERSION,
          .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
          .messageType = NVTX_MESSAGE_TYPE_ASCII,
          .message = {.ascii = text}};
}

void ranges(const char* name, long count) {
  for (long index = 0; index < count; ++index) {
    nvtxRangePushA(name);
    nvtxRangePop();
  }
}

long long unix_ns() { return std::chrono::system_clock::now().time_since_epoch().count(); }

void wait_for_input() {
  std::puts("ready");
  std::fflush(stdout);
  std::getchar();
}

void every_call(long /*count*/) {
  nvtxNameOsThreadA(static_cast<std::uint32_t>(::gettid()), "main loop");
  if (nvtxRangePop() >= 0 || nvtxRangePushA("outer") != 0 ||
      nvtxRangePushW(L"wide \u00e9\u4e16\U0001F600") != 1)
    std::abort();
  nvtxMarkA("plain mark");
  nvtxMarkA(nullptr);

  // Each domain has its own stack, so this range outlives the plain ones around its start.
  nvtxDomainHandle_t domain = nvtxDomainCreateA("mine");
  nvtxEventAttributes_t registered = event(nullptr);
  registered.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  registered.message.registered = nvtxDomainRegisterStringA(domain, "registered");
  registered.payloadType = NVTX_PAYLOAD_TYPE_INT64;
  registered.payload.llValue = -7;
  nvtxDomainRangePushEx(domain, &registered);
  nvtxRangePop();
  nvtxRangePop();
  nvtxDomainRangePop(nvtxDomainCreateW(L"mine"));

  nvtxEventAttributes_t scalar = event("float mark");
  scalar.payloadType = NVTX_PAYLOAD_TYPE_FLOAT;
  scalar.payload.fValue = 1.5F;
  nvtxDomainMarkEx(domain, &scalar);

  const nvtxPayloadSchemaEntry_t entries[] = {{.type = NVTX_PAYLOAD_ENTRY_TYPE_INT16, .name = "layer"}, {}};
  const nvtxPayloadSchemaAttr_t schema{.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES,
                                       .entries = entries};
  const std::int16_t layer = -12;
  const nvtxPayloadData_t payload{nvtxPayloadSchemaRegister(domain, &schema), sizeof layer, &layer};
  nvtxEventAttributes_t extended = event("schema mark");
  extended.payloadType = NVTX_PAYLOAD_TYPE_EXT;
  extended.payload.ullValue = reinterpret_cast<std::uintptr_t>(&payload);
  extended.reserved0 = 1;
  nvtxDomainMarkEx(domain, &extended);

  const nvtxRangeId_t handed_over = nvtxRangeStartA("ends on another thread");
  std::thread([handed_over] { nvtxRangeEnd(handed_over); }).join();
  nvtxMarkA(std::string(100'000, 'x').c_str());
}

/// Prints the wall clock's readings around a range's start and around its end.
void timed(long milliseconds) {
  nvtxMarkA("warm");
  const long long before_start = unix_ns();
  nvtxRangePushA("timed");
  const long long after_start = unix_ns();
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  const long long before_end = unix_ns();
  nvtxRangePop();
  std::printf("%lld %lld %lld %lld\n", before_start, after_start, before_end, unix_ns());
}

void steps(long count) {
  annotate::process(0, 1);
  for (long step = 0; step < count; ++step) {
    const auto scope = annotate::step(step);
    ranges("detail", 100);
    annotate::collective({.op = "allreduce", .bytes = 1024, .group = "world", .sequence = step, .ranks = 1})
        .end();
    annotate::update({.step = step, .outcome = annotate::Outcome::applied, .scale = 1024});
  }
}

void hang(long count) {
  steps(count);
  const auto step = annotate::step(count);
  nvtxRangePushA("stuck");
  wait_for_input();
  nvtxRangePop();
}

void threads(long count) {
  // ThreadSanitizer cannot see how NVTX guards its own first call.
  nvtxInitialize(nullptr);
  std::vector<std::jthread> workers;
  workers.reserve(8);
  for (int index = 0; index < 8; ++index) workers.emplace_back(ranges, "work", count);
}

/// Forks while other threads record and register names, and in the middle of a range.
void forks(long count) {
  std::atomic<bool> done{false};
  const std::jthread busy([&done] {
    while (!done) {
      std::thread(ranges, "busy", 1).join();
      nvtxDomainRegisterStringA(nullptr, "name");
    }
  });
  nvtxDomainHandle_t domain = nvtxDomainCreateA("inherited");
  const nvtxRangeId_t span = nvtxRangeStartA("parent span");
  nvtxRangePushA("parent");
  for (long child = 0; child < count; ++child) {
    if (::fork() == 0) {
      nvtxRangePop();
      nvtxRangeEnd(span);
      const nvtxEventAttributes_t mark = event("child mark");
      nvtxDomainMarkEx(domain, &mark);
      ranges("child", 100);
      std::exit(0);
    }
    if (int status = 0; ::wait(&status) < 0 || status != 0) std::abort();
  }
  nvtxRangePop();
  nvtxRangeEnd(span);
  done = true;
}

void closes_files(long count) {
  ranges("before", count);
  std::ofstream("own-file") << "mine";
  // Often, so that some closing falls into the moment in which the library has its file open.
  for (long done = 0; done < count; done += 100) {
    for (int descriptor = 3; descriptor < 256; ++descriptor) ::close(descriptor);
    if (::open("own-file", O_RDWR) != 3) std::puts("the lowest descriptor was taken");
    ranges("after", 100);
  }
}

void pauses(long count) {
  ranges("before", count);
  wait_for_input();
  errno = 0;
  ranges("after", count);
  std::printf("done, errno %d\n", errno);
}

void bus_error(long with_handler) {
  if (with_handler != 0) std::signal(SIGBUS, [](int) { ::_exit(42); });
  ranges("before", 1);
  const int empty = ::memfd_create("empty", 0);
  *static_cast<volatile char*>(::mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, empty, 0)) = 1;
}

long resident_kib() {
  long pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * ::sysconf(_SC_PAGESIZE) / 1024;
}

/// Prints the resident memory after a tenth of the ranges and after all. Each has a new text.
void distinct(long count) {
  for (long step = 0; step < count; ++step) {
    if (step == count / 10) std::printf("%ld ", resident_kib());
    const auto scope = annotate::step(step);
  }
  std::printf("%ld\n", resident_kib());
}

/// Prints the nanoseconds that one push and pop take.
void speed(long count) {
  ranges("warm-up", 1000);
  const auto start = std::chrono::steady_clock::now();
  ranges("forward", count);
  std::printf(
      "%f\n",
      std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / count);
}

void never_pops(long count) {
  for (long index = 0; index < count; ++index) nvtxRangePushA("leaked");
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(long)> scenarios{{"every-call", every_call},
                                                        {"timed", timed},
                                                        {"steps", steps},
                                                        {"hang", hang},
                                                        {"threads", threads},
                                                        {"forks", forks},
                                                        {"closes-files", closes_files},
                                                        {"pauses", pauses},
                                                        {"bus-error", bus_error},
                                                        {"distinct", distinct},
                                                        {"speed", speed},
                                                        {"never-pops", never_pops}};
  scenarios.at(argv[1])(argc > 2 ? std::stol(argv[2]) : 0);
}
