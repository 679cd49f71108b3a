// The name and the spool that one `record` takes: see cli/inputs/attempt_files.hpp.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tracer/spool/directory.hpp"

namespace ampscope::cli {

class NewAttempt {
 public:
  /// Takes the first name that is free among the attempts of `output`, and makes its spool in `spool_dir`, or
  /// else beside it. With `replace`, the attempts that are not in use give way. Trouble is told, and never
  /// thrown.
  NewAttempt(const std::string& output, const std::string& spool_dir, const spool::Manifest& request,
             bool replace);

  bool has_spool() const { return manifest_.has_value(); }
  const std::string& spool() const { return spool_; }
  const std::string& database() const { return database_; }

  /// Call when the job has started. Only then are the databases that gave way deleted.
  void confirm();

  /// Call when the job could not start. It leaves those databases as they were.
  void withdraw();

  /// For a job that will run unrecorded. The link stays, so that no earlier attempt passes for this one.
  void give_up_spool();

  /// Moves on to a free name if the link has been replaced: the job may have run for days.
  void renew_claim();

 private:
  void make_way();
  void make_spool(const std::string& folder, const spool::Manifest& request);
  /// False if another has taken the name first.
  bool link_to_spool() const;

  std::string output_;
  bool replaces_;
  std::string database_;
  std::string spool_;
  std::optional<spool::File> manifest_;
  std::vector<std::string> replaced_;
};

}  // namespace ampscope::cli
