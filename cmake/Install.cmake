# An installed tree has the layout of the build tree, and each part finds the others by a relative path.
# A wheel lays the same tree over the environment's prefix, so `ampscope` is the program itself, with no launcher.

set(bin bin)
set(lib lib)
if(SKBUILD)
  set(bin ${SKBUILD_SCRIPTS_DIR})
  set(lib ${SKBUILD_DATA_DIR}/lib)
endif()
set(hook ${PROJECT_SOURCE_DIR}/tracer/capture/python)
set(hook_files FILES_MATCHING PATTERN *.py PATTERN py.typed PATTERN __pycache__ EXCLUDE)

# As PROGRAMS they keep their search paths, which name only other projects' libraries, such as LibTorch.
install(PROGRAMS $<TARGET_FILE:ampscope> DESTINATION ${bin})
if(TARGET ampscope-trainer)
  install(PROGRAMS $<TARGET_FILE:ampscope-trainer> DESTINATION ${bin})
endif()
install(TARGETS ampscope_capture ampscope_nvtx LIBRARY DESTINATION ${lib})
install(DIRECTORY ${hook}/ampscope ${hook}/bootstrap DESTINATION ${lib}/ampscope/python ${hook_files})

if(SKBUILD)
  # For `import ampscope` outside `record`.
  install(DIRECTORY ${hook}/ampscope DESTINATION . ${hook_files})
  install(TARGETS ampscope_nvtx LIBRARY DESTINATION ampscope)

  # RPATH, unlike RUNPATH, also serves the bundled libraries' own needs, and goes before LD_LIBRARY_PATH.
  set_target_properties(ampscope PROPERTIES BUILD_RPATH $ORIGIN/../lib/ampscope/bundled)
  target_link_options(ampscope PRIVATE LINKER:--disable-new-dtags)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
    [[${AMPSCOPE_PYTHON}]] [[${PROJECT_SOURCE_DIR}/scripts/bundle_libraries.py]] [[$<TARGET_FILE:ampscope>]]
    [[${lib}/ampscope/bundled]] [[${SKBUILD_METADATA_DIR}/licenses/bundled]]
    --compiled-in [[CLI11=${CLI11_CONFIG}]] [[NVTX=${AMPSCOPE_NVIDIA_HEADERS}/nvtx3/nvToolsExt.h]])")
  return()
endif()

include(CMakePackageConfigHelpers)
set(package ${PROJECT_BINARY_DIR}/package)
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/ampscopeConfig.cmake.in ${package}/ampscopeConfig.cmake
                              INSTALL_DESTINATION lib/cmake/ampscope)
write_basic_package_version_file(${package}/ampscopeConfigVersion.cmake COMPATIBILITY SameMajorVersion
                                 ARCH_INDEPENDENT)
install(DIRECTORY ${package}/ DESTINATION lib/cmake/ampscope)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/tracer/capture/include/ DESTINATION include)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/ampscope)
