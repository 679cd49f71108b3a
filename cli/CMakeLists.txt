ampscope_module(ampscope_cli
  SOURCES
    arguments.cpp
    child_process.cpp
    compare_command.cpp
    database_output.cpp
    doctor_command.cpp
    export_command.cpp
    gzip_output.cpp
    import_command.cpp
    inputs.cpp
    interruption.cpp
    job_environment.cpp
    job_process.cpp
    nsys_export.cpp
    output_file.cpp
    output_pattern.cpp
    predict_command.cpp
    reading.cpp
    record_command.cpp
    report_command.cpp
    scratch_space.cpp
    shared_options.cpp
    spawn.cpp
    standard_streams.cpp
    sweep_command.cpp
    sweep_plan.cpp
    watch_command.cpp
  USES ampscope_import ampscope_reports ampscope_spool ampscope_store fmt::fmt Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE CLI11::CLI11 PkgConfig::isal)

add_executable(ampscope main.cpp)
target_link_libraries(ampscope PRIVATE ampscope_cli)
target_compile_definitions(ampscope PRIVATE AMPSCOPE_VERSION="${PROJECT_VERSION}")
add_dependencies(ampscope_programs ampscope)
