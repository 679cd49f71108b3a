add_executable(long_job long_job.cpp)
target_link_libraries(long_job PRIVATE ampscope_annotations)

add_executable(simulated_heat_map simulated_heat_map.cpp)
target_link_libraries(simulated_heat_map PRIVATE ampscope_reports)

add_executable(simulated_run simulated_run.cpp)
target_link_libraries(simulated_run PRIVATE ampscope_store)

add_executable(simulated_sweeps simulated_sweeps.cpp)
target_include_directories(simulated_sweeps PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(simulated_sweeps PRIVATE ampscope_analyzers fmt::fmt)

add_executable(week_job week_job.cpp)
target_link_libraries(week_job PRIVATE scripted_cupti ampscope_annotations)
