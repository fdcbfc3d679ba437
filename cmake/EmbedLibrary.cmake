# Writes the specs under ROOT into OUTPUT, as the definition of getLibrary().

file(GLOB_RECURSE paths RELATIVE ${ROOT} ${ROOT}/*.mlir)
set(code "#include \"compiler/Spec/Library.h\"\n\n")
string(APPEND code "std::span<const fusestep::LibraryFile> fusestep::getLibrary() {\n")
string(APPEND code "  static constexpr LibraryFile files[] = {\n")
foreach(path IN LISTS paths)
  file(READ ${ROOT}/${path} text)
  string(APPEND code "{\"${path}\", R\"spec(${text})spec\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${code}  };\n  return files;\n}\n")
