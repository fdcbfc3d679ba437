fusestep_tablegen(Passes.td compiler/Passes.h.inc -gen-pass-decls -name=Compiler)

set(library ${PROJECT_BINARY_DIR}/generated/Library.cpp)
file(GLOB_RECURSE specs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/optimizers/*.mlir)
add_custom_command(OUTPUT ${library} DEPENDS ${specs} ${PROJECT_SOURCE_DIR}/cmake/EmbedLibrary.cmake
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/optimizers -DOUTPUT=${library}
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedLibrary.cmake)

fusestep_layer(fusestep_spec USES fusestep_dialect SOURCES
  Spec/Diagnostics.cpp Spec/ResolveImports.cpp Spec/Screen.cpp Spec/Sources.cpp
  Spec/Spec.cpp ${library})
fusestep_layer(fusestep_plan USES fusestep_dialect fusestep_headers SOURCES
  Plan/Describe.cpp Plan/Factors.cpp Plan/Limits.cpp Plan/Placement.cpp Plan/Schedule.cpp
  Plan/Shard.cpp)
fusestep_layer(fusestep_target_cpu USES fusestep_dialect SOURCES
  Target/CPU/Frame.cpp Target/CPU/Grid.cpp Target/CPU/Lookups.cpp Target/CPU/Loops.cpp
  Target/CPU/LowerToCpu.cpp Target/CPU/LowerToLlvm.cpp Target/CPU/Machine.cpp
  Target/CPU/StageLoops.cpp Target/CPU/Stages.cpp Target/CPU/Tabulate.cpp Target/CPU/Tile.cpp
  Target/CPU/Traffic.cpp Target/CPU/VectorBuilder.cpp)
add_subdirectory(Target/CUDA)
fusestep_layer(fusestep_driver
  USES fusestep_spec fusestep_plan fusestep_target_cpu fusestep_target_cuda SOURCES
  Driver/Emit.cpp Driver/Pipeline.cpp)
fusestep_layer(fusestep_bundle USES fusestep_driver SOURCES
  Bundle/Bundle.cpp Bundle/Coverage.cpp Bundle/Prelink.cpp)
fusestep_layer(fusestep_jit USES fusestep_driver SOURCES Jit/DiskCache.cpp Jit/Jit.cpp)
add_subdirectory(Check)

add_library(fusestep_compiler SHARED CApi.cpp)
add_library(fusestep::compiler ALIAS fusestep_compiler)
target_include_directories(fusestep_compiler PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(fusestep_compiler
  PUBLIC fusestep::runtime
  PRIVATE fusestep_bundle fusestep_check fusestep_jit ${CMAKE_CURRENT_SOURCE_DIR}/Jit/BuildId.ld)
target_link_options(fusestep_compiler PRIVATE LINKER:--build-id=sha1)
fusestep_export_c_api(fusestep_compiler)
