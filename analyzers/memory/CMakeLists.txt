ampscope_module(analyzers_memory
  SOURCES allocator_message.cpp fitting.cpp growth.cpp host_shortage.cpp memory_use.cpp shortage.cpp traced_step.cpp
  USES analyzers_endings
  PRIVATE PkgConfig::re2)
