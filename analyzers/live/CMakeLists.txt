ampscope_module(analyzers_live
  SOURCES status.cpp
  USES analyzers_diagnosis)
