ampscope_module(ampscope_reports
  SOURCES
    checks.cpp
    documents.cpp
    charts/figures.cpp
    charts/heat_map.cpp
    charts/learning_figures.cpp
    charts/memory_figures.cpp
    charts/run_figures.cpp
    charts/timeline_figure.cpp
    export/timeline_export.cpp
    formats/csv.cpp
    formats/escaping.cpp
    formats/html.cpp
    formats/json_writer.cpp
    formats/page.cpp
    formats/table.cpp
    live/metrics.cpp
    live/outputs.cpp
    sections/attempts.cpp
    sections/bandwidth.cpp
    sections/benchmarks.cpp
    sections/buckets.cpp
    sections/communication.cpp
    sections/comparison.cpp
    sections/correctness.cpp
    sections/critical_path.cpp
    sections/diff.cpp
    sections/ending.cpp
    sections/evidence.cpp
    sections/findings.cpp
    sections/hotspots.cpp
    sections/learning.cpp
    sections/links.cpp
    sections/machines.cpp
    sections/memory.cpp
    sections/modules.cpp
    sections/nccl.cpp
    sections/overflows.cpp
    sections/overview.cpp
    sections/pipeline.cpp
    sections/prediction.cpp
    sections/quality.cpp
    sections/ranges.cpp
    sections/ranks.cpp
    sections/run_time.cpp
    sections/steps.cpp
    sections/summary.cpp
    sections/throughput.cpp
    sections/topic.cpp
    sections/unfinished.cpp
    sections/windows.cpp
    wording/benchmarks.cpp
    wording/code_lines.cpp
    wording/comparisons.cpp
    wording/compute.cpp
    wording/correctness.cpp
    wording/diffs.cpp
    wording/failures.cpp
    wording/findings.cpp
    wording/gains.cpp
    wording/hangs.cpp
    wording/idleness.cpp
    wording/kernel_names.cpp
    wording/late_ranks.cpp
    wording/learning.cpp
    wording/logged.cpp
    wording/machines.cpp
    wording/memory.cpp
    wording/memory_remedies.cpp
    wording/names.cpp
    wording/network.cpp
    wording/overflows.cpp
    wording/overlap.cpp
    wording/predictions.cpp
    wording/recompiles.cpp
    wording/remedies.cpp
    wording/stacks.cpp
    wording/stalls.cpp
    wording/units.cpp
    wording/updates.cpp
  USES ampscope_analyzers
  PRIVATE fmt::fmt PkgConfig::utf8proc)

# The page's style and script are compiled in, so that a report is one file and the program needs none.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS charts/html/page.css charts/html/canvas.js charts/html/figures.js
  charts/html/page.js)
file(READ charts/html/page.css style)
file(READ charts/html/canvas.js canvas)
file(READ charts/html/figures.js figures)
file(READ charts/html/page.js page)
configure_file(charts/html/assets.hpp.in html_assets.hpp @ONLY)
target_include_directories(ampscope_reports PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
