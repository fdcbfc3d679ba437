add_executable(fusestep fusestep.cpp)
target_compile_definitions(fusestep PRIVATE FUSESTEP_VERSION="${PROJECT_VERSION}")
target_include_directories(fusestep PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fusestep PRIVATE fusestep::compiler)

add_executable(fusestep-opt fusestep-opt.cpp)
target_link_libraries(fusestep-opt PRIVATE fusestep_driver)
