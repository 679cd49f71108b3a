ampscope_test(analyzers_test
  SOURCES diagnosis_test.cpp layout_test.cpp link_model_test.cpp long_runs_test.cpp notes_test.cpp overlap_test.cpp
          packing_test.cpp pipeline_test.cpp prediction_test.cpp run_time_test.cpp sightings_test.cpp
          calls_test.cpp code_lines_test.cpp comparison_test.cpp hangs_test.cpp replay_test.cpp
          summaries_test.cpp workload_test.cpp
  USES ampscope_reports ampscope_import)
ampscope_test(endings_test SOURCES endings_test.cpp USES ampscope_reports)
ampscope_test(machines_test SOURCES machines_test.cpp USES ampscope_reports)
set_property(SOURCE link_model_test.cpp PROPERTY COMPILE_DEFINITIONS
  DEFAULT_TRACES="${PROJECT_SOURCE_DIR}/../shared/traces")
