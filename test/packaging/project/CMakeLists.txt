# A user's project in C alone, with a spec of its own or a bundle that was made elsewhere.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES C)
find_package(fusestep 0.1 REQUIRED)

if(BUNDLE)
  fusestep_add_bundle(own BUNDLE ${BUNDLE})
else()
  fusestep_add_bundle(own RULE own.mlir DEPENDS pace.mlir FLAGS --dtype=f32,bf16)
endif()
add_executable(user main.c)
target_link_libraries(user PRIVATE own)
