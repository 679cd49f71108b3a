ampscope_module(analyzers_model
  SOURCES collective.cpp fingerprints.cpp frames.cpp group_role.cpp job_settings.cpp merged_rows.cpp notes.cpp rank.cpp run.cpp
  USES analyzers_base)
