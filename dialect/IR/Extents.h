// The lattice of extents, and their inference in a plan.

#ifndef FUSESTEP_DIALECT_IR_EXTENTS_H
#define FUSESTEP_DIALECT_IR_EXTENTS_H

#include "dialect/IR/Optim.h"

namespace fusestep::optim {

/// The coarsest extent at which values of both `a` and `b` can be told apart.
Extent join(Extent a, Extent b);

/// Whether a value of extent `inner` can be broadcast to `outer`.
inline bool covers(Extent outer, Extent inner) {
  return join(outer, inner) == outer;
}

/// Whether all of a tensor's elements share a value of this extent.
inline bool isUniform(Extent extent) { return covers(Extent::Tensor, extent); }

/// The extent of each operation in an expanded plan or phase. A store has its
/// buffer's.
llvm::DenseMap<mlir::Operation *, Extent> inferExtents(mlir::Block &block);

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_IR_EXTENTS_H
