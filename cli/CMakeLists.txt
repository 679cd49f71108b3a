ampscope_module(ampscope_cli
  SOURCES
    database_output.cpp
    doctor_command.cpp
    import_command.cpp
    inputs.cpp
    job_environment.cpp
    job_process.cpp
    output_file.cpp
    output_pattern.cpp
    reading.cpp
    record_command.cpp
    report_command.cpp
    shared_options.cpp
  USES ampscope_reports ampscope_spool ampscope_store CLI11::CLI11 fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

add_executable(ampscope main.cpp)
target_link_libraries(ampscope PRIVATE ampscope_cli)
target_compile_definitions(ampscope PRIVATE AMPSCOPE_VERSION="${PROJECT_VERSION}")
add_dependencies(ampscope_programs ampscope)
