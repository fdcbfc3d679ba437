# The text that goes before every generated kernel, in the order of its needs.
set(parts Jobs Storage Combine Cursor Loops Totals Pools Bases)
list(TRANSFORM parts REPLACE ".+" "Prelude/\\0.cuh")
list(PREPEND parts ${PROJECT_SOURCE_DIR}/runtime/include/fusestep/cuda_table.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
set(prelude "")
foreach(part IN LISTS parts)
  file(READ ${part} text)
  string(APPEND prelude "\n${text}")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/compiler/Target/CUDA/Prelude.inc
  CONTENT "R\"cuda(@prelude@)cuda\"" @ONLY)

fusestep_layer(fusestep_target_cuda USES fusestep_dialect fusestep_headers SOURCES
  EmitCuda.cpp Expressions.cpp Nvrtc.cpp Statements.cpp)
