// The compiler's passes; Passes.td describes them.

#ifndef FUSESTEP_COMPILER_PASSES_H
#define FUSESTEP_COMPILER_PASSES_H

#include "dialect/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace fusestep {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "compiler/Passes.h.inc"

} // namespace fusestep

#endif // FUSESTEP_COMPILER_PASSES_H
