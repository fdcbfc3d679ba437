// Copies between a tensor with any strides and contiguous memory.

#ifndef FUSESTEP_RUNTIME_CPU_STRIDED_H
#define FUSESTEP_RUNTIME_CPU_STRIDED_H

#include "runtime/core/Tensor.h"

namespace fusestep::runtime::cpu {

// Both take `count` elements from number `first`, in row-major order.
void gather(const Tensor &from, int64_t first, int64_t count, std::byte *to);
void scatter(const Tensor &to, int64_t first, int64_t count,
             const std::byte *from);

void fillZero(const Tensor &tensor);

} // namespace fusestep::runtime::cpu

#endif // FUSESTEP_RUNTIME_CPU_STRIDED_H
