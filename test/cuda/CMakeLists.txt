add_subdirectory(standin)

find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(fusestep-cuda-tests
  ../runtime/Main.cpp
  ../runtime/Support.cpp
  FailuresTest.cpp
  Gpu.cpp
  HostMemoryTest.cpp
  MatricesTest.cpp
  PoolsTest.cpp
  ResultsTest.cpp
  StandinTest.cpp
  StreamsTest.cpp
  TotalsTest.cpp)
target_link_libraries(fusestep-cuda-tests PRIVATE
  fusestep::compiler fusestep_cuda_standin GTest::gtest)
# The stand-in's cubins stay out of the cache that the real NVRTC fills.
target_compile_definitions(fusestep-cuda-tests PRIVATE
  FUSESTEP_SCRATCH_DIR="${CMAKE_CURRENT_BINARY_DIR}/scratch"
  FUSESTEP_STANDIN="$<TARGET_FILE:fusestep_cuda_standin>"
  FUSESTEP_TEST_CACHE_DIR="${CMAKE_CURRENT_BINARY_DIR}/kernel-cache")
target_precompile_headers(fusestep-cuda-tests PRIVATE
  <gtest/gtest.h> <algorithm> <cmath> <deque> <filesystem> <functional> <span>)
target_compile_options(fusestep-cuda-tests PRIVATE -O0 -fsanitize=address
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
target_link_options(fusestep-cuda-tests PRIVATE -fsanitize=address)
# Only this file is worth optimizing: it makes millions of elements.
set_source_files_properties(../runtime/Support.cpp PROPERTIES
  COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
gtest_discover_tests(fusestep-cuda-tests TEST_PREFIX cuda. DISCOVERY_MODE PRE_TEST)
