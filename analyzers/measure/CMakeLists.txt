ampscope_module(analyzers_measure
  SOURCES bandwidth.cpp batch_cost.cpp bursts.cpp code_times.cpp communication.cpp device_peaks.cpp exposure.cpp hotspots.cpp
          job_steps.cpp layout.cpp modules.cpp own_time.cpp pace.cpp pace_changes.cpp pipeline.cpp run_time.cpp
          phase_delays.cpp step_statistics.cpp throughput.cpp windows.cpp
  USES analyzers_cross_rank)
