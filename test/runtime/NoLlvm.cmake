# Fails if the shared library LIBRARY loads LLVM or has it compiled in.

file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${LIBRARY}
  RESOLVED_DEPENDENCIES_VAR resolved UNRESOLVED_DEPENDENCIES_VAR unresolved)
if(NOT resolved MATCHES "libc\\.so")
  message(FATAL_ERROR "cannot read the dependencies of ${LIBRARY}")
endif()
foreach(dependency IN LISTS resolved unresolved)
  cmake_path(GET dependency FILENAME name)
  if(name MATCHES "LLVM|MLIR|fusestep_compiler")
    message(FATAL_ERROR "${LIBRARY} loads ${dependency}")
  endif()
endforeach()

# Mangled names stay in type information even where symbols are stripped.
file(STRINGS ${LIBRARY} names REGEX "N4(llvm|mlir)[0-9]" LIMIT_COUNT 3)
if(names)
  message(FATAL_ERROR "${LIBRARY} holds ${names}")
endif()
