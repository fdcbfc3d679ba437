// CUDA C++ for the types and operations of arith and math.

#ifndef FUSESTEP_COMPILER_TARGET_CUDA_EXPRESSIONS_H
#define FUSESTEP_COMPILER_TARGET_CUDA_EXPRESSIONS_H

#include "mlir/IR/Operation.h"

namespace fusestep::cuda {

llvm::StringRef spellType(mlir::Type type);

/// A literal of `type` that reads back as exactly `value` rounded to it.
std::string spellReal(double value, mlir::Type type);

/// `op` applied to `operands`, which are names. Fails, with a diagnostic, on an
/// operation that the compiler does not produce.
mlir::FailureOr<std::string>
spellOperation(mlir::Operation *op, llvm::ArrayRef<std::string> operands);

} // namespace fusestep::cuda

#endif // FUSESTEP_COMPILER_TARGET_CUDA_EXPRESSIONS_H
