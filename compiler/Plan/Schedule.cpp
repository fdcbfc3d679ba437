// Builds the phases that Placement.cpp chooses, and the buffers between them.

#include "compiler/Passes.h"
#include "compiler/Plan/Placement.h"
#include "dialect/IR/Extents.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace fusestep::optim;

namespace fusestep {

#define GEN_PASS_DEF_SCHEDULEPASS
#include "compiler/Passes.h.inc"

namespace {

/// A value crosses between phases as a real of its width; an integer as bits.
Type getCarrier(Value value) {
  Builder builder(value.getContext());
  return value.getType().getIntOrFloatBitWidth() == 64
             ? Type(builder.getF64Type())
             : builder.getF32Type();
}

Value pack(ImplicitLocOpBuilder &b, Value value) {
  if (value.getType().isInteger(1))
    value = arith::ExtUIOp::create(b, b.getI32Type(), value);
  return b.createOrFold<arith::BitcastOp>(getCarrier(value), value);
}

Value unpack(ImplicitLocOpBuilder &b, Value value, Type type) {
  if (!type.isInteger(1))
    return b.createOrFold<arith::BitcastOp>(type, value);
  value = arith::BitcastOp::create(b, b.getI32Type(), value);
  return arith::TruncIOp::create(b, type, value);
}

class Scheduler {
public:
  explicit Scheduler(PlanOp plan)
      : placements(place(plan)), extents(inferExtents(*plan.getBody())),
        b(ImplicitLocOpBuilder::atBlockEnd(plan.getLoc(), plan.getBody())) {
    for (Operation &op : *plan.getBody())
      if (!isa<BufferOp>(op))
        originals.push_back(&op);
  }

  void run() {
    DenseSet<Operation *> crossing;
    for (const Placement &placement : placements)
      crossing.insert_range(findInputs(placement));
    for (Operation *op : originals)
      if (auto pool = dyn_cast<PoolOp>(op))
        assignPool(pool);
      else if (isBoundary(op) || (crossing.contains(op) && !isShare(op) &&
                                  !isa<arith::ConstantOp>(op)))
        assignSlot(op);
    for (const Placement &placement : placements)
      buildPhase(placement);
    for (Operation *op : llvm::reverse(originals))
      op->erase();
  }

private:
  struct Slot {
    BufferOp buffer;
    uint64_t index;
  };

  static bool isShare(Operation *op) {
    return llvm::any_of(op->getUsers(), llvm::IsaPred<PoolOp>);
  }

  /// What a phase uses and does not compute, in the plan's order.
  SmallVector<Operation *> findInputs(const Placement &placement) const {
    DenseSet<Operation *> used;
    for (Operation *op : placement.ops)
      for (const Value operand : op->getOperands())
        used.insert(operand.getDefiningOp());
    for (Operation *op : placement.ops)
      used.erase(op);
    return llvm::filter_to_vector(
        originals, [&](Operation *op) { return used.contains(op); });
  }

  /// The next slot of the buffer with this name.
  Slot extend(const Twine &name, Role role, Type type, Extent extent) {
    BufferOp &buffer = buffers[name.str()];
    if (!buffer)
      buffer = BufferOp::create(b, name.str(), role, type, extent, /*slots=*/0);
    buffer.setSlots(buffer.getSlots() + 1);
    return {buffer, buffer.getSlots() - 1};
  }

  void assignPool(PoolOp pool) {
    for (const Value input : pool.getInputs())
      slots[input.getDefiningOp()] =
          extend("shares.all", Role::Shares, b.getF64Type(), Extent::Tensor);
    slots[pool] =
        extend("pools.all", Role::Pools, b.getF64Type(), Extent::Group);
  }

  void assignSlot(Operation *op) {
    const Type type = getCarrier(op->getResult(0));
    const Extent extent = extents.at(op);
    if (isBoundary(op))
      slots[op] = extend("total." + Twine(totals++), Role::Total, type, extent);
    else if (!isUniform(extent))
      slots[op] =
          extend("scratch." + Twine(scratches++), Role::Scratch, type, extent);
    else
      slots[op] = extend(type.isF32() ? "scalars" : "scalars.wide",
                         Role::Scalars, type, Extent::Tensor);
  }

  void buildPhase(const Placement &placement) {
    const OpBuilder::InsertionGuard guard(b);
    b.createBlock(&PhaseOp::create(b, placement.kind).getRegion());
    if (placement.kind == PhaseKind::Pool) {
      for (Operation *op : placement.ops)
        gather(cast<PoolOp>(op));
      return;
    }

    IRMapping values;
    const SmallVector<Operation *> inputs = findInputs(placement);
    for (Operation *op : inputs)
      if (isa<arith::ConstantOp>(op))
        b.clone(*op, values);
    for (Operation *op : inputs)
      if (!isa<arith::ConstantOp>(op))
        values.map(op->getResult(0), read(op));
    for (Operation *op : placement.ops)
      compute(op, values);
    for (Operation *op : placement.ops)
      if (slots.contains(op) && !isBoundary(op) &&
          placement.kind != PhaseKind::Group)
        StoreOp::create(b, pack(b, values.lookup(op->getResult(0))),
                        slots[op].buffer, slots[op].index);
  }

  Value read(Operation *op) {
    auto [buffer, index] = slots.at(op);
    return unpack(b, LoadOp::create(b, buffer.getStoredType(), buffer, index),
                  op->getResult(0).getType());
  }

  void compute(Operation *op, IRMapping &values) {
    if (auto spread = dyn_cast<SpreadOp>(op))
      values.map(spread.getValue(), values.lookup(spread.getInput()));
    else if (auto reduce = dyn_cast<ReduceOp>(op); reduce && isBoundary(op))
      AccumulateOp::create(b, op->getLoc(), reduce.getKind(),
                           values.lookup(reduce.getInput()), slots[op].buffer);
    else
      b.clone(*op, values);
  }

  void gather(PoolOp pool) {
    GatherOp::create(b, pool.getLoc(), pool.getKind(),
                     slots[pool.getInputs()[0].getDefiningOp()].index,
                     slots[pool].index, pool.getExtent(), pool.getKey());
  }

  const std::vector<Placement> placements;
  const Extents extents;
  ImplicitLocOpBuilder b;
  SmallVector<Operation *> originals;
  /// Where each value waits for a later phase.
  DenseMap<Operation *, Slot> slots;
  llvm::StringMap<BufferOp> buffers;
  unsigned totals = 0;
  unsigned scratches = 0;
};

struct SchedulePass : impl::SchedulePassBase<SchedulePass> {
  void runOnOperation() override {
    for (Operation &op : *getOperation().getBody())
      if (isa<PhaseOp, ExprOpInterface>(op)) {
        op.emitError("expected a plan that is expanded and not scheduled");
        return signalPassFailure();
      }
    Scheduler(getOperation()).run();
  }
};

} // namespace
} // namespace fusestep
