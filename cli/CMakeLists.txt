ampscope_module(ampscope_cli
  SOURCES
    commands/compare.cpp
    commands/diff.cpp
    commands/doctor.cpp
    commands/export.cpp
    commands/import.cpp
    commands/predict.cpp
    commands/record.cpp
    commands/report.cpp
    commands/sweep.cpp
    commands/sweep_plan.cpp
    commands/watch.cpp
    inputs/attempt_files.cpp
    inputs/inputs.cpp
    inputs/nsys_export.cpp
    inputs/reading.cpp
    inputs/recordings.cpp
    inputs/scratch_space.cpp
    machine/gpu_watch.cpp
    machine/linux_counters.cpp
    machine/sample_log.cpp
    machine/sampler.cpp
    options/arguments.cpp
    options/output_pattern.cpp
    options/shared_options.cpp
    output/database_output.cpp
    output/growing_database.cpp
    output/gzip_output.cpp
    output/new_attempt.cpp
    output/output_file.cpp
    output/pending_records.cpp
    output/process_feed.cpp
    output/reducer.cpp
    output/size_keeper.cpp
    output/thinning.cpp
    process/child_process.cpp
    process/interruption.cpp
    process/job_environment.cpp
    process/job_process.cpp
    process/nccl_profiler.cpp
    process/signal_relay.cpp
    process/spawn.cpp
    process/standard_streams.cpp
    process/witness.cpp
  USES ampscope_import ampscope_reports ampscope_spool ampscope_store fmt::fmt Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE ampscope_capture_headers CLI11::CLI11 PkgConfig::isal)

add_executable(ampscope main.cpp)
target_link_libraries(ampscope PRIVATE ampscope_cli)
target_compile_definitions(ampscope PRIVATE AMPSCOPE_VERSION="${PROJECT_VERSION}")
add_dependencies(ampscope_programs ampscope)

add_executable(signal-witness process/witness_main.cpp)
set_target_properties(signal-witness PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ampscope)
if(NOT AMPSCOPE_SANITIZE)
  # It starts with no environment, so it cannot count on LD_LIBRARY_PATH.
  target_link_options(signal-witness PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections)
endif()
add_dependencies(ampscope signal-witness)
