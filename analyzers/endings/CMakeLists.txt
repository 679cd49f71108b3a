ampscope_module(analyzers_endings
  SOURCES endings.cpp first_cause.cpp logged_attempts.cpp messages.cpp recorded.cpp standings.cpp
  USES analyzers_measure
  PRIVATE PkgConfig::re2)
