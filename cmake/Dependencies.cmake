if(DEFINED ENV{CONDA_PREFIX})
  list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
  # That header hides glibc's, and names the functions of conda's libiconv.
  if(EXISTS $ENV{CONDA_PREFIX}/include/iconv.h)
    set(Iconv_IS_BUILT_IN FALSE)
  endif()
endif()

find_package(Threads REQUIRED)
find_package(fmt CONFIG QUIET)
find_package(SQLite3 QUIET)
find_package(CLI11 CONFIG QUIET)
find_package(simdjson CONFIG QUIET)
find_package(Iconv QUIET)
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(archive QUIET IMPORTED_TARGET libarchive)
  pkg_check_modules(isal QUIET IMPORTED_TARGET libisal)
  pkg_check_modules(protobuf_c QUIET IMPORTED_TARGET libprotobuf-c)
  pkg_check_modules(re2 QUIET IMPORTED_TARGET re2)
  pkg_check_modules(utf8proc QUIET IMPORTED_TARGET libutf8proc)
endif()

set(needed fmt SQLite3 CLI11 simdjson PkgConfig archive isal protobuf_c re2 utf8proc Iconv)
if(AMPSCOPE_TRAINER)
  find_package(JPEG QUIET)
  list(APPEND needed JPEG)
endif()

set(missing "")
foreach(package ${needed})
  if(NOT ${package}_FOUND)
    list(APPEND missing ${package})
  endif()
endforeach()
if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "Not found: ${missing}. Run scripts/install-system-packages, which installs them "
                      "or says how to, or use the conda environment in environment.yml.")
endif()

# RE2's flags name a C++ standard older than ours.
set_property(TARGET PkgConfig::re2 PROPERTY INTERFACE_COMPILE_OPTIONS "")

# Recent releases of CMake warn of the only name that earlier ones have.
if(NOT TARGET SQLite3::SQLite3)
  add_library(SQLite3::SQLite3 ALIAS SQLite::SQLite3)
endif()
