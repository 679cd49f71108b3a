ampscope_module(analyzers_replay
  SOURCES bucketing.cpp chunks.cpp critical_path.cpp forecast.cpp gradients.cpp graph.cpp graph_builder.cpp
          limits.cpp link_model.cpp memory.cpp network.cpp predictor.cpp reductions.cpp simulation.cpp
          speed_up.cpp stragglers.cpp workload.cpp
  USES analyzers_numerics
  PRIVATE PkgConfig::re2)
