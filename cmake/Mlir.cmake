# Finds MLIR 22, and provides what the layers that use it share.

if(NOT MLIR_DIR)
  find_program(LLVM_CONFIG NAMES llvm-config-22 llvm-config)
  if(LLVM_CONFIG)
    execute_process(COMMAND ${LLVM_CONFIG} --prefix
      OUTPUT_VARIABLE llvm_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
endif()
find_package(MLIR REQUIRED CONFIG HINTS ${llvm_prefix})
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "fusestep needs MLIR 22, but ${MLIR_DIR} is ${LLVM_VERSION}; set MLIR_DIR")
endif()
find_program(FUSESTEP_TBLGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH REQUIRED)

# MLIR's archives name the shared libLLVM as a dependency. Linking only archives instead makes the
# compiler self-contained, and keeps it apart from any other LLVM in the process, such as Triton's.
function(fusestep_static_closure result)
  set(pending ${ARGN})
  set(seen LLVM MLIR)
  while(pending)
    list(POP_FRONT pending library)
    string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" library "${library}")
    if(library IN_LIST seen OR NOT TARGET "${library}")
      continue()
    endif()
    list(APPEND seen ${library})
    get_target_property(type ${library} TYPE)
    if(type STREQUAL STATIC_LIBRARY)
      list(APPEND archives $<TARGET_FILE:${library}>)
      get_target_property(needs ${library} INTERFACE_LINK_LIBRARIES)
      if(needs)
        list(APPEND pending ${needs})
      endif()
    elseif(NOT library MATCHES "^(LLVM|MLIR)")
      list(APPEND system ${library})
    endif()
  endwhile()
  set(${result} -Wl,--start-group ${archives} -Wl,--end-group ${system} PARENT_SCOPE)
endfunction()

llvm_map_components_to_libnames(llvm_libraries
  Passes OrcJIT X86CodeGen X86Desc X86Info AArch64CodeGen AArch64Desc AArch64Info)
fusestep_static_closure(mlir_archives
  MLIRArithToLLVM MLIRBuiltinToLLVMIRTranslation MLIRControlFlowToLLVM MLIRFuncToLLVM
  MLIRLLVMToLLVMIRTranslation MLIRMathToLLVM MLIRMathTransforms MLIROptLib MLIRParser
  MLIRSCFToControlFlow MLIRTransforms MLIRUBToLLVM MLIRVectorToLLVM ${llvm_libraries})

add_library(fusestep_mlir INTERFACE)
target_include_directories(fusestep_mlir INTERFACE ${PROJECT_SOURCE_DIR})
# Generated code counts as a system header, so that warnings are about ours.
target_include_directories(fusestep_mlir SYSTEM INTERFACE
  ${PROJECT_BINARY_DIR}/generated ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_compile_options(fusestep_mlir INTERFACE
  -fno-exceptions $<$<NOT:$<BOOL:${LLVM_ENABLE_RTTI}>>:-fno-rtti>)
target_link_libraries(fusestep_mlir INTERFACE ${mlir_archives} ${CMAKE_DL_LIBS})
target_link_options(fusestep_mlir INTERFACE LINKER:--gc-sections LINKER:--as-needed)

# One precompiled header serves every layer.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/Precompiled.cpp CONTENT "")
add_library(fusestep_precompiled OBJECT ${PROJECT_BINARY_DIR}/generated/Precompiled.cpp)
target_link_libraries(fusestep_precompiled PRIVATE fusestep_mlir)
target_precompile_headers(fusestep_precompiled PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/ControlFlow/IR/ControlFlowOps.h>
  <mlir/Dialect/Func/IR/FuncOps.h> <mlir/Dialect/LLVMIR/LLVMDialect.h>
  <mlir/Dialect/Math/IR/Math.h> <mlir/Dialect/SCF/IR/SCF.h> <mlir/Dialect/Vector/IR/VectorOps.h>
  <mlir/IR/BuiltinOps.h> <mlir/IR/DialectImplementation.h> <mlir/Pass/Pass.h>
  <mlir/Pass/PassManager.h> <llvm/Support/JSON.h>)
# ccache can reuse only a precompiled header that carries no time stamp.
target_compile_options(fusestep_precompiled PRIVATE
  "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")

add_custom_target(fusestep_generated)

# Runs mlir-tblgen on `source`, with the flags that follow, to make generated/<output>.
function(fusestep_tablegen source output)
  set(path ${PROJECT_BINARY_DIR}/generated/${output})
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(ABSOLUTE_PATH source)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path} DEPENDS ${source} DEPFILE ${path}.d
    COMMAND ${FUSESTEP_TBLGEN} ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR}/dialect/IR ${source}
            --write-if-changed -o ${path} -d ${path}.d)
  string(MAKE_C_IDENTIFIER generate_${output} target)
  add_custom_target(${target} DEPENDS ${path})
  add_dependencies(fusestep_generated ${target})
endfunction()

# A static library of compiler code: fusestep_layer(name SOURCES ... USES ...).
function(fusestep_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES")
  add_library(${name} STATIC ${layer_SOURCES})
  target_link_libraries(${name} PUBLIC ${layer_USES} fusestep_mlir)
  target_precompile_headers(${name} REUSE_FROM fusestep_precompiled)
  add_dependencies(${name} fusestep_generated)
endfunction()
