// Compiled kernels, kept between processes.

#ifndef FUSESTEP_COMPILER_JIT_DISKCACHE_H
#define FUSESTEP_COMPILER_JIT_DISKCACHE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace fusestep {

/// A plan with the machine code of its kernels.
struct Artifact {
  std::string plan;
  std::string object;
};

/// A digest of `parts` and of this build of the compiler.
std::string makeCacheKey(llvm::ArrayRef<llvm::StringRef> parts);

/// Anything short of an intact entry under this very key is a miss.
std::optional<Artifact> readCache(llvm::StringRef key);

/// Writes an entry whole or not at all. A failure only costs a later miss.
void writeCache(llvm::StringRef key, const Artifact &artifact);

} // namespace fusestep

#endif // FUSESTEP_COMPILER_JIT_DISKCACHE_H
