if(DEFINED ENV{CONDA_PREFIX})
  list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
endif()

find_package(Threads REQUIRED)
find_package(fmt CONFIG QUIET)
find_package(SQLite3 QUIET)
find_package(CLI11 CONFIG QUIET)
find_package(simdjson CONFIG QUIET)
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(isal QUIET IMPORTED_TARGET libisal)
  pkg_check_modules(re2 QUIET IMPORTED_TARGET re2)
endif()

set(missing "")
foreach(package fmt SQLite3 CLI11 simdjson PkgConfig isal re2)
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
