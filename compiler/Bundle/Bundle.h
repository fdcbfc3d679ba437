// Compiles a rule ahead of time, into a file that the runtime alone can run.

#ifndef FUSESTEP_COMPILER_BUNDLE_BUNDLE_H
#define FUSESTEP_COMPILER_BUNDLE_BUNDLE_H

#include "compiler/Spec/Spec.h"

namespace fusestep {

/// The bytes of a bundle with the variants that `flags` ask for.
llvm::Expected<std::string> makeBundle(const Spec &spec,
                                       llvm::ArrayRef<llvm::StringRef> flags);

/// Whether `rule` is not a shipped name, but a file that begins as a bundle.
bool isBundle(llvm::StringRef rule);

} // namespace fusestep

#endif // FUSESTEP_COMPILER_BUNDLE_BUNDLE_H
