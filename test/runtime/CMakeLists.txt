find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(fusestep-runtime-tests
  BuiltinsTest.cpp
  BundleTest.cpp
  CopyTest.cpp
  DlpackTest.cpp
  ErrorsTest.cpp
  ExtentsTest.cpp
  GroupStateTest.cpp
  GroupsTest.cpp
  GuardPagesTest.cpp
  LargeCountsTest.cpp
  LayoutTest.cpp
  Main.cpp
  OutOfMemoryTest.cpp
  PhasesTest.cpp
  ProviderTest.cpp
  ReferenceTest.cpp
  SavedStateTest.cpp
  StateTest.cpp
  Support.cpp
  ThreadsTest.cpp)
target_link_libraries(fusestep-runtime-tests PRIVATE fusestep::compiler GTest::gtest)
target_include_directories(fusestep-runtime-tests SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(fusestep-runtime-tests PRIVATE
  FUSESTEP_SCRATCH_DIR="${CMAKE_CURRENT_BINARY_DIR}/scratch"
  FUSESTEP_TEST_CACHE_DIR="${cache}")
target_precompile_headers(fusestep-runtime-tests PRIVATE
  <gtest/gtest.h> <algorithm> <cmath> <deque> <filesystem> <functional> <span>)
# Optimizing these takes longer than it saves.
target_compile_options(fusestep-runtime-tests PRIVATE -O0
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
gtest_discover_tests(fusestep-runtime-tests TEST_PREFIX runtime. DISCOVERY_MODE PRE_TEST)

# The runtime does not export what this tests. One process loads torch's library only once.
add_executable(fusestep-algebra-tests
  AlgebraTest.cpp ${PROJECT_SOURCE_DIR}/runtime/cpu/ThreadPool.cpp)
target_link_libraries(fusestep-algebra-tests PRIVATE fusestep_cpu_algebra GTest::gtest_main)
target_compile_options(fusestep-algebra-tests PRIVATE -O1)
add_test(NAME runtime.Algebra COMMAND fusestep-algebra-tests)
if(FUSESTEP_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  set(libtorch ${Python_SITEARCH}/torch/lib/libtorch_cpu.so)
  if(EXISTS ${libtorch})
    target_link_libraries(fusestep-algebra-tests PRIVATE fusestep_torch_blas)
    target_compile_definitions(fusestep-algebra-tests PRIVATE FUSESTEP_LIBTORCH="${libtorch}")
  endif()
endif()

add_executable(fusestep-from-c from_c.c)
set_target_properties(fusestep-from-c PROPERTIES
  C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
target_compile_options(fusestep-from-c PRIVATE -pedantic-errors)
target_link_libraries(fusestep-from-c PRIVATE fusestep::compiler)
add_test(NAME runtime.FromC COMMAND fusestep-from-c)
set_tests_properties(runtime.FromC PROPERTIES ENVIRONMENT FUSESTEP_CACHE_DIR=${cache})

add_test(NAME runtime.NoLlvm COMMAND ${CMAKE_COMMAND}
  -DLIBRARY=$<TARGET_FILE:fusestep::runtime> -P ${CMAKE_CURRENT_SOURCE_DIR}/NoLlvm.cmake)
