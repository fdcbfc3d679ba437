# find_package(fusestep) gives fusestep::runtime and fusestep_add_bundle, and where the component
# `compiler` is installed, fusestep::compiler and fusestep::command.

include(${CMAKE_CURRENT_LIST_DIR}/runtime.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/compiler.cmake OPTIONAL)
include(${CMAKE_CURRENT_LIST_DIR}/AddBundle.cmake)

foreach(fusestep_component IN LISTS fusestep_FIND_COMPONENTS)
  if(TARGET fusestep::${fusestep_component})
    set(fusestep_${fusestep_component}_FOUND TRUE)
  elseif(fusestep_FIND_REQUIRED_${fusestep_component})
    set(fusestep_FOUND FALSE)
    set(fusestep_NOT_FOUND_MESSAGE "This installation has no component '${fusestep_component}'")
  endif()
endforeach()
