ampscope_module(analyzers_correctness
  SOURCES correctness.cpp divergence.cpp idle_training.cpp module_names.cpp rank_sets.cpp repeated_data.cpp resumes.cpp
  USES analyzers_numerics)
