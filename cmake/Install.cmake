# An installed tree has the layout of the build tree, and each part finds the others by a relative path.
# A wheel lays the same tree over the environment's prefix, so `ampscope` is the program itself, with no launcher.

set(bin bin)
set(lib lib)
if(SKBUILD)
  # Not the wheel's folder for scripts, from which auditwheel could not follow the program's path to lib/.
  set(bin ${SKBUILD_DATA_DIR}/bin)
  set(lib ${SKBUILD_DATA_DIR}/lib)
endif()
set(hook ${PROJECT_SOURCE_DIR}/tracer/hook)
set(hook_files FILES_MATCHING PATTERN *.py PATTERN py.typed PATTERN __pycache__ EXCLUDE)

# As PROGRAMS they keep their search paths, which name only other projects' libraries, such as LibTorch.
install(PROGRAMS $<TARGET_FILE:ampscope> DESTINATION ${bin})
install(PROGRAMS $<TARGET_FILE:signal-witness> DESTINATION ${lib}/ampscope)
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
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a OUTPUT_VARIABLE static_runtime
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(portable "")
  if(AMPSCOPE_MANYLINUX)
    # The bundled libraries make do with the machine's old libstdc++. Our own code needs a later one, and hides
    # its copy from them, since two versions cannot share their globals.
    target_link_options(ampscope PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL LINKER:--gc-sections)
    set(portable --system-cxx-runtime)
  endif()
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
    [[${AMPSCOPE_PYTHON}]] [[${PROJECT_SOURCE_DIR}/scripts/bundle_libraries.py]] [[$<TARGET_FILE:ampscope>]]
    [[${lib}/ampscope/bundled]] [[${SKBUILD_METADATA_DIR}/licenses/bundled]] ${portable}
    --compiled-in [[CLI11=${CLI11_CONFIG}]] [[NVTX=${AMPSCOPE_NVIDIA_HEADERS}/nvtx3/nvToolsExt.h]]
    [[libstdc++=${static_runtime}]])")

  if(AMPSCOPE_MANYLINUX)
    # conda's compiler and libraries put their own folder on the search path of all that is linked.
    install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY
      COMMAND patchelf --force-rpath --set-rpath [[$ORIGIN/../lib/ampscope/bundled]] [[${bin}/ampscope]]
      COMMAND patchelf --remove-rpath [[${lib}/ampscope/signal-witness]]
                       [[${lib}/libampscope_capture.so]] [[${lib}/libampscope_nvtx.so]]
                       [[${SKBUILD_PLATLIB_DIR}/ampscope/libampscope_nvtx.so]])")
  endif()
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
