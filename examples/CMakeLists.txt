add_executable(fusestep-demo demo.cpp)
target_link_libraries(fusestep-demo PRIVATE fusestep::compiler)
