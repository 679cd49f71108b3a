ampscope_module(ampscope_import
  SOURCES
    benchmarks/benchmark_runs.cpp
    benchmarks/nccl_settings.cpp
    benchmarks/nccl_tests.cpp
    benchmarks/nccl_tests_json.cpp
    dumps/flight_recorder.cpp
    foreign_formats.cpp
    formats.cpp
    framework_marks.cpp
    io/archives.cpp
    io/byte_stream.cpp
    io/json_documents.cpp
    io/json_scanning.cpp
    io/pickle_data.cpp
    kineto/gloo_collectives.cpp
    kineto/kineto.cpp
    kineto/kineto_events.cpp
    kineto/profiler_collectives.cpp
    kineto/profiler_cycles.cpp
    kineto/profiler_groups.cpp
    logs/log_formats.cpp
    logs/log_lines.cpp
    logs/log_overflows.cpp
    logs/log_progress.cpp
    logs/progress_bars.cpp
    logs/training_log.cpp
    logs/watchdog_lines.cpp
    nvidia/nsys.cpp
    nvidia/nsys_rows.cpp
    nvidia/nvprof.cpp
    readers.cpp
  USES ampscope_records
  PRIVATE ampscope_sqlite Iconv::Iconv fmt::fmt simdjson::simdjson PkgConfig::isal PkgConfig::re2
    PkgConfig::archive Threads::Threads)
