find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# The package is put together in the build tree, from links to its sources.
set(package ${PROJECT_BINARY_DIR}/python/fusestep)
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/fusestep
  fusestep/*.py fusestep/*.pyi fusestep/py.typed fusestep/optim)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fusestep/${source} ${package}/${source} SYMBOLIC)
endforeach()

# Apart from the rest, so that the runtime's tests can use it without Python.
add_library(fusestep_torch_blas OBJECT native/TorchBlas.cpp native/TorchGemm.cpp)
target_include_directories(fusestep_torch_blas PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fusestep_torch_blas PRIVATE fusestep_headers)

Python_add_library(fusestep_python MODULE
  native/Arrays.cpp
  native/Binder.cpp native/Collectives.cpp native/Libtorch.cpp native/Module.cpp
  native/TensorReader.cpp native/TorchThreads.cpp)
target_compile_definitions(fusestep_python PRIVATE
  Py_LIMITED_API=0x030A0000 FUSESTEP_VERSION="${PROJECT_VERSION}")
target_include_directories(fusestep_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fusestep_python PRIVATE fusestep_torch_blas fusestep::compiler ${CMAKE_DL_LIBS})
set_target_properties(fusestep_python PROPERTIES
  OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})
