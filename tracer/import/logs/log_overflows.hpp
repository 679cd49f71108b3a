// The lines that loss scalers print when a step overflows.
#pragma once

#include <map>
#include <vector>

#include "tracer/import/logs/log_lines.hpp"
#include "tracer/import/logs/progress.hpp"
#include "tracer/records/records.hpp"

namespace ampscope::import {

/// One framework on one rank.
struct Voice {
  Printer printer = Printer::apex;
  Speaker speaker;

  auto operator<=>(const Voice&) const = default;
};

/// DeepSpeed names the rank in some lines, and prints the others on rank 0 or on all.
Voice voice_of(Printer printer, const Speaker& speaker, std::optional<int> named_rank = {});

class OverflowReader {
 public:
  static constexpr const char* kSigns =
      R"(verflow|OVERFLOW|skipping|loss_scale\s+:|Reducing dynamic|number of skipp\w*( \w*:? *)?$)";

  /// False if no scaler writes such a line.
  bool take(const LogLine& line);

  /// For a log that stops inside this line. A scale that lost digits there would look like a collapse.
  void distrust(std::int64_t last_line);

  /// Each voice's overflows, without the copies that other ranks printed under the same prefix.
  std::map<Voice, std::vector<Update>> overflows() const;

  std::int64_t lines() const;
  std::int64_t damaged() const { return damaged_; }

 private:
  struct Account {
    std::vector<Update> overflows;
    std::vector<std::int64_t> own_lines;  ///< Beside `overflows`.
    std::vector<Update> announced;        ///< DeepSpeed's "Grad overflow on iteration N", once for each N.
    bool from_one_rank = false;           ///< The lines name their rank, so none is another rank's copy.

    Update& add(const LogLine& line, std::optional<double> next_scale);
  };

  bool take_apex(const LogLine& line);
  bool take_deepspeed(const LogLine& line);
  bool take_fairseq(const LogLine& line);

  std::map<Voice, Account> accounts_;
  std::int64_t damaged_ = 0;
};

}  // namespace ampscope::import
