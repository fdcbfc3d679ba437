// Random bits that are a pure function of a counter.

#ifndef FUSESTEP_DIALECT_TRANSFORMS_RANDOM_H
#define FUSESTEP_DIALECT_TRANSFORMS_RANDOM_H

#include "dialect/IR/Optim.h"

namespace fusestep::optim {

/// All of type i32, and shared by a tensor.
struct Counter {
  mlir::Value key0, key1, step, stream, origin;
};

/// 24 bits for each element, in an i32.
mlir::Value emitRandom(mlir::ImplicitLocOpBuilder &b, const Counter &counter);

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_TRANSFORMS_RANDOM_H
