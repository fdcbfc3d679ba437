add_executable(fusestep fusestep.cpp)
add_executable(fusestep::command ALIAS fusestep)
target_compile_definitions(fusestep PRIVATE FUSESTEP_VERSION="${PROJECT_VERSION}")
target_include_directories(fusestep PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fusestep PRIVATE fusestep::compiler)

add_executable(fusestep-opt fusestep-opt.cpp)
target_link_libraries(fusestep-opt PRIVATE fusestep_driver)
# The precompiled header is for -fPIC, not -fPIE.
set_target_properties(fusestep-opt PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(fusestep-opt PRIVATE -fPIC)
target_precompile_headers(fusestep-opt REUSE_FROM fusestep_precompiled)

# For `tools/dev lint`. It needs Clang's headers, and takes its symbols from clang-tidy.
add_library(fusestep_tidy_scope MODULE EXCLUDE_FROM_ALL TidyScope.cpp)
target_include_directories(fusestep_tidy_scope SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_compile_options(fusestep_tidy_scope PRIVATE -O0 -fno-exceptions)
