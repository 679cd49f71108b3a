add_executable(long_job long_job.cpp)
target_link_libraries(long_job PRIVATE ampscope_annotations)

add_executable(simulated_run simulated_run.cpp)
target_link_libraries(simulated_run PRIVATE ampscope_store)
