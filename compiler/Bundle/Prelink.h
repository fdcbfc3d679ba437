// Links an object file ahead of time, for any CPU, so that the runtime needs
// neither a linker nor any knowledge of ELF.

#ifndef FUSESTEP_COMPILER_BUNDLE_PRELINK_H
#define FUSESTEP_COMPILER_BUNDLE_PRELINK_H

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

#include <map>

namespace fusestep {

/// Code and constants that work at the start of any page.
struct Prelinked {
  std::string bytes;
  /// The offset of each function.
  llvm::StringMap<uint64_t> symbols;
  /// By the offset at which the loader must write that function's address.
  std::map<uint64_t, std::string> imports;
};

llvm::Expected<Prelinked> prelink(llvm::StringRef object);

} // namespace fusestep

#endif // FUSESTEP_COMPILER_BUNDLE_PRELINK_H
