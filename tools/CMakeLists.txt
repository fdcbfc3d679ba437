add_executable(fusestep fusestep.cpp)
target_compile_definitions(fusestep PRIVATE FUSESTEP_VERSION="${PROJECT_VERSION}")
target_link_libraries(fusestep PRIVATE fusestep::compiler)

add_executable(fusestep-opt fusestep-opt.cpp)
target_link_libraries(fusestep-opt PRIVATE fusestep_spec fusestep_plan fusestep_target_cpu)
