// Builds the phases that Placement.cpp chooses, and the buffers between them.

#include "compiler/Passes.h"
#include "compiler/Plan/Limits.h"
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
  Scheduler(PlanOp plan, std::vector<Placement> placements)
      : placements(std::move(placements)),
        extents(inferExtents(*plan.getBody())),
        b(ImplicitLocOpBuilder::atBlockEnd(plan.getLoc(), plan.getBody())) {
    for (Operation &op : *plan.getBody())
      if (!isa<BufferOp>(op))
        originals.push_back(&op);
  }

  void run() {
    // The last phase that takes each value from an earlier one.
    DenseMap<Operation *, size_t> lastUses;
    for (auto [index, placement] : llvm::enumerate(placements))
      for (Operation *op : findInputs(placement))
        if (!isa<arith::ConstantOp>(op))
          lastUses[op] = index;
    for (Operation *op : originals)
      if (auto pool = dyn_cast<PoolOp>(op))
        assignPool(pool);
      else if (!isShare(op) && (isBoundary(op) || lastUses.contains(op)))
        assignSlot(op);
    for (auto [index, placement] : llvm::enumerate(placements))
      for (Operation *op : placement.ops)
        if (lastUses.contains(op) && !slots.contains(op))
          assignScratch(op, index, lastUses[op]);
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

  /// Leaves what needs scratch.
  void assignSlot(Operation *op) {
    const Type type = getCarrier(op->getResult(0));
    const Extent extent = extents.at(op);
    if (auto call = dyn_cast<MatrixOp>(op); call && call.getInto())
      slots[op] = {call.getAddend().getDefiningOp<BufferOp>(), 0};
    else if (auto exchange = dyn_cast<ExchangeOp>(op))
      slots[op] = slots.lookup(exchange.getInput().getDefiningOp());
    else if (isa<ReduceOp>(op))
      slots[op] = extend("total." + Twine(totals++), Role::Total, type, extent);
    else if (isUniform(extent))
      slots[op] = extend(type.isF32() ? "scalars" : "scalars.wide",
                         Role::Scalars, type, Extent::Tensor);
  }

  /// Takes a buffer whose last value no phase from `first` on needs.
  void assignScratch(Operation *op, size_t first, size_t last) {
    const Type type =
        op->hasAttr("narrow") ? b.getBF16Type() : getCarrier(op->getResult(0));
    const auto shape = op->getAttrOfType<DenseI64ArrayAttr>("shape");
    const Extent extent = extents.at(op);
    auto *found =
        llvm::find_if(scratches, [&](std::pair<BufferOp, size_t> use) {
          return use.second < first && use.first.getStoredType() == type &&
                 use.first.getExtent() == extent &&
                 use.first.getShapeAttr() == shape;
        });
    if (found == scratches.end())
      found = &scratches.emplace_back(
          BufferOp::create(b, "scratch." + std::to_string(scratches.size()),
                           Role::Scratch, type, extent, /*slots=*/1, shape),
          last);
    found->second = last;
    slots[op] = {found->first, 0};
  }

  void buildPhase(const Placement &placement) {
    const OpBuilder::InsertionGuard guard(b);
    b.createBlock(&PhaseOp::create(b, placement.kind,
                                   placement.space.toAttr(b.getContext()))
                       .getRegion());
    if (placement.kind == PhaseKind::Call) {
      call(cast<MatrixOp>(placement.ops.front()));
      return;
    }
    if (placement.kind == PhaseKind::Pool) {
      for (Operation *op : placement.ops)
        gather(cast<PoolOp>(op));
      return;
    }
    if (placement.kind == PhaseKind::Collective) {
      for (Operation *op : placement.ops)
        AllReduceOp::create(b, op->getLoc(), slots[op].buffer,
                            cast<ExchangeOp>(op).getAxes());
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
    return unpack(b, LoadOp::create(b, buffer.getComputedType(), buffer, index),
                  op->getResult(0).getType());
  }

  void compute(Operation *op, IRMapping &values) {
    if (isa<SpreadOp, StageOp>(op))
      values.map(op->getResult(0), values.lookup(op->getOperand(0)));
    else if (auto reduce = dyn_cast<ReduceOp>(op); reduce && isBoundary(op))
      AccumulateOp::create(b, op->getLoc(), reduce.getKind(),
                           values.lookup(reduce.getInput()), slots[op].buffer);
    else
      b.clone(*op, values);
  }

  void call(MatrixOp op) {
    const auto getBuffer = [&](Value value) -> Value {
      return !value || value.getDefiningOp<BufferOp>()
                 ? value
                 : slots[value.getDefiningOp()].buffer.getBuffer();
    };
    Value scalars;
    const auto getSlot = [&](Value value) -> IntegerAttr {
      if (!value)
        return nullptr;
      scalars = getBuffer(value);
      return b.getI64IntegerAttr(
          static_cast<int64_t>(slots[value.getDefiningOp()].index));
    };
    const std::array numbers = {getSlot(op.getAlpha()), getSlot(op.getBeta()),
                                getSlot(op.getGuard())};
    CallOp::create(b, op.getLoc(), op.getRoutine(), op.getLeftTransposed(),
                   op.getRightTransposed(), op.getResultTransposed(),
                   op.getSymmetric(), getBuffer(op.getLeft()),
                   getBuffer(op.getRight()), getBuffer(op.getAddend()),
                   getBuffer(op), scalars, numbers[0], numbers[1], numbers[2]);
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
  /// Each with the last phase that needs what it holds.
  SmallVector<std::pair<BufferOp, size_t>> scratches;
};

struct SchedulePass : impl::SchedulePassBase<SchedulePass> {
  void runOnOperation() override {
    for (Operation &op : *getOperation().getBody())
      if (isa<PhaseOp, ExprOpInterface>(op)) {
        op.emitError("expected a plan that is expanded and not scheduled");
        return signalPassFailure();
      }
    if (failed(verifySize(getOperation())))
      return signalPassFailure();
    FailureOr<std::vector<Placement>> placements = place(getOperation());
    if (failed(placements))
      return signalPassFailure();
    Scheduler(getOperation(), std::move(*placements)).run();
    if (failed(verifySize(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace fusestep
