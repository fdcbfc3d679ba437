# The native part of the wheel, as the install component `wheel`:
#
#   fusestep/_native.abi3.so   fusestep/lib/libfusestep*.so.0   fusestep/bin/fusestep

option(FUSESTEP_WHEEL "Link for the wheel, which needs the archives of zlib and Zstandard" OFF)

if(NOT TARGET fusestep_python)
  if(FUSESTEP_WHEEL)
    message(FATAL_ERROR "FUSESTEP_WHEEL needs FUSESTEP_COMPILER and FUSESTEP_PYTHON")
  endif()
  return()
endif()

# `python -m fusestep` finds the command in the build tree as it does in the wheel.
get_target_property(package fusestep_python LIBRARY_OUTPUT_DIRECTORY)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)

if(NOT FUSESTEP_WHEEL)
  return()
endif()

function(fusestep_link_archive shared archive)
  get_target_property(libraries fusestep_mlir INTERFACE_LINK_LIBRARIES)
  if(shared IN_LIST libraries)
    find_library(FUSESTEP_${archive}_ARCHIVE lib${archive}.a REQUIRED)
    list(TRANSFORM libraries REPLACE "^${shared}$" ${FUSESTEP_${archive}_ARCHIVE})
    set_target_properties(fusestep_mlir PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
  endif()
endfunction()
fusestep_link_archive(ZLIB::ZLIB z)
fusestep_link_archive(zstd::libzstd_shared zstd)

# LLVM names temporary files with arc4random, which came with glibc 2.36. That one call would keep
# the wheel off Ubuntu 22.04, where many GPUs are, so the compiler carries a private definition.
set(arc4random ${PROJECT_BINARY_DIR}/generated/Arc4random.c)
file(CONFIGURE OUTPUT ${arc4random} CONTENT [[
#include <stdint.h>
#include <time.h>
#include <unistd.h>

__attribute__((visibility("hidden"))) uint32_t arc4random(void) {
  uint32_t value;
  if (getentropy(&value, sizeof value) == 0)
    return value;
  /* Enough for a file name, since LLVM tries another if it is taken. */
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint32_t)now.tv_nsec;
}
]])
target_sources(fusestep_compiler PRIVATE ${arc4random})

function(fusestep_install_in_wheel target folder rpath)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "${rpath}")
  install(TARGETS ${target}
    RUNTIME DESTINATION ${folder} COMPONENT wheel EXCLUDE_FROM_ALL
    LIBRARY DESTINATION ${folder} COMPONENT wheel EXCLUDE_FROM_ALL ${ARGN})
endfunction()
fusestep_install_in_wheel(fusestep_python fusestep $ORIGIN/lib)
fusestep_install_in_wheel(fusestep fusestep/bin $ORIGIN/../lib)
# A wheel cannot hold symbolic links.
fusestep_install_in_wheel(fusestep_runtime fusestep/lib $ORIGIN NAMELINK_SKIP)
fusestep_install_in_wheel(fusestep_compiler fusestep/lib $ORIGIN NAMELINK_SKIP)
