find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS context)

add_library(fusestep_cuda_standin SHARED
  Access.cpp
  Copies.cpp
  Cublas.cpp
  Cusolver.cpp
  Driver.cpp
  Events.cpp
  Graphs.cpp
  HostCompiler.cpp
  Memory.cpp
  Modules.cpp
  Nvrtc.cpp
  Queue.cpp
  Session.cpp
  Streams.cpp
  Warps.cpp)
target_link_libraries(fusestep_cuda_standin PRIVATE Boost::context ${CMAKE_DL_LIBS})
target_compile_definitions(fusestep_cuda_standin PRIVATE
  FUSESTEP_STANDIN_CLANG="${LLVM_TOOLS_BINARY_DIR}/clang++"
  FUSESTEP_STANDIN_CACHE="${CMAKE_CURRENT_BINARY_DIR}/modules")
# Like a driver, it keeps its state for as long as the process lives.
target_link_options(fusestep_cuda_standin PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
