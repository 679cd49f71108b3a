ampscope_test(spool_test SOURCES nccl_nvtx_test.cpp spool_test.cpp USES ampscope_spool)

add_executable(nvtx_job nvtx_job.cpp)
target_link_libraries(nvtx_job PRIVATE ampscope_annotations Threads::Threads)

# scripted_job(SUFFIX): a job that plays CUDA and NCCL, with the stand-in as its own libcupti.
function(scripted_job suffix)
  add_library(cupti_stand_in${suffix} SHARED cupti_stand_in.cpp)
  set_target_properties(cupti_stand_in${suffix} PROPERTIES OUTPUT_NAME cupti SOVERSION 13
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/stand-in${suffix})
  target_link_libraries(cupti_stand_in${suffix} PUBLIC nvidia_headers Threads::Threads)
  target_compile_definitions(cupti_stand_in${suffix} PRIVATE REAL_CUPTI="${real_cupti}")
  add_executable(scripted_gpu_job${suffix} scripted_gpu_job.cpp)
  target_link_libraries(scripted_gpu_job${suffix} PRIVATE cupti_stand_in${suffix} ampscope_annotations)
  target_include_directories(scripted_gpu_job${suffix} PRIVATE
                             $<TARGET_PROPERTY:ampscope_spool,INTERFACE_INCLUDE_DIRECTORIES>)
endfunction()

find_library(real_cupti libcupti.so.13 PATHS ${AMPSCOPE_NVIDIA_HEADERS}/../lib ${AMPSCOPE_NVIDIA_HEADERS}/../lib64
             NO_DEFAULT_PATH NO_CACHE)
scripted_job("")

# The same again under ThreadSanitizer.
if(NOT AMPSCOPE_SANITIZE)
  scripted_job(_tsan)
  ampscope_capture_library(ampscope_capture_tsan)
  set_target_properties(ampscope_capture_tsan PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/tsan/lib)
  add_executable(nvtx_job_tsan nvtx_job.cpp)
  target_link_libraries(nvtx_job_tsan PRIVATE ampscope_annotations Threads::Threads)
  foreach(target nvtx_job_tsan cupti_stand_in_tsan scripted_gpu_job_tsan ampscope_capture_tsan)
    target_compile_options(${target} PRIVATE -fsanitize=thread -O0 -g1)
    target_link_options(${target} PRIVATE -fsanitize=thread)
  endforeach()
endif()
