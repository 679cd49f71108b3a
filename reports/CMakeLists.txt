ampscope_module(ampscope_reports
  SOURCES
    checks.cpp
    comparison_output.cpp
    csv.cpp
    escaping.cpp
    figures.cpp
    html.cpp
    json_writer.cpp
    page.cpp
    pipeline_output.cpp
    prediction_output.cpp
    report_data.cpp
    report_page.cpp
    timeline_export.cpp
    timeline_figure.cpp
    wording/comparisons.cpp
    wording/findings.cpp
    wording/hangs.cpp
    wording/idleness.cpp
    wording/late_ranks.cpp
    wording/names.cpp
    wording/overflows.cpp
    wording/overlap.cpp
    wording/predictions.cpp
    wording/units.cpp
    wording/updates.cpp
  USES ampscope_analyzers
  PRIVATE fmt::fmt PkgConfig::utf8proc)

# The page's style and script are compiled in, so that a report is one file and the program needs none.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS html/page.css html/canvas.js html/figures.js)
file(READ html/page.css style)
file(READ html/canvas.js canvas)
file(READ html/figures.js figures)
configure_file(html/assets.hpp.in html_assets.hpp @ONLY)
target_include_directories(ampscope_reports PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
