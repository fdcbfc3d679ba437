// Bounds a plan's size, and with it the time that a target takes.

#ifndef FUSESTEP_COMPILER_PLAN_LIMITS_H
#define FUSESTEP_COMPILER_PLAN_LIMITS_H

#include "dialect/IR/Optim.h"

namespace fusestep {

/// For an expanded plan, before or after it is scheduled.
mlir::LogicalResult verifySize(optim::PlanOp plan);

} // namespace fusestep

#endif // FUSESTEP_COMPILER_PLAN_LIMITS_H
