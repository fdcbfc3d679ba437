// A scheduled plan, told to the runtime and to people.

#ifndef FUSESTEP_COMPILER_PLAN_DESCRIBE_H
#define FUSESTEP_COMPILER_PLAN_DESCRIBE_H

#include "dialect/IR/Optim.h"

namespace fusestep {

/// The plan as the runtime reads it: JSON, in FUSESTEP_PLAN_FORMAT.
std::string serializePlan(optim::PlanOp plan);

/// The plan's buffers, phases and cost, as `fusestep explain` prints them.
std::string explainPlan(optim::PlanOp plan);

} // namespace fusestep

#endif // FUSESTEP_COMPILER_PLAN_DESCRIBE_H
