ampscope_module(ampscope_import
  SOURCES
    byte_stream.cpp
    formats.cpp
    framework_marks.cpp
    gloo_collectives.cpp
    json_scanning.cpp
    kineto.cpp
    kineto_events.cpp
    nccl_settings.cpp nccl_tests.cpp
    nsys.cpp
    nsys_rows.cpp
    nvprof.cpp
    operator_flops.cpp
    profiler_collectives.cpp
    profiler_groups.cpp
    readers.cpp
    training_log.cpp
  USES ampscope_records
  PRIVATE ampscope_sqlite Iconv::Iconv fmt::fmt simdjson::simdjson PkgConfig::isal PkgConfig::re2 Threads::Threads)
