add_executable(nvtx_job nvtx_job.cpp)
target_link_libraries(nvtx_job PRIVATE ampscope_annotations Threads::Threads)

add_library(poor_file_system MODULE poor_file_system.cpp)
target_link_libraries(poor_file_system PRIVATE ${CMAKE_DL_LIBS})

# scripted_job(SUFFIX): a job that plays CUDA and NCCL, with the null device's CUPTI as its own libcupti.
function(scripted_job suffix)
  null_device_tools(scripted_cupti${suffix} SHARED)
  set_target_properties(scripted_cupti${suffix} PROPERTIES OUTPUT_NAME cupti SOVERSION 13
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/scripted${suffix})
  target_compile_options(scripted_cupti${suffix} PRIVATE -O1)
  add_executable(scripted_gpu_job${suffix} scripted_gpu_job.cpp)
  target_link_libraries(scripted_gpu_job${suffix} PRIVATE scripted_cupti${suffix} ampscope_annotations)
endfunction()

scripted_job("")

# The same again under ThreadSanitizer.
if(NOT AMPSCOPE_SANITIZE)
  scripted_job(_tsan)
  ampscope_capture_library(ampscope_capture_tsan)
  set_target_properties(ampscope_capture_tsan PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/tsan/lib)
  add_executable(nvtx_job_tsan nvtx_job.cpp)
  target_link_libraries(nvtx_job_tsan PRIVATE ampscope_annotations Threads::Threads)
  foreach(target nvtx_job_tsan scripted_cupti_tsan scripted_gpu_job_tsan ampscope_capture_tsan)
    target_compile_options(${target} PRIVATE -fsanitize=thread -O0 -g1)
    target_link_options(${target} PRIVATE -fsanitize=thread)
  endforeach()
endif()
