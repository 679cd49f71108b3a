ampscope_module(analyzers_numerics
  SOURCES amp.cpp log_verdict.cpp learning.cpp origins.cpp ranges.cpp rounding.cpp spikes.cpp
  USES analyzers_measure
  PRIVATE fmt::fmt)
