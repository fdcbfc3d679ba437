#include "dialect/IR/Extents.h"
#include "dialect/Transforms/Passes.h"

using namespace mlir;

namespace fusestep::optim {

#define GEN_PASS_DEF_FORMCALLSPASS
#include "dialect/Transforms/Passes.h.inc"

namespace {

template <typename Op> Op getOnlyUser(Value value) {
  return value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : nullptr;
}

Value unstage(Value value) {
  auto stage = value.getDefiningOp<StageOp>();
  return stage ? stage.getInput() : value;
}

/// Whether every value of it is a bf16.
bool isNarrow(Value value) {
  auto load = value.getDefiningOp<LoadOp>();
  auto call = value.getDefiningOp<MatrixOp>();
  return value.getDefiningOp<NarrowOp>() || (call && call.getNarrow()) ||
         (load && load.getBufferOp().getStoredType().isBF16());
}

class CallFormer {
public:
  CallFormer(PlanOp plan, bool strided)
      : plan(plan), strided(strided), extents(inferExtents(*plan.getBody())),
        b(plan.getLoc(), plan) {}

  void run() {
    findGenerators();
    const auto calls = llvm::to_vector(plan.getOps<MatrixOp>());
    for (MatrixOp call : calls)
      if (call.getRoutine() == Routine::Product)
        formProduct(call);
    addGuards();
    for (MatrixOp call : calls) {
      b.setLoc(call.getLoc());
      writeInPlace(call);
      for (OpOperand &use : call->getOpOperands())
        if (auto stage = use.get().getDefiningOp<StageOp>())
          if (const Value memory =
                  findInMemory(stage.getInput(), stage.getNarrow()))
            use.set(memory);
    }
  }

private:
  /// Scalars are f32 by now, and anything that this pass adds is one.
  bool isScalar(Value value) const {
    return isUniform(extents.lookup(value.getDefiningOp()));
  }

  /// `value` as a matrix and a scalar, which is null for 1.
  std::pair<Value, Value> splitScale(Value value) const {
    if (auto product = value.getDefiningOp<arith::MulFOp>()) {
      if (isScalar(product.getLhs()))
        return {product.getRhs(), product.getLhs()};
      if (isScalar(product.getRhs()))
        return {product.getLhs(), product.getRhs()};
    }
    return {value, nullptr};
  }

  /// Polynomials in one symmetric matrix commute, so their products are
  /// symmetric too. This notes that matrix for each.
  void findGenerators() {
    for (Operation &op : *plan.getBody()) {
      if (op.getNumResults() != 1)
        continue;
      const Value result = op.getResult(0);
      auto call = dyn_cast<MatrixOp>(op);
      if (call && call.getLeft() == call.getRight() &&
          call.getLeftTransposed() != call.getRightTransposed() &&
          !generators.lookup(call.getLeft()))
        generators[result] = result;
      else if (isa<arith::MulFOp>(op))
        generators[result] = generators.lookup(splitScale(result).first);
      else if (keepsPolynomial(op))
        generators[result] = generators.lookup(op.getOperand(0));
    }
  }

  bool keepsPolynomial(Operation &op) const {
    auto call = dyn_cast<MatrixOp>(op);
    if (isa<arith::AddFOp, arith::SubFOp>(op) || (call && call.getRight()))
      return generators.lookup(op.getOperand(0)) ==
             generators.lookup(op.getOperand(1));
    return isa<StageOp, NarrowOp, arith::NegFOp>(op);
  }

  bool isReachable(BufferOp buffer) const {
    return buffer.getExtent() == Extent::Element &&
           (!strided || buffer.getRole() == Role::State);
  }

  /// The call's result, or the buffer, that holds `value` in this type for as
  /// long as the step lasts. Null if there is none.
  Value findInMemory(Value value, bool narrow) const {
    if (auto call = value.getDefiningOp<MatrixOp>())
      return call.getNarrow() == narrow ? value : nullptr;
    auto load = value.getDefiningOp<LoadOp>();
    if (!load || load.getBufferOp().getRole() != Role::Grad ||
        !isReachable(load.getBufferOp()))
      return nullptr;
    const Type type = load.getBufferOp().getStoredType();
    return (narrow ? type.isBF16() : type.isF32()) ? load.getBuffer() : nullptr;
  }

  /// One stage for each value and type. Storing as bf16 does the rounding.
  Value getStage(Value value, DenseI64ArrayAttr shape, bool narrow) {
    Value &stage = stages[{value, narrow}];
    if (!stage) {
      const OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointAfterValue(value);
      auto rounding = value.getDefiningOp<NarrowOp>();
      stage = StageOp::create(
          b, narrow && rounding ? rounding.getInput() : value, shape, narrow);
      extents[stage.getDefiningOp()] = Extent::Element;
    }
    return stage;
  }

  /// The store of `result` over the f32 buffer that `old` came from, or null.
  StoreOp findOverwrite(Value result, Value old) const {
    auto load = old.getDefiningOp<LoadOp>();
    if (!load || !isReachable(load.getBufferOp()) ||
        !load.getBufferOp().getStoredType().isF32())
      return nullptr;
    for (Operation *user : result.getUsers())
      if (auto store = dyn_cast<StoreOp>(user);
          store && store.getBuffer() == load.getBuffer())
        return store;
    return nullptr;
  }

  /// Makes `call` stand for `op`, the only user of its result.
  void absorb(MatrixOp call, Operation *op) {
    call->moveBefore(op);
    generators[call] = generators.lookup(op->getResult(0));
    op->replaceAllUsesWith(call);
    op->erase();
  }

  Value scale(Value factor, Value by) {
    return by ? b.createOrFold<arith::MulFOp>(factor, by) : factor;
  }

  void formProduct(MatrixOp call) {
    b.setLoc(call.getLoc());
    const bool narrow =
        isNarrow(unstage(call.getLeft())) && isNarrow(unstage(call.getRight()));
    for (OpOperand &use : call->getOpOperands().take_front(2))
      if (auto stage = use.get().getDefiningOp<StageOp>())
        use.set(getStage(stage.getInput(), stage.getShapeAttr(), narrow));

    if (auto product = getOnlyUser<arith::MulFOp>(call))
      if (const Value factor = splitScale(product).second) {
        call.getAlphaMutable().assign(factor);
        absorb(call, product);
      }
    absorbSum(call, narrow);
    if (auto rounding = getOnlyUser<NarrowOp>(call);
        rounding && narrow && (!call.getAddend() || call.getNarrow())) {
      call.setNarrow(true);
      absorb(call, rounding);
    }
    call.setSymmetric(generators.lookup(call) != nullptr);
  }

  void absorbSum(MatrixOp call, bool narrowFactors) {
    Operation *sum = call->hasOneUse() ? *call->user_begin() : nullptr;
    if (!isa_and_present<arith::AddFOp, arith::SubFOp>(sum))
      return;
    const bool first = sum->getOperand(0) == call.getValue();
    const auto [addend, factor] = splitScale(sum->getOperand(first ? 1 : 0));
    const Value result = sum->getResult(0);
    const bool narrow = narrowFactors && getOnlyUser<NarrowOp>(result);
    if ((narrow && !isNarrow(addend)) ||
        !(stages.contains({addend, narrow}) || findInMemory(addend, narrow) ||
          (result.hasOneUse() && findOverwrite(result, addend))))
      return;

    b.setInsertionPoint(sum);
    const auto sign = [&](bool negative) -> Value {
      return arith::ConstantOp::create(
          b, b.getF32FloatAttr(negative && isa<arith::SubFOp>(sum) ? -1 : 1));
    };
    call.getAlphaMutable().assign(scale(sign(!first), call.getAlpha()));
    call.getBetaMutable().assign(scale(sign(first), factor));
    call.getAddendMutable().assign(
        getStage(addend, call.getShapeAttr(), narrow));
    call.setNarrow(narrow);
    absorb(call, sum);
  }

  void addGuards() {
    // The condition without which nothing needs an operation.
    DenseMap<Operation *, Value> conditions;
    const auto getCondition = [&](OpOperand &use) -> Value {
      auto choice = dyn_cast<arith::SelectOp>(use.getOwner());
      return choice && use.getOperandNumber() == 1 &&
                     isScalar(choice.getCondition())
                 ? choice.getCondition()
                 : conditions.lookup(use.getOwner());
    };
    for (Operation &op :
         llvm::make_early_inc_range(llvm::reverse(*plan.getBody()))) {
      if (isOpTriviallyDead(&op) && !isa<MatrixOp>(op)) {
        op.erase();
        continue;
      }
      const auto needed = llvm::map_to_vector(op.getUses(), getCondition);
      if (!needed.empty() && llvm::all_equal(needed) && !isa<PoolOp>(op))
        conditions[&op] = needed.front();
    }
    for (MatrixOp call : plan.getOps<MatrixOp>())
      if (const Value condition = conditions.lookup(call);
          condition && condition.getDefiningOp()->isBeforeInBlock(call))
        guard(call, condition);
  }

  void guard(MatrixOp call, Value condition) {
    b.setInsertionPoint(call);
    call.getGuardMutable().assign(
        arith::UIToFPOp::create(b, b.getF32Type(), condition));
    // A guarded `leading` makes this very choice.
    auto choice = getOnlyUser<arith::SelectOp>(call);
    if (choice && call.getRoutine() == Routine::Leading &&
        choice.getCondition() == condition &&
        choice.getFalseValue() == unstage(call.getAddend())) {
      choice->replaceAllUsesWith(call);
      choice->erase();
    }
  }

  /// Nothing may read the old value afterwards. So either nothing else reads it
  /// at all, or nothing needs the result, which puts the call last.
  void writeInPlace(MatrixOp call) {
    if (!call.getAddend() || call.getNarrow())
      return;
    const Value old = unstage(call.getAddend());
    const StoreOp store = findOverwrite(call, old);
    if (!store || !(call->hasOneUse() ||
                    (old.hasOneUse() && call.getAddend().hasOneUse())))
      return;
    call.getAddendMutable().assign(old.getDefiningOp<LoadOp>().getBuffer());
    call.setInto(true);
    store->erase();
  }

  PlanOp plan;
  bool strided;
  Extents extents;
  ImplicitLocOpBuilder b;
  DenseMap<Value, Value> generators;
  DenseMap<std::pair<Value, unsigned>, Value> stages;
};

/// Rounds by arithmetic where no store does it.
void expandNarrow(NarrowOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  const auto word = [&](int32_t value) -> Value {
    return arith::ConstantIntOp::create(b, value, 32);
  };
  const Value x = op.getInput();
  Value bits = arith::BitcastOp::create(b, b.getI32Type(), x);
  const Value high = arith::ShRUIOp::create(b, bits, word(16));
  bits =
      arith::AddIOp::create(b, bits, arith::AndIOp::create(b, high, word(1)));
  bits = arith::AddIOp::create(b, bits, word(0x7FFF));
  bits = arith::AndIOp::create(b, bits, word(-0x10000));
  const Value rounded = arith::BitcastOp::create(b, b.getF32Type(), bits);
  const Value isNan = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, x, x);
  op->replaceAllUsesWith(arith::SelectOp::create(b, isNan, x, rounded));
  op->erase();
}

struct FormCallsPass : impl::FormCallsPassBase<FormCallsPass> {
  using Base::Base;

  void runOnOperation() override {
    PlanOp plan = getOperation();
    if (!plan.getOps<MatrixOp>().empty())
      CallFormer(plan, strided).run();
    for (Operation &op :
         llvm::make_early_inc_range(llvm::reverse(*plan.getBody())))
      if (isOpTriviallyDead(&op))
        op.erase();
    for (const NarrowOp op : llvm::to_vector(plan.getOps<NarrowOp>()))
      expandNarrow(op);
  }
};

} // namespace
} // namespace fusestep::optim
