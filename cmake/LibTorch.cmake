# libtorch: the headers and libraries of the PyTorch that AMPSCOPE_PYTHON imports, if it has one.
# libtorch_nccl: what ProcessGroupNCCL.hpp needs besides, if that PyTorch has NCCL.
# PyTorch's own CMake package is not used, because it demands nvcc.

execute_process(
  COMMAND ${AMPSCOPE_PYTHON} -c "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)"
  OUTPUT_VARIABLE torch_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT torch_folder)
  return()
endif()
# Without links in the path, checkouts that share a PyTorch share their compiler cache too.
file(REAL_PATH ${torch_folder} torch_folder)

# A wheel keeps everything under torch/. Conda keeps the libraries and headers in its prefix.
cmake_path(SET torch_prefix NORMALIZE ${torch_folder}/../../../..)
find_path(torch_include torch/csrc/distributed/c10d/reducer.hpp
          PATHS ${torch_folder}/include ${torch_prefix}/include NO_DEFAULT_PATH NO_CACHE)
find_path(torch_lib libtorch_cpu.so PATHS ${torch_folder}/lib ${torch_prefix}/lib NO_DEFAULT_PATH NO_CACHE)
if(NOT torch_include OR NOT torch_lib)
  return()
endif()

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${torch_include} ${torch_include}/torch/csrc/api/include)
# RecordFunction has another layout without NDEBUG, and PyTorch is built with it.
target_compile_definitions(libtorch INTERFACE NDEBUG USE_DISTRIBUTED USE_C10D_GLOO)
target_link_libraries(libtorch INTERFACE ${torch_lib}/libtorch_cpu.so ${torch_lib}/libc10.so)
# RUNPATH, unlike RPATH, yields to LD_LIBRARY_PATH, so the program can move to another host.
target_link_options(libtorch INTERFACE LINKER:--enable-new-dtags LINKER:--allow-shlib-undefined)

# ProcessGroupGloo.hpp includes Gloo's headers, which PyTorch does not ship.
if(NOT EXISTS ${torch_include}/gloo/context.h)
  foreach(header algorithm common/error context rendezvous/store transport/device)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/gloo-names/gloo/${header}.h
         CONTENT "#include \"instrumented_trainer/distributed/gloo_names.hpp\"\n")
  endforeach()
  target_include_directories(libtorch INTERFACE ${PROJECT_BINARY_DIR}/gloo-names)
endif()

if(NOT EXISTS ${torch_lib}/libtorch_cuda.so)
  return()
endif()
# Loading this library is what registers the CUDA kernels, whether or not a symbol of it is named.
target_link_libraries(libtorch INTERFACE
  -Wl,--push-state,--no-as-needed ${torch_lib}/libtorch_cuda.so ${torch_lib}/libc10_cuda.so -Wl,--pop-state)

cmake_path(GET torch_folder PARENT_PATH site_packages)
file(GLOB cuda_candidates ${site_packages}/nvidia/*/include ${torch_prefix}/targets/*/include)
list(APPEND cuda_candidates ${torch_prefix}/include ${AMPSCOPE_NVIDIA_HEADERS} $ENV{CUDA_HOME}/include
     /usr/local/cuda/include /usr/include)
set(nccl_includes "")
foreach(header cuda_runtime_api.h nccl.h cublas_v2.h cusparse.h cusolverDn.h crt/host_defines.h)
  unset(folder)
  find_path(folder ${header} PATHS ${cuda_candidates} NO_DEFAULT_PATH NO_CACHE)
  if(NOT folder)
    message(NOTICE "ampscope: ${header} was not found, so the trainer will use Gloo on GPUs too. "
                   "For NCCL, set CUDA_HOME to a toolkit of your PyTorch's CUDA version.")
    return()
  endif()
  list(APPEND nccl_includes ${folder})
endforeach()
add_library(libtorch_nccl INTERFACE)
target_include_directories(libtorch_nccl SYSTEM INTERFACE ${nccl_includes})
target_compile_definitions(libtorch_nccl INTERFACE USE_C10D_NCCL)
