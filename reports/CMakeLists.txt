ampscope_module(ampscope_reports
  SOURCES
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
  USES ampscope_analyzers
  PRIVATE fmt::fmt PkgConfig::utf8proc)

# The page's style and script are compiled in, so that a report is one file and the program needs none.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS html/page.css html/canvas.js html/figures.js)
file(READ html/page.css style)
file(READ html/canvas.js canvas)
file(READ html/figures.js figures)
configure_file(html/assets.hpp.in html_assets.hpp @ONLY)
target_include_directories(ampscope_reports PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
