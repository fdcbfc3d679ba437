// Finds the products that tensors of one shape can make in one call.

#ifndef FUSESTEP_COMPILER_PLAN_FACTORS_H
#define FUSESTEP_COMPILER_PLAN_FACTORS_H

#include "dialect/IR/Optim.h"

namespace fusestep {

/// The products of a scheduled plan whose `alpha` and `beta` follow from
/// hyperparameters and lengths alone. A step count is a tensor's own.
llvm::DenseSet<mlir::Operation *> findCommonProducts(optim::PlanOp plan);

} // namespace fusestep

#endif // FUSESTEP_COMPILER_PLAN_FACTORS_H
