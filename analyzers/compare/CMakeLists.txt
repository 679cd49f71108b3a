ampscope_module(analyzers_compare
  SOURCES comparison.cpp ratio.cpp
  USES analyzers_diagnosis)
