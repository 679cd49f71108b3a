ampscope_module(ampscope_import
  SOURCES
    archives.cpp
    benchmark_runs.cpp
    byte_stream.cpp
    flight_recorder.cpp
    foreign_formats.cpp
    formats.cpp
    framework_marks.cpp
    gloo_collectives.cpp
    json_documents.cpp
    json_scanning.cpp
    kineto.cpp
    kineto_events.cpp
    log_formats.cpp
    log_lines.cpp
    log_overflows.cpp
    log_progress.cpp
    nccl_settings.cpp
    nccl_tests.cpp
    nccl_tests_json.cpp
    nsys.cpp
    nsys_rows.cpp
    nvprof.cpp
   
    pickle_data.cpp
    profiler_collectives.cpp
    profiler_cycles.cpp
    profiler_groups.cpp
    progress_bars.cpp
    readers.cpp
    training_log.cpp
    watchdog_lines.cpp
  USES ampscope_records
  PRIVATE ampscope_sqlite Iconv::Iconv fmt::fmt simdjson::simdjson PkgConfig::isal PkgConfig::re2
    PkgConfig::archive Threads::Threads)
