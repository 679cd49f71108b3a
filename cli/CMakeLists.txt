ampscope_module(ampscope_cli
  SOURCES
    database_output.cpp
    import_command.cpp
    inputs.cpp
    output_file.cpp
    reading.cpp
    report_command.cpp
    shared_options.cpp
  USES ampscope_reports ampscope_store CLI11::CLI11 fmt::fmt Threads::Threads)

add_executable(ampscope main.cpp)
target_link_libraries(ampscope PRIVATE ampscope_cli)
target_compile_definitions(ampscope PRIVATE AMPSCOPE_VERSION="${PROJECT_VERSION}")
add_dependencies(ampscope_programs ampscope)
