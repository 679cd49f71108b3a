add_library(ampscope_nvtx MODULE native/collectives.cpp native/collector.cpp native/flights.cpp native/functions.cpp
                                 native/gil_requests.cpp native/job_frames.cpp native/phases.cpp native/probe.cpp
                                 native/stack_samples.cpp native/stand_ins.cpp native/standstill.cpp)
# At exit Python unwinds a daemon thread that asks for the GIL, and no destructor may call Python then.
set_source_files_properties(native/collectives.cpp native/flights.cpp native/job_frames.cpp native/probe.cpp
                            native/stack_samples.cpp native/stand_ins.cpp PROPERTIES COMPILE_OPTIONS -fno-exceptions)
set_target_properties(ampscope_nvtx PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# It takes only headers from the records.
target_include_directories(ampscope_nvtx PRIVATE $<TARGET_PROPERTY:ampscope_records,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(ampscope_nvtx PRIVATE ampscope_annotations Threads::Threads ${CMAKE_DL_LIBS})
if(NOT AMPSCOPE_SANITIZE)
  # The job may have an older C++ runtime than ours, or none.
  target_link_options(ampscope_nvtx PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL
                                            LINKER:--gc-sections)
endif()

# The hook lies in lib/ampscope/python, where `record` looks for it, in a build as in an installed tree.
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ampscope/*.py ampscope/py.typed
     bootstrap/*.py)
set(copies)
foreach(file IN LISTS files)
  set(copy ${PROJECT_BINARY_DIR}/lib/ampscope/python/${file})
  add_custom_command(OUTPUT ${copy} DEPENDS ${file} COMMENT "Copying ${file}"
                     COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${copy})
  list(APPEND copies ${copy})
endforeach()
add_custom_target(ampscope_python ALL DEPENDS ${copies})
add_dependencies(ampscope_programs ampscope_nvtx ampscope_python)
