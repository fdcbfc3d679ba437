// Compiles variants on demand, and links those for the CPU into this process.

#ifndef FUSESTEP_COMPILER_JIT_JIT_H
#define FUSESTEP_COMPILER_JIT_JIT_H

#include "compiler/Spec/Spec.h"
#include "fusestep/abi.h"

namespace fusestep {

/// The program for the variant that `settings` name, from memory, from the disk
/// cache or newly compiled. It lasts as long as the process. Any thread may
/// call this.
llvm::Expected<fusestep_program>
getProgram(const Spec &spec, llvm::ArrayRef<llvm::StringRef> settings);

} // namespace fusestep

#endif // FUSESTEP_COMPILER_JIT_JIT_H
