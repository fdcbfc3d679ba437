# A client of the runtime's C++ API, so unlike the rest of the compiler it has exceptions.
add_library(fusestep_check STATIC Allowance.cpp Check.cpp Speed.cpp Storage.cpp Trial.cpp)
target_include_directories(fusestep_check PRIVATE ${PROJECT_SOURCE_DIR} ../include)
target_link_libraries(fusestep_check
  PRIVATE fusestep::runtime INTERFACE $<LINK_ONLY:fusestep_interpreter>)
