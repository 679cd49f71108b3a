#include "instrumented_trainer/setup/stopping.hpp"

#include <cstdio>
#include <cstdlib>
#include <exception>

#include "instrumented_trainer/setup/usage_error.hpp"

namespace ampscope::trainer {
namespace {

std::string speaker = "ampscope-trainer";

[[noreturn]] void stop_for_current_exception() {
  try {
    if (const auto error = std::current_exception()) std::rethrow_exception(error);
  } catch (const UsageError& error) {
    stop_rank(2, error.what());
  } catch (const std::exception& error) {
    stop_rank(1, error.what());
  } catch (...) {
    stop_rank(1, "stopped by an exception of an unknown type");
  }
  stop_rank(1, "stopped for an unknown reason");
}

}  // namespace

void stop_rank(int exit_code, const std::string& message) {
  const bool wants_stack = std::getenv("TORCH_SHOW_CPP_STACKTRACES") != nullptr;
  const std::string shown =
      wants_stack ? message : message.substr(0, message.find("\nException raised from"));
  std::fprintf(stderr, "%s: %s\n", speaker.c_str(), shown.c_str());
  std::fflush(stdout);
  std::_Exit(exit_code);
}

void stop_on_uncaught_exceptions() { std::set_terminate(stop_for_current_exception); }

void sign_errors_as_rank(int rank) { speaker += ": rank " + std::to_string(rank); }

}  // namespace ampscope::trainer
