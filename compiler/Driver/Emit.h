// What the `fusestep` command prints.

#ifndef FUSESTEP_COMPILER_DRIVER_EMIT_H
#define FUSESTEP_COMPILER_DRIVER_EMIT_H

#include "compiler/Spec/Spec.h"

namespace fusestep {

/// Compiles `spec` as far as the settings ask; see fusestep_compile.
llvm::Expected<std::string> emit(const Spec &spec,
                                 llvm::ArrayRef<llvm::StringRef> settings);

/// The shipped rules, one a line, each with its title.
llvm::Expected<std::string> listRules();

} // namespace fusestep

#endif // FUSESTEP_COMPILER_DRIVER_EMIT_H
