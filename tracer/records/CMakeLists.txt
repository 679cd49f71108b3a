ampscope_module(ampscope_records
  SOURCES annotation.cpp attempt_names.cpp nccl_log.cpp nccl_nvtx.cpp needed_parts.cpp nvtx_events.cpp
          process_writer.cpp rank_list.cpp step_marks.cpp text.cpp vocabulary.cpp
  PRIVATE PkgConfig::re2)
