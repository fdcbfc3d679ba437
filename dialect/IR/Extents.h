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

using Extents = llvm::DenseMap<mlir::Operation *, Extent>;

/// The extent of each operation in an expanded plan. A store has its buffer's.
Extents inferExtents(mlir::Block &block);

/// A buffer's extent as a phase sees it on its own grid: Element if it follows
/// the items, Row or Column if the grid's, and otherwise its own.
Extent getGridExtent(PhaseOp phase, BufferOp buffer);

/// How often a kernel computes each operation: once if its extent is uniform,
/// for each Block, or else for each item, which is given as Element.
Extents inferKernelExtents(PhaseOp phase);

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_IR_EXTENTS_H
