// Leading singular vectors, from the Gram matrix of the source's shorter side.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_SINGULARVECTORS_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_SINGULARVECTORS_H

#include "runtime/core/LinearAlgebra.h"
#include "runtime/cpu/algebra/Team.h"
#include "runtime/cpu/algebra/Workspace.h"

namespace fusestep::runtime::cpu {

/// The bytes that `compute` needs.
size_t measureRoom(const Leading &call, const Team &team);

void compute(const Leading &call, const Team &team, Workspace room);

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_SINGULARVECTORS_H
