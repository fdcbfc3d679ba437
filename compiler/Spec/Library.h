// The files of optimizers/, which are built into the compiler.

#ifndef FUSESTEP_COMPILER_SPEC_LIBRARY_H
#define FUSESTEP_COMPILER_SPEC_LIBRARY_H

#include <span>
#include <string_view>

namespace fusestep {

struct LibraryFile {
  /// Relative to optimizers/.
  std::string_view path;
  std::string_view text;
};

/// Sorted by path. The build generates the definition.
std::span<const LibraryFile> getLibrary();

} // namespace fusestep

#endif // FUSESTEP_COMPILER_SPEC_LIBRARY_H
