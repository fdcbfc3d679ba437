# Part of fusestep's build, and also a project of its own against an installed fusestep.
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET fusestep::runtime)
  project(fusestep-examples LANGUAGES C CXX)
  set(CMAKE_CXX_STANDARD 20)
  find_package(fusestep 0.1 REQUIRED COMPONENTS compiler)
endif()

fusestep_add_bundle(adamw8bit RULE adamw FLAGS --state-format=dynamic8)

add_executable(01_plain_c 01_plain_c.c)
target_link_libraries(01_plain_c PRIVATE adamw8bit)

add_executable(02_jit 02_jit.cpp)
target_link_libraries(02_jit PRIVATE fusestep::compiler)

# find_package(Torch) would serve too, but for a CUDA build of torch it insists on the toolkit.
set(LIBTORCH_DIR "" CACHE PATH "LibTorch, or the folder of Python's torch package, for 03_libtorch")
if(LIBTORCH_DIR)
  add_executable(03_libtorch 03_libtorch.cpp)
  target_include_directories(03_libtorch SYSTEM PRIVATE ${LIBTORCH_DIR}/include)
  target_link_libraries(03_libtorch PRIVATE
    adamw8bit ${LIBTORCH_DIR}/lib/libtorch_cpu.so ${LIBTORCH_DIR}/lib/libc10.so)
endif()

add_executable(fusestep-demo demo.cpp)
target_link_libraries(fusestep-demo PRIVATE fusestep::compiler)
