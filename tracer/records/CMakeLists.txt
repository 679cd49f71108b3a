ampscope_module(ampscope_records
  SOURCES nvtx_events.cpp process_writer.cpp text.cpp vocabulary.cpp)
