# Only this file sees MLIR, and the rest builds faster without its precompiled header.
fusestep_layer(fusestep_random_oracle USES fusestep_interpreter fusestep_spec SOURCES Oracle.cpp)

add_executable(fusestep-random Generator.cpp Main.cpp RandomHost.cpp)
target_include_directories(fusestep-random PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fusestep-random PRIVATE
  fusestep::compiler fusestep_check $<LINK_ONLY:fusestep_random_oracle> fusestep_cuda_standin)
target_compile_definitions(fusestep-random PRIVATE
  FUSESTEP_STANDIN="$<TARGET_FILE:fusestep_cuda_standin>")
target_compile_options(fusestep-random PRIVATE -O0)

add_test(NAME random.cpu COMMAND fusestep-random cpu 0 75)
add_test(NAME random.cuda COMMAND fusestep-random cuda 0 4)
add_test(NAME random.planted COMMAND fusestep-random planted 0 8)
