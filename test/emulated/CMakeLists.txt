find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

add_executable(fusestep-jit-driver JitDriver.cpp)
target_link_libraries(fusestep-jit-driver PRIVATE fusestep::compiler)

set(environment
  FUSESTEP_TOOL=$<TARGET_FILE:fusestep>
  FUSESTEP_JIT_DRIVER=$<TARGET_FILE:fusestep-jit-driver>
  FUSESTEP_CLANG=${LLVM_TOOLS_BINARY_DIR}/clang)

# ctest reports a skip only where the summary begins with one, so none failed.
function(fusestep_emulated_test name selection)
  add_test(NAME emulated.${name} COMMAND Python::Interpreter -m pytest -q -p no:cacheprovider
    --basetemp=${CMAKE_CURRENT_BINARY_DIR}/${name} ${CMAKE_CURRENT_SOURCE_DIR}/${selection})
  set_tests_properties(emulated.${name} PROPERTIES
    ENVIRONMENT "${environment}" SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped")
endfunction()

fusestep_emulated_test(OlderX86 test_jit.py)
fusestep_emulated_test(OlderX86Objects test_objects.py::test_older_x86)
fusestep_emulated_test(Neon test_objects.py::test_neon)
fusestep_emulated_test(Avx512 test_objects.py::test_avx512)
fusestep_emulated_test(Bundle test_bundle.py)
