#include "dialect/IR/Extents.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace fusestep::optim {

Extent join(Extent a, Extent b) {
  // The enumeration runs from coarse to fine, but rows, columns and blocks cut
  // across each other, and blocks across matrices.
  const auto [coarse, fine] = std::minmax(a, b);
  const bool nested = coarse == fine || coarse <= Extent::Tensor ||
                      (coarse == Extent::Matrix && fine != Extent::Block);
  return nested ? fine : Extent::Element;
}

Extents inferExtents(Block &block) {
  Extents extents;
  const auto joinOperands = [&](Operation *op) {
    Extent extent = Extent::Constant;
    for (const Value operand : op->getOperands())
      extent = join(extent, extents.lookup(operand.getDefiningOp()));
    return extent;
  };
  for (Operation &op : block) {
    const Extent extent =
        llvm::TypeSwitch<Operation *, Extent>(&op)
            .Case<LoadOp, StoreOp>(
                [](auto access) { return access.getBufferOp().getExtent(); })
            .Case<ReduceOp, PoolOp, SpreadOp>(
                [](auto change) { return change.getExtent(); })
            .Case<PositionOp, AccumulateOp, StageOp, MatrixOp>(
                [](auto) { return Extent::Element; })
            .Default(joinOperands);
    extents[&op] = extent;
  }
  return extents;
}

Extent getGridExtent(PhaseOp phase, BufferOp buffer) {
  const Extent extent = buffer.getExtent();
  if (extent == phase.getItems())
    return Extent::Element;
  return extent == Extent::Matrix ? Extent::Row : extent;
}

Extents inferKernelExtents(PhaseOp phase) {
  Extents extents = inferExtents(*phase.getBody());
  for (auto &[op, extent] : extents)
    if (!isUniform(extent) && extent != Extent::Block)
      extent = Extent::Element;
  return extents;
}

} // namespace fusestep::optim
