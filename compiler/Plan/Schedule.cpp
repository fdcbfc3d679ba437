#include "compiler/Passes.h"
#include "dialect/IR/Extents.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep {

#define GEN_PASS_DEF_SCHEDULEPASS
#include "compiler/Passes.h.inc"

namespace {

LogicalResult verifySchedulable(PlanOp plan) {
  for (Operation &op : *plan.getBody()) {
    if (isa<PhaseOp, ExprOpInterface>(op))
      return op.emitError("expected a plan that is expanded and not scheduled");
    if (auto reduce = dyn_cast<ReduceOp>(op);
        reduce && reduce.getExtent() != Extent::Block)
      return op.emitError("reductions over '")
             << stringifyExtent(reduce.getExtent()) << "' are not supported";
    if (auto buffer = dyn_cast<BufferOp>(op);
        buffer && buffer.getRole() == Role::State &&
        !covers(buffer.getExtent(), Extent::Block))
      return op.emitError("state of extent '")
             << stringifyExtent(buffer.getExtent()) << "' is not supported";
  }
  return success();
}

/// Every value crosses between phases in an f32 slot; an integer as its bits.
Value pack(ImplicitLocOpBuilder &b, Value value) {
  if (value.getType().isInteger(1))
    value = arith::ExtUIOp::create(b, b.getI32Type(), value);
  return b.createOrFold<arith::BitcastOp>(b.getF32Type(), value);
}

Value unpack(ImplicitLocOpBuilder &b, Value value, Type type) {
  if (type.isF32())
    return value;
  value = arith::BitcastOp::create(b, b.getI32Type(), value);
  return type.isInteger(1) ? arith::TruncIOp::create(b, type, value) : value;
}

/// Gives a phase its own copy of each constant that it uses.
void cloneConstants(PhaseOp phase) {
  auto builder = OpBuilder::atBlockBegin(phase.getBody());
  IRMapping clones;
  for (Operation &op : *phase.getBody())
    for (OpOperand &use : op.getOpOperands())
      if (auto constant = use.get().getDefiningOp<arith::ConstantOp>()) {
        if (!clones.contains(use.get()))
          builder.clone(*constant, clones);
        use.set(clones.lookup(use.get()));
      }
}

void handOver(PhaseOp from, PhaseOp to) {
  const auto isInTarget = [&](OpOperand &use) {
    return use.getOwner()->getParentOp() == to;
  };
  SmallVector<Value> crossing;
  for (Operation &op : *from.getBody())
    for (const Value result : op.getResults())
      if (llvm::any_of(result.getUses(), isInTarget))
        crossing.push_back(result);
  if (crossing.empty())
    return;

  ImplicitLocOpBuilder b(from.getLoc(), from);
  const Value buffer =
      BufferOp::create(b, "scalars", Role::Scalars, b.getF32Type(),
                       Extent::Tensor, crossing.size());
  auto writer = ImplicitLocOpBuilder::atBlockEnd(b.getLoc(), from.getBody());
  auto reader = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), to.getBody());
  for (auto [slot, value] : llvm::enumerate(crossing)) {
    StoreOp::create(writer, pack(writer, value), buffer, slot);
    const Value loaded = LoadOp::create(reader, b.getF32Type(), buffer, slot);
    value.replaceUsesWithIf(unpack(reader, loaded, value.getType()),
                            isInTarget);
  }
}

void schedule(PlanOp plan) {
  Block &body = *plan.getBody();
  const DenseMap<Operation *, Extent> extents = inferExtents(body);
  auto b = ImplicitLocOpBuilder::atBlockEnd(plan.getLoc(), &body);
  auto scalar = PhaseOp::create(b, PhaseKind::Scalar);
  auto sweep = PhaseOp::create(b, PhaseKind::Sweep);
  scalar.getRegion().emplaceBlock();
  sweep.getRegion().emplaceBlock();

  SmallVector<Operation *> constants;
  for (Operation &op : llvm::make_early_inc_range(body)) {
    if (isa<arith::ConstantOp>(op)) {
      constants.push_back(&op);
    } else if (!isa<BufferOp, PhaseOp>(op)) {
      Block *phase = (isUniform(extents.at(&op)) ? scalar : sweep).getBody();
      op.moveBefore(phase, phase->end());
    }
  }
  handOver(scalar, sweep);
  cloneConstants(scalar);
  cloneConstants(sweep);
  for (Operation *constant : constants)
    constant->erase();
}

struct SchedulePass : impl::SchedulePassBase<SchedulePass> {
  void runOnOperation() override {
    if (failed(verifySchedulable(getOperation())))
      return signalPassFailure();
    schedule(getOperation());
  }
};

} // namespace
} // namespace fusestep
