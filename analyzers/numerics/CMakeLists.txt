ampscope_module(analyzers_numerics
  SOURCES amp.cpp origins.cpp
  USES analyzers_measure
  PRIVATE fmt::fmt)
