# fusestep_add_bundle(<name> RULE <shipped name or spec file> [FLAGS <flag>...] [DEPENDS <file>...])
# fusestep_add_bundle(<name> BUNDLE <file>)
#
# Makes the static library <name>, which holds a bundle and links only the runtime. Its header
# <name>.h declares
#
#   fusestep_status <name>_open(fusestep_rule **rule);
#
# FLAGS are those of `fusestep compile`. DEPENDS lists the files of yours that the spec imports.
function(fusestep_add_bundle name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "RULE;BUNDLE" "FLAGS;DEPENDS")
  if(arg_UNPARSED_ARGUMENTS OR (arg_RULE AND arg_BUNDLE) OR NOT (arg_RULE OR arg_BUNDLE)
     OR (arg_BUNDLE AND (arg_FLAGS OR arg_DEPENDS)))
    message(FATAL_ERROR "fusestep_add_bundle(${name}) takes RULE with FLAGS and DEPENDS, or BUNDLE")
  endif()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}.fusestep)

  if(arg_BUNDLE)
    get_filename_component(bundle ${arg_BUNDLE} ABSOLUTE)
  else()
    if(NOT TARGET fusestep::command)
      message(FATAL_ERROR "fusestep_add_bundle(${name}): RULE needs the compiler, and only the "
        "runtime is installed; compile the rule elsewhere, and pass the result as BUNDLE")
    endif()
    if(arg_RULE MATCHES "[./]")
      get_filename_component(arg_RULE ${arg_RULE} ABSOLUTE)
      list(APPEND arg_DEPENDS ${arg_RULE})
    endif()
    set(bundle ${folder}/${name}.bundle)
    add_custom_command(OUTPUT ${bundle} DEPENDS fusestep::command ${arg_DEPENDS} VERBATIM
      COMMAND fusestep::command compile ${arg_RULE} ${arg_FLAGS} --emit=bundle -o ${bundle})
  endif()

  # The source is both C and C++, so the project needs only one of them.
  if(CMAKE_C_COMPILER_LOADED)
    set(source ${folder}/${name}.c)
  else()
    set(source ${folder}/${name}.cpp)
  endif()
  string(MAKE_C_IDENTIFIER ${name} symbol)
  file(CONFIGURE OUTPUT ${folder}/${name}.h @ONLY CONTENT [[
/* Made by fusestep_add_bundle. */

#pragma once

#include "fusestep/runtime.h"

#ifdef __cplusplus
extern "C"
#endif
fusestep_status @symbol@_open(fusestep_rule **rule);
]])
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
/* Made by fusestep_add_bundle. */

#include "@name@.h"

#include "fusestep/bundle.h"

__asm__(".pushsection .rodata\n"
        "@symbol@_begin: .incbin \"@bundle@\"\n"
        "@symbol@_end:\n"
        ".popsection\n");

__attribute__((visibility("hidden"))) extern const char @symbol@_begin[], @symbol@_end[];

fusestep_status @symbol@_open(fusestep_rule **rule) {
  return fusestep_bundle_open_memory(@symbol@_begin, (size_t)(@symbol@_end - @symbol@_begin), rule);
}
]])

  add_library(${name} STATIC ${source} ${bundle})
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS ${bundle})
  # Link-time optimization could part the function from the labels that it uses.
  target_compile_options(${name} PRIVATE -fno-lto)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${folder}>)
  target_link_libraries(${name} PUBLIC fusestep::runtime)
endfunction()
