# What `cmake --install` lays out: the libraries with their public headers, the command, a CMake
# package and pkg-config files. All paths are relative, so the prefix can be moved. The
# components are `runtime` and `compiler`.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fusestep)
set(staged ${PROJECT_BINARY_DIR}/install)

# Installs a library as fusestep::<name>, with the headers that follow from <name>/include.
function(fusestep_install_library name description requires)
  set(target fusestep_${name})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} INSTALL_RPATH $ORIGIN)
  install(TARGETS ${target} EXPORT ${name} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${name} NAMESPACE fusestep:: DESTINATION ${package_dir})
  list(TRANSFORM ARGN PREPEND ${name}/include/fusestep/ OUTPUT_VARIABLE headers)
  install(FILES ${headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/fusestep)

  get_target_property(library ${target} OUTPUT_NAME)
  if(NOT library)
    set(library ${target})
  endif()
  file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
    ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  string(REPLACE _ - module ${library})
  configure_file(cmake/fusestep.pc.in ${staged}/${module}.pc @ONLY)
  install(FILES ${staged}/${module}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)
fusestep_install_library(runtime "Runs fused optimizers" ""
  bundle.h bundle.hpp dlpack.h dlpack.hpp runtime.h runtime.hpp)
write_basic_package_version_file(${staged}/fusestep-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES ${staged}/fusestep-config-version.cmake cmake/fusestep-config.cmake
  cmake/AddBundle.cmake DESTINATION ${package_dir})
install(FILES LICENSE NOTICE TYPE DOC)

if(FUSESTEP_COMPILER)
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME compiler)
  fusestep_install_library(compiler "Compiles fused optimizers" fusestep compiler.h compiler.hpp)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(fusestep PROPERTIES EXPORT_NAME command INSTALL_RPATH $ORIGIN/${to_libraries})
  install(TARGETS fusestep EXPORT compiler)
endif()
