# nvidia_headers: the NVTX, CUPTI and CUDA 13 headers. Nothing links against CUDA through this target.
# They come from NVIDIA's wheels beside PyTorch, else from a CUDA toolkit, else they are downloaded.

function(ampscope_has_nvidia_headers result folder)
  foreach(header nvtx3/nvToolsExtPayload.h cupti_activity.h cuda_runtime_api.h cuda.h crt/host_defines.h)
    if(NOT EXISTS ${folder}/${header})
      set(${result} FALSE PARENT_SCOPE)
      return()
    endif()
  endforeach()
  file(STRINGS ${folder}/cuda.h version REGEX "^#define CUDA_VERSION 13[0-9][0-9][0-9]")
  if(NOT version)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

set(downloaded ${PROJECT_BINARY_DIR}/nvidia-wheels)
set(python_folders "")
if(AMPSCOPE_PYTHON)
  execute_process(COMMAND ${AMPSCOPE_PYTHON} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
                  OUTPUT_VARIABLE python_folders)
endif()
set(candidates ${python_folders} ${downloaded})
list(TRANSFORM candidates APPEND /nvidia/cu13/include)
list(APPEND candidates $ENV{CUDA_HOME}/include /usr/local/cuda/include)

macro(ampscope_find_nvidia_headers)
  find_path(AMPSCOPE_NVIDIA_HEADERS cupti_activity.h PATHS ${candidates} NO_DEFAULT_PATH
            VALIDATOR ampscope_has_nvidia_headers DOC "A folder with the NVTX, CUPTI and CUDA 13 headers")
endmacro()

ampscope_find_nvidia_headers()
if(NOT AMPSCOPE_NVIDIA_HEADERS AND AMPSCOPE_PYTHON)
  message(NOTICE "ampscope: downloading NVIDIA's NVTX, CUPTI and CUDA header wheels (13 MB) with pip")
  execute_process(COMMAND ${AMPSCOPE_PYTHON} -m pip install --quiet --no-deps --target ${downloaded}
                          nvidia-nvtx==13.0.85 nvidia-cuda-cupti==13.0.85 nvidia-cuda-runtime==13.0.96
                          nvidia-cuda-crt==13.0.88)
  ampscope_find_nvidia_headers()
endif()
if(NOT AMPSCOPE_NVIDIA_HEADERS)
  message(FATAL_ERROR "The NVTX, CUPTI and CUDA 13 headers were not found. Install Python with pip, so that "
                      "they can be downloaded, or pass -DAMPSCOPE_NVIDIA_HEADERS=FOLDER.")
endif()

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${AMPSCOPE_NVIDIA_HEADERS})
target_link_libraries(nvidia_headers INTERFACE ${CMAKE_DL_LIBS})
