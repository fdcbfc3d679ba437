find_package(Boost 1.81 REQUIRED CONFIG)
find_package(Threads REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

add_library(fusestep_headers INTERFACE)
target_include_directories(fusestep_headers INTERFACE include)
target_include_directories(fusestep_headers SYSTEM INTERFACE ${DLPACK_INCLUDE_DIR})

# Apart from the rest, so that its tests can reach what the runtime does not export.
add_library(fusestep_cpu_algebra OBJECT
  cpu/algebra/Algebra.cpp
  cpu/algebra/Libraries.cpp
  cpu/algebra/Orthonormalizer.cpp
  cpu/algebra/Products.cpp
  cpu/algebra/Reflections.cpp
  cpu/algebra/SingularVectors.cpp
  cpu/algebra/Team.cpp
  cpu/algebra/Tiling.cpp
  cpu/algebra/Tridiagonal.cpp
  cpu/algebra/Vectors.cpp)
target_include_directories(fusestep_cpu_algebra PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(fusestep_cpu_algebra PUBLIC fusestep_headers ${CMAKE_DL_LIBS})

add_library(fusestep_runtime SHARED
  bundle/Advice.cpp
  bundle/Bundle.cpp
  bundle/Host.cpp
  bundle/Image.cpp
  core/CApi.cpp
  core/Calls.cpp
  core/Commons.cpp
  core/Dlpack.cpp
  core/Envelope.cpp
  core/Files.cpp
  core/Group.cpp
  core/Job.cpp
  core/Json.cpp
  core/Liaison.cpp
  core/Loans.cpp
  core/Optimizer.cpp
  core/Outline.cpp
  core/Packs.cpp
  core/Param.cpp
  core/Plan.cpp
  core/Rule.cpp
  core/SavedState.cpp
  core/Shard.cpp
  core/States.cpp
  core/Step.cpp
  core/Tensor.cpp
  cpu/Backend.cpp
  cpu/BackendCalls.cpp
  cpu/Caller.cpp
  cpu/Chunks.cpp
  cpu/Combine.cpp
  cpu/Memory.cpp cpu/Roster.cpp
  cpu/Strided.cpp
  cpu/ThreadPool.cpp
  cuda/Agenda.cpp
  cuda/Algebra.cpp
  cuda/Backend.cpp
  cuda/BasisFinder.cpp
  cuda/Batches.cpp
  cuda/Caller.cpp
  cuda/Courier.cpp
  cuda/Cublas.cpp
  cuda/Cusolver.cpp
  cuda/Driver.cpp
  cuda/Gpu.cpp
  cuda/Launcher.cpp
  cuda/Library.cpp
  cuda/Nvrtc.cpp
  cuda/Offloader.cpp
  cuda/Shuttle.cpp
  cuda/Table.cpp)
add_library(fusestep::runtime ALIAS fusestep_runtime)
set_target_properties(fusestep_runtime PROPERTIES OUTPUT_NAME fusestep)
target_include_directories(fusestep_runtime PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(fusestep_runtime SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(fusestep_runtime
  PUBLIC $<BUILD_INTERFACE:fusestep_headers>
  PRIVATE fusestep_cpu_algebra Boost::headers Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(fusestep_runtime PRIVATE
  <boost/container/small_vector.hpp> <boost/json.hpp> <map> <mutex> <sstream>)
target_compile_options(fusestep_runtime PRIVATE
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
fusestep_export_c_api(fusestep_runtime)
