#include "compiler/Passes.h"
#include "dialect/IR/Optim.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep {

#define GEN_PASS_DEF_SHARDPASS
#include "compiler/Passes.h.inc"

namespace {

/// The axes along which values of this extent differ.
Axes getAxes(Extent extent) {
  switch (extent) {
  case Extent::Matrix:
    return Axes::Matrices;
  case Extent::Row:
    return Axes::Matrices | Axes::Rows;
  case Extent::Column:
    return Axes::Matrices | Axes::Columns;
  // No shard splits a block.
  case Extent::Block:
  case Extent::Element:
    return Axes::Matrices | Axes::Rows | Axes::Columns;
  default:
    return Axes::None;
  }
}

bool needsWholeMatrices(PlanOp plan) {
  return !plan.getOps<MatrixOp>().empty() ||
         llvm::any_of(plan.getOps<StoreOp>(), [](StoreOp store) {
           return Space::of(store.getBufferOp().getShapeAttr()) != Space();
         });
}

void insertExchanges(PlanOp plan, Axes sharded) {
  if (needsWholeMatrices(plan))
    sharded = sharded & Axes::Matrices;
  for (ReduceOp reduce : plan.getOps<ReduceOp>()) {
    const Axes crossed = bitEnumClear(sharded & getAxes(reduce.getPer()),
                                      getAxes(reduce.getExtent()));
    if (crossed == Axes::None)
      continue;
    OpBuilder builder(reduce->getNextNode());
    auto exchange =
        ExchangeOp::create(builder, reduce.getLoc(), reduce, crossed);
    reduce.getValue().replaceAllUsesExcept(exchange, exchange);
  }
}

struct ShardPass : impl::ShardPassBase<ShardPass> {
  using Base::Base;

  void runOnOperation() override {
    PlanOp plan = getOperation();
    Axes sharded = Axes::None;
    for (const std::string &name : axes) {
      const std::optional<Axes> axis = symbolizeAxes(name);
      if (!axis) {
        plan.emitError("expected the axis matrices, rows or columns, found '")
            << name << "'";
        return signalPassFailure();
      }
      sharded = sharded | *axis;
    }
    insertExchanges(plan, sharded);
    if (sliced)
      plan.setSliced(true);
  }
};

} // namespace
} // namespace fusestep
