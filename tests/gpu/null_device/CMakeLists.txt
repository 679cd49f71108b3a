# null_device_tools(NAME): a libcupti of its own with only CUPTI and NCCL's calls to tools, for a job that
# scripts a GPU's timeline.
function(null_device_tools name)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  add_library(${name} ${ARGN} ${folder}/cupti.cpp ${folder}/nccl_tools.cpp)
  find_library(real_cupti libcupti.so.13 PATHS ${AMPSCOPE_NVIDIA_HEADERS}/../lib ${AMPSCOPE_NVIDIA_HEADERS}/../lib64
               NO_DEFAULT_PATH NO_CACHE)
  target_compile_definitions(${name} PRIVATE REAL_CUPTI="${real_cupti}")
  target_include_directories(${name} PUBLIC ${folder} $<TARGET_PROPERTY:ampscope_capture_headers,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(${name} PUBLIC nvidia_headers Threads::Threads)
endfunction()

null_device_tools(null_device_tools OBJECT)

# The rest needs PyTorch's wheels for CUDA 13: their headers, and never a toolkit's.
cmake_path(GET AMPSCOPE_NVIDIA_HEADERS PARENT_PATH cuda_wheel)
cmake_path(GET cuda_wheel PARENT_PATH wheels)
if(NOT TARGET libtorch_nccl OR NOT EXISTS ${wheels}/nccl/include/nccl.h OR NOT EXISTS ${wheels}/cudnn/include/cudnn.h
   OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" OR AMPSCOPE_SANITIZE)
  message(STATUS "ampscope: the null device needs PyTorch's wheels for CUDA 13 on x86-64, and is left out")
  return()
endif()

add_library(null_device SHARED backlog.cpp capacity.cpp device.cpp math.cpp memory.cpp nccl.cpp nccl_exchange.cpp races.cpp
                               runtime.cpp streams.cpp trivial.cpp)
target_link_libraries(null_device PRIVATE null_device_tools)
target_include_directories(null_device SYSTEM PRIVATE ${wheels}/nccl/include ${wheels}/cudnn/include)
# ampscope looks for a loaded file whose name begins with libcupti, and PyTorch for the soname libcuda.so.1.
set_target_properties(null_device PROPERTIES OUTPUT_NAME cupti_null_device NO_SONAME ON)
target_link_options(null_device PRIVATE LINKER:-soname,libcuda.so.1)

# PyTorch opens it by this name. It lies apart, so that only a job that asks for it finds it.
add_library(null_device_nvml MODULE nvml.cpp)
target_link_libraries(null_device_nvml PRIVATE null_device)
set_target_properties(null_device_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                                                  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/nvml)

add_library(null_device_arithmetic MODULE arithmetic.cpp)
target_link_libraries(null_device_arithmetic PRIVATE libtorch nvidia_headers)
add_dependencies(null_device_arithmetic null_device null_device_nvml)

foreach(target null_device_tools null_device null_device_arithmetic)
  target_compile_options(${target} PRIVATE -O1)
endforeach()
configure_file(launch ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/null-device COPYONLY)
