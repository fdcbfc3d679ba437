// Leading singular vectors, from the Gram matrix of the source's shorter side.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_SINGULARVECTORS_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_SINGULARVECTORS_H

#include "runtime/cpu/algebra/Room.h"
#include "runtime/cpu/algebra/Team.h"

namespace fusestep::runtime::cpu {

/// The bytes that `compute` needs.
size_t measureRoom(const Leading &call, int32_t threads);

void compute(const Leading &call, const Team &team, Room room);

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_SINGULARVECTORS_H
