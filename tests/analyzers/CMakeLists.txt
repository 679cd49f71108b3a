ampscope_test(analyzers_test
  SOURCES diagnosis_test.cpp overlap_test.cpp pipeline_test.cpp prediction_test.cpp
  USES ampscope_analyzers)
