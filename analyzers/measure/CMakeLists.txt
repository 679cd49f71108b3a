ampscope_module(analyzers_measure
  SOURCES bandwidth.cpp bursts.cpp communication.cpp exposure.cpp hotspots.cpp layout.cpp pipeline.cpp
          step_statistics.cpp
  USES analyzers_cross_rank)
