# Only Rule.cpp sees MLIR, and the rest builds faster without its precompiled header.
fusestep_layer(fusestep_interpreter USES fusestep_dialect SOURCES
  Array.cpp Builder.cpp Functions.cpp Rule.cpp Step.cpp)
set_source_files_properties(Array.cpp Builder.cpp Functions.cpp Step.cpp
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
