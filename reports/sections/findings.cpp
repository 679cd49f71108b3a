#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzers/endings/standings.hpp"
#include "analyzers/memory/memory_use.hpp"
#include "analyzers/network/network.hpp"
#include "analyzers/numerics/log_verdict.hpp"
#include "reports/sections/source.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/findings.hpp"
#include "reports/wording/gains.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

struct WordedFinding : Finding, Wording {};

Value phase_of(const Finding& finding) {
  return finding.id == FindingId::straggler && !finding.phase ? Value("unknown") : Value(finding.phase);
}

std::vector<DataTable> tables(const Report& report) {
  const Table<WordedFinding> table{
      "findings",
      {{"id", &Finding::id},
       {"severity", &Finding::severity},
       {"rank", &Finding::rank},
       {"cost_ns", &Finding::cost},
       {"message", &Wording::message},
       {"advice", &Wording::advice},
       {"phase", phase_of},
       {"step", &Finding::step},
       {"predicted_gain_ns",
        [](const Finding& each) { return each.gain ? Value(each.gain->time) : Value(); }},
       {"module", &Finding::module},
       {"cause", &Finding::cause},
       {"run_cost_ns", &Finding::run_cost},
       {"predicted_run_gain_ns",
        [](const Finding& each) { return each.gain ? Value(each.gain->run_time) : Value(); }},
       {"saved_batch", &Finding::saved_batch},
       {"gain_note", gain_note},
       {"job_step", &Finding::job_step},
       {"follows_from", &Finding::follows_from}},
      [](JsonWriter& json, const WordedFinding& each) {
        json.values("ranks", each.ranks.empty() && each.rank ? std::vector{*each.rank} : each.ranks);
        json.values("evidence", each.evidence);
        json.values("hosts", each.hosts);
        write_source(json, each.source);
      }};
  return {table.data([&report](const auto& take) {
    for (const Finding& finding : report.findings) take({finding, word(finding, report.run.job)});
  })};
}

void write_json(JsonWriter& json, const Report& report) {
  json.table(tables(report).front());
  json.table(Table<Unexplained>("unexplained", {{"what", &Unexplained::kind}, {"share", &Unexplained::share}})
                 .data(report.unexplained));
}

std::string unexplained_text(const std::vector<Unexplained>& losses) {
  constexpr std::array kTexts{"of the time after warm-up goes to slow steps",
                              "of the time after warm-up goes to skipped or replayed steps",
                              "of each step is spent waiting for other ranks",
                              "of each step is idle time, with neither compute nor communication",
                              "of each step goes to memory copies"};
  std::vector<std::string> parts;
  parts.reserve(losses.size());
  for (const Unexplained& each : losses)
    parts.push_back(
        fmt::format("{} {}", percent_text(each.share), kTexts[static_cast<std::size_t>(each.kind)]));
  return fmt::format("No finding explains this lost time: {}.", fmt::join(parts, "; "));
}

/// A link is slow only against the usual one, so slow links that are the majority have no finding.
bool has_much_faster_links(const LinkTest& test) {
  return !test.rail && std::ranges::any_of(
                           test.links, [&test](const LinkRate& link) { return link.rate >= 2 * test.usual; });
}

const char* why_there_are_none(const Report& report) {
  if (report.run.ranks.empty())
    return "none, because nothing was recorded: the job ended before its first step";
  if (report.run.notes.has_damage()) return "none in what could be read, but the input is damaged";
  if (report.run.traced_ranks().empty() && std::ranges::any_of(report.run.ranks, has_dump))
    return "none, because no rank in this input is waiting in a collective. If the job hung, add the other "
           "ranks' "
           "dumps, or run it under `ampscope record`";
  if (report.memory->fullest.is_snapshot && report.run.traced_ranks().empty() && !report.shows(Needs::log))
    return "none, because a memory snapshot shows neither speed nor how the job ended";
  const LinkSurvey& survey = report.network->links;
  if (!report.network->links_are_the_baselines && std::ranges::any_of(survey.tests, has_much_faster_links))
    return "none, but most links carry half as much as the fastest or less. The matrix shows which they are";
  if (report.run.job.tests_links && survey.pairs == 1)
    return "none, but there is only one link, and no other to compare its rate with";
  if (report.run.job.tests_links)
    return report.shows(Needs::links) ? "no link is slower than the others"
                                      : "none, but no links were compared";
  if (last_evaluation_is_broken(report.run)) return "none in training itself";
  if (report.amp.reason.kind == AmpReason::Kind::only_losses) {
    const auto& losses = report.learning.losses;
    return !losses.empty() && losses.front().readings.size() == 1
               ? "none, but the log has only one loss"
               : "none, but the loss is not falling. Check the learning rate, and that the gradient norm is "
                 "not 0";
  }
  // Most findings compare parts of a step, so without those their absence says little.
  if (!report.summary.split && !report.run.traced_ranks().empty())
    return "none, but speed was not judged, because the input has no steps with compute or communication "
           "times";
  if (report.run.traced_ranks().empty() && !report.shows(Needs::benchmark) && !report.shows(Needs::outcomes))
    return "none, but the log shows too little to confirm that training is healthy";
  // Such a log has an error that nothing is known to have followed from.
  if (report.endings.last.state == EndState::unknown && !report.endings.last.evidence.empty())
    return "none, but the log has a traceback, and does not show whether the job survived it";
  return report.unexplained.empty() ? "nothing stands out" : "none";
}

/// With what follows from the finding.
Bullet bullet_of(const Finding& finding, const Report& report, bool is_full) {
  std::vector<Wording> wordings{word(finding, report.run.job)};
  Bullet bullet{wordings.front().message, {}, finding.severity};
  bullet.evidence_in = evidence_topics(finding);
  for (const Finding& each : report.findings) {
    if (each.follows_from != finding.id) continue;
    wordings.push_back(word(each, report.run.job));
    bullet.details.push_back(wordings.back().message);
    std::ranges::copy(evidence_topics(each), std::back_inserter(bullet.evidence_in));
  }
  if (finding.cost > 0) bullet.cost = duration_text(*finding.cost) + " per step";
  if (const std::optional<Frame>& source = finding.source)
    bullet.source = fmt::format("{} ({}:{})", source->function, source->file, source->line);
  if (finding.cost > 0 && finding.run_cost)
    bullet.details.push_back(fmt::format("Cost: {} per step, {} over the run.", duration_text(*finding.cost),
                                         duration_text(*finding.run_cost)));
  std::vector<std::string> advice;
  for (const Wording& each : wordings) {
    if (is_full) bullet.details.insert(bullet.details.end(), each.evidence.begin(), each.evidence.end());
    if (!each.advice.empty() && std::ranges::count(advice, each.advice) == 0) advice.push_back(each.advice);
  }
  if (!advice.empty()) bullet.details.push_back(fmt::format("What to do: {}", fmt::join(advice, " ")));
  return bullet;
}

void add_to_page(PageWriter& page, const Report& report) {
  Section& section = page.add_section("Findings", report.findings.empty() ? why_there_are_none(report) : "");
  std::size_t causes = 0;
  for (const Finding& finding : report.findings) {
    if (!finding.follows_from && ++causes <= page.limit(3))
      section.blocks.emplace_back(bullet_of(finding, report, page.is_full()));
  }
  page.mention_rest(section, std::min(causes, page.limit(3)), causes, "finding");
  if (last_evaluation_is_broken(report.run)) {
    section.blocks.emplace_back(
        Paragraph{"The last evaluation's loss is NaN or Inf. Look for an evaluation batch with every label "
                  "masked, or one that overflows in fp16."});
  }
  if (!report.unexplained.empty())
    section.blocks.emplace_back(Paragraph{unexplained_text(report.unexplained)});
}

}  // namespace

const Topic kFindings{tables, write_json, add_to_page};

}  // namespace ampscope::reports
