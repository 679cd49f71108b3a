ampscope_module(analyzers_process
  SOURCES calls.cpp classifier.cpp code_costs.cpp code_timeline.cpp collectives.cpp copy_engines.cpp evaluations.cpp flops.cpp gatherer.cpp
          step_cuts.cpp counted_step.cpp gpu_efficiency.cpp gpu_work.cpp lanes.cpp loaders.cpp
          late_launches.cpp launched_work.cpp memory_history.cpp module_ranges.cpp module_times.cpp outcomes.cpp outline.cpp pauses.cpp
          process_trace.cpp purposes.cpp reduction.cpp sightings.cpp step_window.cpp steps.cpp timeline.cpp unmarked_input.cpp usage.cpp
          gaps.cpp replayed_graphs.cpp step_times.cpp summaries.cpp witnesses.cpp work_sample.cpp
  USES analyzers_model
  PRIVATE PkgConfig::re2)
