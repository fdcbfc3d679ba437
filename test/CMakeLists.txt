# No test reads or fills the user's own kernel cache.
set(cache ${CMAKE_CURRENT_BINARY_DIR}/kernel-cache)
# Nor do the tests' programs belong beside the tools.
unset(CMAKE_RUNTIME_OUTPUT_DIRECTORY)

add_test(NAME lit COMMAND ${LLVM_TOOLS_BINARY_DIR}/lit -sv ${CMAKE_CURRENT_SOURCE_DIR}
  --param build=${PROJECT_BINARY_DIR} --param llvm_tools=${LLVM_TOOLS_BINARY_DIR})
add_test(NAME demo COMMAND fusestep-demo --no-timing)
add_test(NAME demo-muon COMMAND fusestep-demo --muon)
set_tests_properties(lit demo demo-muon PROPERTIES ENVIRONMENT FUSESTEP_CACHE_DIR=${cache})

add_subdirectory(examples)
add_subdirectory(runtime)
add_subdirectory(fuzz)
add_subdirectory(emulated)
add_subdirectory(cuda)
add_subdirectory(cuda/static)
add_subdirectory(random)
