ampscope_module(ampscope_records
  SOURCES nccl_nvtx.cpp nvtx_events.cpp process_writer.cpp rank_list.cpp text.cpp vocabulary.cpp)
