ampscope_module(ampscope_reports
  SOURCES
    comparison_output.cpp
    csv.cpp
    escaping.cpp
    json_writer.cpp
    page.cpp
    report_data.cpp
    report_page.cpp
    timeline_export.cpp
  USES ampscope_analyzers
  PRIVATE fmt::fmt)
