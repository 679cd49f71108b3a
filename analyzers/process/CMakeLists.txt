ampscope_module(analyzers_process
  SOURCES classifier.cpp collectives.cpp copy_engines.cpp late_launches.cpp witnesses.cpp
          gatherer.cpp gpu_efficiency.cpp gpu_work.cpp lanes.cpp outcomes.cpp
          process_trace.cpp reduction.cpp sightings.cpp step_window.cpp steps.cpp timeline.cpp
  USES analyzers_model
  PRIVATE PkgConfig::re2)
