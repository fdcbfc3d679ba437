// Matrix products, as calls of a library's gemm on tiles.

#ifndef FUSESTEP_RUNTIME_CPU_ALGEBRA_PRODUCTS_H
#define FUSESTEP_RUNTIME_CPU_ALGEBRA_PRODUCTS_H

#include "runtime/cpu/algebra/Room.h"
#include "runtime/cpu/algebra/Team.h"

namespace fusestep::runtime::cpu {

/// The bytes that `compute` needs, a few megabytes at most for each thread.
size_t measureRoom(const Product &call, int32_t threads);

/// Also takes f32 operands with an f64 result, which it then sums in f64.
void compute(const Product &call, const Team &team, Room room);

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_ALGEBRA_PRODUCTS_H
