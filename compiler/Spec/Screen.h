// Refuses text that MLIR's parser could not safely be given.

#ifndef FUSESTEP_COMPILER_SPEC_SCREEN_H
#define FUSESTEP_COMPILER_SPEC_SCREEN_H

#include "mlir/IR/Diagnostics.h"

namespace fusestep {

inline constexpr size_t maxSourceBytes = size_t{256} << 10;

/// Reports the first fault in the text of the file called `name`.
mlir::LogicalResult screen(llvm::StringRef text, llvm::StringRef name,
                           mlir::MLIRContext &context);

} // namespace fusestep

#endif // FUSESTEP_COMPILER_SPEC_SCREEN_H
