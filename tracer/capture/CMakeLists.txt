# The public annotation header, for the trainer and for users' own programs.
add_library(ampscope_annotations INTERFACE)
target_include_directories(ampscope_annotations INTERFACE include)
target_link_libraries(ampscope_annotations INTERFACE nvidia_headers)

# The library's headers, and those of the spool that it writes.
ampscope_module(ampscope_capture_headers USES ampscope_spool)

# ampscope_capture_library(NAME): the library that is loaded into the job. It takes only headers from the
# other modules.
function(ampscope_capture_library name)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/library)
  set(sources clock.cpp collective_tally.cpp cupti_api.cpp cupti_clock.cpp cupti_decoder.cpp cupti_injection.cpp mapping.cpp nccl_plugin.cpp
              nvtx_injection.cpp nvtx_names.cpp recorder.cpp
              detail_schedule.cpp process_files.cpp spool_file.cpp thread_log.cpp)
  list(TRANSFORM sources PREPEND ${folder}/)
  add_library(${name} MODULE ${sources})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME ampscope_capture CXX_VISIBILITY_PRESET hidden
                                           VISIBILITY_INLINES_HIDDEN ON LINK_DEPENDS ${folder}/exports.map)
  target_include_directories(${name} PRIVATE $<TARGET_PROPERTY:ampscope_capture_headers,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(${name} PRIVATE NVTX_NO_IMPL)
  target_link_libraries(${name} PRIVATE nvidia_headers Threads::Threads)
  # NCCL closes its plugin with the last communicator, while our threads run on.
  target_link_options(${name} PRIVATE LINKER:--version-script=${folder}/exports.map LINKER:-z,nodelete
                                      LINKER:--gc-sections)
endfunction()

ampscope_capture_library(ampscope_capture)
if(NOT AMPSCOPE_SANITIZE)
  # The job may have an older C++ runtime than ours, or none.
  target_link_options(ampscope_capture PRIVATE -static-libstdc++ -static-libgcc LINKER:-z,defs)
endif()
add_dependencies(ampscope_programs ampscope_capture)
