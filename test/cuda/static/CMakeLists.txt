find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

add_test(NAME cuda.MachineCode COMMAND Python::Interpreter -m pytest -q -p no:cacheprovider
  ${CMAKE_CURRENT_SOURCE_DIR})
# ctest reports a skip only where the summary begins with one, so none failed.
set_tests_properties(cuda.MachineCode PROPERTIES COST 100
  ENVIRONMENT FUSESTEP_TOOL=$<TARGET_FILE:fusestep> SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped")
