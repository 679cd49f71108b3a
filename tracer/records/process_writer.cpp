#include "tracer/records/process_writer.hpp"

#include <atomic>
#include <utility>

#include "tracer/records/credentials.hpp"
#include "tracer/records/environment.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

// The records that hold a job's own words.
void mask(Setting& setting) { setting.value = masked_value(setting.key, setting.value); }
void mask(Ending& ending) { ending.exception = masked(ending.exception); }
void mask(Stack& stack) { stack.frames = masked(stack.frames); }
void mask(Recompile& recompile) {
  for (std::string* text : {&recompile.frames, &recompile.guard}) *text = masked(*text);
}
void mask(MemoryHolder& holder) { holder.frames = masked(holder.frames); }
void mask(FailedAllocation& failure) { failure.frames = masked(failure.frames); }
void mask(LoggedFailure& failure) { failure.text = masked(failure.text); }
void mask(LogEvent& event) {
  for (std::string* text : {&event.text, &event.chain, &event.frames}) *text = masked(*text);
}
void mask(NcclFact& fact) { fact.value = masked_value(fact.name, fact.value); }
void mask(QualityNote& note) { note.message = masked(note.message); }

}  // namespace

ProcessWriter::ProcessWriter(Sink& sink, Process process)
    : process_(std::move(process)), sink_(sink.begin_process(strings_)) {
  // A sink cannot add names, and some give these to the ranges that they derive.
  for (const std::string_view name : {"ampscope", "forward", "evaluation", "detail_removed"})
    strings_.intern(name);
}

void ProcessWriter::add(const Record& record) {
  std::visit(
      [&]<typename Kind>(const Kind& each) {
        if constexpr (requires(Kind copy) { mask(copy); }) {
          Kind copy = each;
          mask(copy);
          sink_->add(std::move(copy));
        } else {
          sink_->add(record);
        }
      },
      record);
}

void ProcessWriter::note(std::string_view id, std::string_view message, std::int64_t count) {
  if (count <= 0) return;
  if (const auto found = notes_.find(id); found != notes_.end()) {
    found->second.count = saturating_add(found->second.count, count);
  } else {
    notes_.emplace(id, QualityNote{std::string(id), count, std::string(message)});
  }
}

void ProcessWriter::set_rank(int rank, RankSource source) {
  if (rank < 0 || (process_.rank && process_.rank_source < source)) return;
  process_.rank = rank;
  process_.rank_source = source;
}

void ProcessWriter::add_environment(std::string_view name, std::string_view value) {
  if (is_allowed_variable(name)) environment_.insert_or_assign(std::string(name), std::string(value));
}

void ProcessWriter::send_summary() {
  const auto number = [this](std::string_view name) {
    const auto found = environment_.find(name);
    return found == environment_.end() ? std::nullopt : parse_number<int>(found->second);
  };
  for (const LauncherVariables& launcher : kLaunchers) {
    const std::optional<int> rank = number(launcher.rank);
    if (!rank) continue;
    set_rank(*rank, RankSource::environment);
    if (!process_.world_size) process_.world_size = number(launcher.world_size);
    break;
  }
  process_.command = masked(process_.command);
  for (const auto& [name, value] : environment_) add(Setting{SettingScope::environment, name, value});
  for (const auto& [id, counted] : notes_) add(counted);
}

void ProcessWriter::finish() {
  send_summary();
  static std::atomic<std::int64_t> finished = 0;
  process_.serial = ++finished;
  sink_->finish(process_);
  sink_.reset();
}

}  // namespace ampscope
