ampscope_module(analyzers_compare
  SOURCES benchmarks.cpp breakdown.cpp comparison.cpp cost.cpp profile.cpp ratio.cpp rounds.cpp scale.cpp
  USES analyzers_diff)
