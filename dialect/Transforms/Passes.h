// The target-independent passes; Passes.td describes them.

#ifndef FUSESTEP_DIALECT_TRANSFORMS_PASSES_H
#define FUSESTEP_DIALECT_TRANSFORMS_PASSES_H

#include "dialect/IR/Optim.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Pass/Pass.h"

namespace fusestep::optim {

/// Marks an `arith.select` whose condition nearly always holds.
inline constexpr llvm::StringLiteral likelyAttrName = "optim.likely";

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "dialect/Transforms/Passes.h.inc"

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_TRANSFORMS_PASSES_H
