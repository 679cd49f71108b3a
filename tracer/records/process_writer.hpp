#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "tracer/records/sink.hpp"

namespace ampscope {

/// What a reader uses to send one process to a sink.
class ProcessWriter {
 public:
  ProcessWriter(Sink& sink, Process process);
  ProcessWriter(const ProcessWriter&) = delete;
  ProcessWriter& operator=(const ProcessWriter&) = delete;
  ~ProcessWriter() = default;

  Process& process() { return process_; }
  StringId intern(std::string_view text) { return strings_.intern(text); }
  const StringPool& strings() const { return strings_; }

  /// Masks the credentials in its text, so that no sink sees one, however old the source.
  void add(const Record& record);

  /// Counts a loss, repair or guess for `data_quality`. The first message of an id is kept.
  void note(std::string_view id, std::string_view message, std::int64_t count = 1);

  /// Takes the rank unless a more trusted source has given one.
  void set_rank(int rank, RankSource source);

  /// Keeps the variable if it is on the allow-list, and takes a launcher's rank and world size from it.
  void add_environment(std::string_view name, std::string_view value);

  /// Settles the rank and masks the command, and sends the environment and the notes so far. For a process
  /// that is read while it runs.
  void send_summary();

  /// Does that too. Call once, last.
  void finish();

 private:
  StringPool strings_;
  Process process_;
  std::map<std::string, QualityNote, std::less<>> notes_;
  std::map<std::string, std::string, std::less<>> environment_;
  std::unique_ptr<ProcessSink> sink_;
};

}  // namespace ampscope
