ampscope_module(analyzers_diff
  SOURCES alignment.cpp diff.cpp difference.cpp digests.cpp losses.cpp tensor_errors.cpp tensor_pairs.cpp
  USES analyzers_diagnosis)
