ampscope_module(analyzers_replay
  SOURCES bucketing.cpp forecast.cpp limits.cpp link_model.cpp predictor.cpp simulation.cpp workload.cpp
  USES analyzers_numerics)
