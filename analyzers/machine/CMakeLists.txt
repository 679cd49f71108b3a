ampscope_module(analyzers_machine
  SOURCES condition.cpp trouble.cpp
  USES analyzers_endings)
