cmake_minimum_required(VERSION 3.25)
project(ampscope VERSION 0.1.0 LANGUAGES CXX)

option(AMPSCOPE_TRAINER "Build ampscope-trainer when PyTorch is found" ON)
option(AMPSCOPE_TESTS "Build the tests and benchmarks when GoogleTest is found" ON)
option(AMPSCOPE_WERROR "Treat warnings as errors" OFF)
option(AMPSCOPE_MANYLINUX "Build a wheel for machines with an older C++ runtime, as scripts/build-wheel does" OFF)
set(AMPSCOPE_SANITIZE "" CACHE STRING "The list for -fsanitize=")
if(SKBUILD)
  # pip's build environment holds NVIDIA's headers.
  set(AMPSCOPE_PYTHON ${Python_EXECUTABLE})
endif()
find_program(AMPSCOPE_PYTHON NAMES python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin
             DOC "The Python whose PyTorch the trainer uses")

include(cmake/Compiler.cmake)
include(cmake/Modules.cmake)
include(cmake/Dependencies.cmake)
include(cmake/NvidiaHeaders.cmake)

# What a user runs, without the tests.
add_custom_target(ampscope_programs)

add_subdirectory(tracer/records)
add_subdirectory(tracer/spool)
add_subdirectory(tracer/capture)
add_subdirectory(tracer/hook)
add_subdirectory(tracer/sqlite)
add_subdirectory(tracer/import)
add_subdirectory(tracer/store)
add_subdirectory(analyzers)
add_subdirectory(reports)
add_subdirectory(cli)
if(AMPSCOPE_TRAINER)
  add_subdirectory(instrumented_trainer)
endif()

include(cmake/Install.cmake)

if(AMPSCOPE_TESTS)
  find_package(GTest CONFIG QUIET)
  if(GTest_FOUND)
    enable_testing()
    add_subdirectory(tests)
  else()
    message(NOTICE "ampscope: GoogleTest was not found, so the tests are left out")
  endif()
endif()
