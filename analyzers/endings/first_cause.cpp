// One failure leaves many errors: the peers lose their connections, the watchdogs time out, the launcher
// kills the rest and raises, and the scheduler cancels the step. This leaves out the errors that the job
// outlived, and then takes the first of the kind that says most about the cause.
#include "analyzers/endings/first_cause.hpp"

#include <algorithm>
#include <csignal>
#include <set>

#include "analyzers/endings/messages.hpp"
#include "analyzers/endings/standings.hpp"
#include "analyzers/model/thresholds.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using enum EventKind;
using namespace thresholds;

/// An event that may have to do with the end.
struct Sign : Seen {
  Meaning meaning;
  std::string_view message;  ///< The one of its chain that the meaning comes from.

  EventKind kind() const { return event->kind; }
  bool is_error() const { return kind() == exception || kind() == crash || kind() == gave_up; }
  std::optional<int> signal() const { return signal_of(event->signal, event->exit_code); }
  bool is_specific() const { return meaning.role == Role::cause && meaning.cause != Cause::exception; }
};

/// In a chain, the last exception is the program's own account. An earlier one counts if it names a cause, if
/// the last only tells of cleaning up, or if the trouble began with another process.
Sign error_sign(const Seen& seen) {
  const LogEvent& event = *seen.event;
  Sign sign{seen, meaning_of(event.text, event.frames), event.text};
  for (std::string_view chain = event.chain; !chain.empty() && !sign.is_specific();) {
    const bool is_first = chain.size() == event.chain.size();
    const std::string_view message = take_until(chain, '\n');
    const Sign link{seen, meaning_of(message), message};
    const bool is_plain_cause = link.meaning.role == Role::cause;
    // c10d wraps a socket's plain error in one of its own.
    const bool is_wrapped =
        sign.meaning.is_consequence() && (contains(message, "Connection") || contains(message, "Timeout"));
    if (link.is_specific() || (is_first && link.meaning.role != Role::wrapper && !is_wrapped &&
                               is_plain_cause != (sign.meaning.role == Role::cause)))
      sign = link;
  }
  // A wrapper such as a pipeline's stage puts its message on later lines, and the error that it wraps says
  // more.
  if (!event.chain.empty() && sign.message.ends_with(':'))
    sign.message = std::string_view(event.chain).substr(0, event.chain.find('\n'));
  if (event.kind == gave_up) sign.meaning = {.detail = Detail::not_finite};
  return sign;
}

Sign sign_of(const Seen& seen) {
  const LogEvent& event = *seen.event;
  if (event.kind == timeout) return {seen, {Role::timeout, Cause::unknown}, event.text};
  if (event.kind == stop ||
      (event.kind == EventKind::exit && asks_to_stop(signal_of(event.signal, event.exit_code))))
    return {seen, {Role::stop, Cause::signal}, event.text};
  if (event.kind == EventKind::exit) return {seen, {Role::wrapper, Cause::unknown}, event.text};
  if (event.kind == kernel && event.value)
    return {
        seen, {.cause = is_hardware_xid(*event.value) ? Cause::gpu_hardware : Cause::exception}, event.text};
  return error_sign(seen);
}

bool is_of_a_step(const Sign& sign) {
  return sign.meaning.cause == Cause::signal && sign.message.starts_with("*** STEP");
}

bool has_crashed(const Sign& sign) {
  const std::optional<int> signal = sign.signal();
  return sign.kind() == EventKind::exit &&
         (signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE);
}

class Inquest {
 public:
  explicit Inquest(const LoggedAttempt& attempt) : attempt_(attempt) {
    for (const Seen& seen : attempt.events) {
      const EventKind kind = seen.event->kind;
      if (kind == finish && seen.later_lines <= kLateLines) finish_ = &seen;
      if (kind == launch || kind == start || kind == EventKind::end)
        marks_[{seen.log, kind}] = seen.event->order;
      if (kind != scheduler || cancelled_ != nullptr) continue;
      if (const Sign sign = sign_of(seen); sign.meaning.role == Role::stop && !is_of_a_step(sign))
        cancelled_ = &seen;
    }
    has_exit_ = std::ranges::any_of(attempt.events, [this](const Seen& seen) {
      return seen.event->kind == EventKind::exit && seen.later_lines <= kLateLines &&
             !asks_to_stop(seen.event->signal) && (cancelled_ == nullptr || !cancelled_->precedes(seen));
    });
    for (const Seen& seen : attempt.events) {
      const EventKind kind = seen.event->kind;
      if (kind < exception || kind > kernel) continue;
      if (!was_outlived(seen)) {
        (is_doubtful(seen) ? doubtful_ : signs_).push_back(sign_of(seen));
      }
    }
  }

  JobEnd judge() const {
    JobEnd end = by_the_job();
    end.step = attempt_.last_step;
    if (end.failure) end.failure->first.step = end.step;
    add_what_the_kernel_saw(end);
    return end;
  }

 private:
  template <typename Holds>
  static const Sign* first_of(const std::vector<Sign>& signs, Holds holds) {
    const Sign* found = nullptr;
    for (const Sign& each : signs) {
      if (holds(each) && (found == nullptr || each.precedes(*found))) found = &each;
    }
    return found;
  }
  template <typename Holds>
  const Sign* first(Holds holds) const {
    return first_of(signs_, holds);
  }
  static bool comes_after(const Sign& sign, const Sign* other) {
    return other != nullptr && other->precedes(sign);
  }

  std::int64_t last_mark(const Seen& seen, EventKind kind) const {
    const auto found = marks_.find({seen.log, kind});
    return found == marks_.end() ? 0 : found->second;
  }

  bool was_outlived(const Seen& seen) const {
    const EventKind kind = seen.event->kind;
    // A job may go on for a while after it is told to stop.
    if (kind == kernel || kind == scheduler || (kind == stop && finish_ == nullptr)) return false;
    if (kind == stop) return seen.precedes(*finish_) && seen.later_lines > kBufferedLines;
    if (attempt_.last_step && seen.log != attempt_.log_of_steps &&
        time_between(seen.time, attempt_.last_time) > kOutlivedAfter)
      return true;
    if (kind == exception && !seen.event->rank && seen.event->order < last_mark(seen, launch)) return true;
    if (kind == exception && !has_exit_) {
      // Nothing tells the order of two logs with no times. There, only a named cause outweighs the closing
      // words.
      const bool is_before_the_finish = finish_ != nullptr && !finish_->precedes(seen) &&
                                        (seen.precedes(*finish_) || !sign_of(seen).is_specific());
      return seen.later_lines > 0 || is_before_the_finish;
    }
    return seen.later_lines > (kind <= gave_up ? kBufferedLines : kLateLines);
  }

  /// A traceback that the program may have caught, since the job went on.
  bool is_doubtful(const Seen& seen) const {
    if (seen.event->kind != exception) return false;
    return seen.event->order < last_mark(seen, start) ||
           (!has_exit_ &&
            (cancelled_ != nullptr || last_mark(seen, EventKind::end) - seen.event->order > kBufferedLines));
  }

  JobEnd by_the_job() const {
    const Sign* const asked = first([](const Sign& each) { return each.meaning.role == Role::stop; });
    const Sign* const waited = first([](const Sign& each) { return each.meaning.role == Role::timeout; });
    const Sign* const own = first_own_error();
    const Sign* const verdict =
        first([](const Sign& each) { return each.kind() == scheduler && each.is_specific(); });
    const Sign* const limit = first([](const Sign& each) {
      return each.meaning.role == Role::stop && each.meaning.cause != Cause::signal;
    });
    const Sign* const exited = first(
        [](const Sign& each) { return each.kind() == EventKind::exit && each.meaning.role != Role::stop; });
    const Sign* const lost =
        first([](const Sign& each) { return each.is_error() && each.meaning.role == Role::lost_peer; });

    // The scheduler reports a kill for memory or a dead node only afterwards, when the survivors have raised.
    if (own != nullptr && (own->is_specific() || verdict == nullptr)) return failed_by(*own);
    if (verdict != nullptr) return failed_by(*verdict);
    if (const Sign* crashed = first(has_crashed); crashed != nullptr && !comes_after(*crashed, waited) &&
                                                  (!comes_after(*crashed, asked) || is_of_a_step(*asked)))
      return failed_by(*crashed);
    if (asked != nullptr && !comes_after(*asked, waited) && !comes_after(*asked, lost) &&
        (!comes_after(*asked, exited) || limit != nullptr))
      return stopped_by(limit != nullptr ? *limit : best_account_of(asked));
    if (exited != nullptr && died_by_itself(*exited, waited, lost)) return failed_by(*exited);
    if (const Sign* link = first([](const Sign& each) { return each.meaning.cause == Cause::network; });
        link != nullptr && (waited != nullptr || lost != nullptr))
      return network_failure(*link, lost != nullptr ? lost : waited);
    if (waited != nullptr) return ended(EndState::hung, *waited, RankFailure::Kind::lost_contact);
    if (lost != nullptr) return ended(EndState::failed, *lost, RankFailure::Kind::lost_contact);
    return without_a_clear_error(exited);
  }

  const Sign* first_own_error() const {
    // Slurm cancels a step when one of its tasks fails, and that line may overtake the task's own.
    const Sign* const asked =
        first([](const Sign& each) { return each.meaning.role == Role::stop && !is_of_a_step(each); });
    std::map<std::optional<int>, const Sign*> first_timeouts;
    for (const Sign& each : signs_) {
      if (each.meaning.role != Role::timeout) continue;
      first_timeouts.try_emplace(each.rank(), &each);
      first_timeouts.try_emplace(std::nullopt, &each);
    }
    // A collective that is aborted returns garbage, on which its rank may then raise anything.
    const auto follows_a_timeout = [&](const Sign& each) {
      const auto own = first_timeouts.find(each.rank());
      return own != first_timeouts.end() && own->second->precedes(each) &&
             each.meaning.cause != Cause::gpu_hardware;
    };
    const Sign* const found = first([&](const Sign& each) {
      return each.is_error() && each.meaning.role == Role::cause && !comes_after(each, asked) &&
             !follows_a_timeout(each);
    });
    if (found == nullptr || found->is_specific()) return found;
    // A broken GPU fails its peers' kernels too, and NCCL names a lack of memory only in its own warning.
    const bool is_vague = found->meaning.detail == Detail::cuda_error || contains(found->message, "NCCL");
    const Sign* const reason = first([](const Sign& each) {
      return each.is_specific() && (each.kind() == nccl || each.meaning.cause == Cause::gpu_hardware) &&
             each.kind() != kernel;
    });
    return is_vague && reason != nullptr ? reason : found;
  }

  /// The scheduler's line says more than the signal that it sent.
  const Sign& best_account_of(const Sign* asked) const {
    const Sign* const told = first([](const Sign& each) {
      return each.meaning.role == Role::stop && each.meaning.detail != Detail::none;
    });
    return *(told != nullptr ? told : asked);
  }

  /// A watchdog aborts a process that waits, and a launcher kills those that are left.
  bool died_by_itself(const Sign& exited, const Sign* waited, const Sign* lost) const {
    if (comes_after(exited, waited)) return false;
    if (exited.signal() && exited.signal() != SIGABRT) return true;
    const auto is_its_own = [&exited](const Sign& each) {
      return each.meaning.is_consequence() && each.is_error() &&
             (!each.rank() || each.rank() == exited.rank());
    };
    return lost != nullptr && waited == nullptr && exited.rank() && first(is_its_own) == nullptr;
  }

  JobEnd without_a_clear_error(const Sign* exited) const {
    const auto is_cause = [](const Sign& each) {
      return each.is_error() && each.meaning.role == Role::cause;
    };
    const Sign* const doubtful = first_of(doubtful_, is_cause);
    if (doubtful != nullptr && exited != nullptr && exited->event->exit_code == 1)
      return failed_by(*doubtful);
    const Sign* const passed_on =
        first([](const Sign& each) { return each.is_error() && each.meaning.role == Role::wrapper; });
    if (exited != nullptr) return failed_by(*exited);
    if (passed_on != nullptr) {
      JobEnd end = failed_by(*passed_on);
      end.cause = Cause::unknown;
      return end;
    }
    if (const Sign* told = first([](const Sign& each) { return each.kind() == scheduler; }))
      return failed_by(*told);
    if (finish_ != nullptr) return {.state = EndState::finished, .evidence = {attempt_.quote(*finish_)}};
    JobEnd end{.cause = Cause::unknown};
    if (doubtful != nullptr) end.evidence.push_back(quote(*doubtful));
    return end;
  }

  Quote quote(const Sign& sign) const { return {attempt_.quote(sign).file, std::string(sign.message)}; }

  JobEnd ended(EndState state, const Sign& sign, RankFailure::Kind kind) const {
    RankFailure failure{
        .kind = kind,
        .first = {.rank = {sign.rank().value_or(0)}, .host = sign.event->host, .pid = sign.event->pid}};
    Ending& ending = failure.first.ending;
    ending = {.exit_code = sign.event->exit_code, .signal = sign.signal()};
    if (sign.is_error() && !ending.signal) ending.exception = sign.message;
    failure.first.stack = frames_of(sign.event->frames);
    if (sign.rank()) failure.ranks = {failure.first.rank};
    JobEnd end{.state = state, .evidence = {quote(sign)}, .failure = std::move(failure)};
    take_meaning(sign.meaning, end);
    if (sign.message != sign.event->text) {
      end.evidence.push_back(attempt_.quote(sign));
    } else if (sign.is_error() && !sign.event->chain.empty()) {
      end.evidence.push_back({end.evidence.front().file, sign.event->chain});
    }
    return end;
  }

  JobEnd stopped_by(const Sign& sign) const {
    JobEnd end = ended(EndState::stopped, sign, RankFailure::Kind::from_outside);
    end.failure->ranks.clear();
    return end;
  }

  JobEnd failed_by(const Sign& sign) const {
    JobEnd end = ended(EndState::failed, sign, RankFailure::Kind::own);
    if (sign.kind() == EventKind::exit && sign.signal()) end.cause = Cause::signal;
    RankFailure& failure = *end.failure;
    const auto type = [](const Sign& each) { return each.message.substr(0, each.message.find(':')); };
    std::set<RankNumber> alike(failure.ranks.begin(), failure.ranks.end());
    std::set<RankNumber> followers;
    std::set<std::string> hosts;
    const Sign* exited = nullptr;
    for (const Sign& each : signs_) {
      const bool is_alike = each.is_error() == sign.is_error() && each.meaning.role == sign.meaning.role &&
                            each.meaning.cause == sign.meaning.cause &&
                            (type(each) == type(sign) || !sign.is_error()) && sign.kind() != EventKind::exit;
      if (each.rank() && (is_alike || each.meaning.is_consequence()))
        (is_alike ? alike : followers).insert({*each.rank()});
      if (is_alike && !each.event->host.empty()) hosts.insert(each.event->host);
      if (exited == nullptr && each.kind() == EventKind::exit && each.meaning.role != Role::stop)
        exited = &each;
    }
    // The launcher names the worker that ended first, which is the one that had the error.
    const bool is_its_exit = exited != nullptr && (sign.kind() != scheduler || exited->signal() == SIGKILL);
    if (alike.empty() && is_its_exit && exited->rank() && !followers.contains({*exited->rank()}))
      alike.insert({*exited->rank()});
    if (failure.ranks.empty() && !alike.empty()) failure.first.rank = *alike.begin();
    end.ranks = failure.ranks = {alike.begin(), alike.end()};
    std::ranges::set_difference(followers, alike, std::back_inserter(failure.followers));
    if (!sign.event->host.empty()) hosts.insert(sign.event->host);
    for (std::string& host : attempt_.hosts_of(end.ranks)) hosts.insert(std::move(host));
    end.hosts = {hosts.begin(), hosts.end()};
    return end;
  }

  /// A port that goes down is reported by its own host. A failed connection names the address that it tried.
  JobEnd network_failure(const Sign& sign, const Sign* result) const {
    JobEnd end = ended(EndState::failed, sign, RankFailure::Kind::lost_contact);
    std::set<std::string> hosts;
    for (const Sign& each : signs_) {
      if (each.meaning.detail == sign.meaning.detail && !each.event->host.empty())
        hosts.insert(each.event->host);
    }
    end.hosts = {hosts.begin(), hosts.end()};
    if (result != nullptr && result != &sign) end.evidence.push_back(quote(*result));
    return end;
  }

  /// A kernel's log covers weeks and other people's jobs, so a message needs a tie to this failure.
  bool is_tied(const Sign& sign, const JobEnd& end) const {
    const bool fits = sign.meaning.cause == Cause::gpu_hardware
                          ? end.detail == Detail::cuda_error || end.cause == Cause::gpu_hardware
                          : end.failure->first.ending.signal == SIGKILL || end.cause == Cause::host_memory ||
                                contains(end.failure->first.ending.exception, "signal: Killed");
    if (!fits && end.cause != Cause::unknown && end.cause != Cause::signal) return false;
    std::optional<Nanoseconds> lead;
    for (const Seen& each : attempt_.events) {
      if (each.event->kind == kernel) continue;
      if (sign.event->pid && each.event->pid == sign.event->pid) return true;
      if (!lead && each.event->kind >= exception && each.event->kind <= scheduler && each.later_lines == 0)
        lead = time_between(sign.event->time ? sign.time : std::nullopt, each.time);
    }
    return lead ? *lead > -kOutlivedAfter && *lead < kKernelLead && end.state != EndState::stopped : fits;
  }

  void add_what_the_kernel_saw(JobEnd& end) const {
    const auto is_a_fault = [](const Sign& each) { return each.kind() == kernel && each.is_specific(); };
    const bool is_alone = std::ranges::all_of(attempt_.events, [](const Seen& each) {
      return each.event->kind == kernel || each.event->kind == EventKind::end;
    });
    if (const Sign* const fault = first(is_a_fault); fault != nullptr && is_alone) {
      end = ended(EndState::unknown, *fault, RankFailure::Kind::own);
      end.detail = Detail::only_the_kernel;
      if (!fault->event->host.empty()) end.hosts = {fault->event->host};
      return;
    }
    if (!end.failure) return;
    // A GPU that has failed repeats its message many thousand times.
    int tries = 1000;
    for (auto fault = signs_.rbegin(); fault != signs_.rend() && tries > 0; ++fault) {
      if (!is_a_fault(*fault) || (--tries, !is_tied(*fault, end))) continue;
      end.state = EndState::failed;
      take_meaning(fault->meaning, end);
      end.evidence.insert(end.evidence.begin(), quote(*fault));
      if (!fault->event->host.empty()) end.hosts = {fault->event->host};
      return;
    }
  }

  const LoggedAttempt& attempt_;
  std::vector<Sign> signs_;
  std::vector<Sign> doubtful_;
  std::map<std::pair<const Log*, EventKind>, std::int64_t> marks_;  ///< The last line of each kind.
  const Seen* finish_ = nullptr;
  const Seen* cancelled_ = nullptr;  ///< The scheduler stopped the whole job.
  bool has_exit_ = false;            ///< A process failed before that.
};

}  // namespace

JobEnd first_cause(const LoggedAttempt& attempt) { return Inquest(attempt).judge(); }

}  // namespace ampscope
