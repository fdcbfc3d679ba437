#include "compiler/Target/CPU/Loops.h"

#include "compiler/Passes.h"

#include <cmath>

using namespace mlir;
using fusestep::optim::Reduction;

namespace fusestep::cpu {

Value LoopBuilder::index(int64_t value) {
  return arith::ConstantIntOp::create(*this, value, 64);
}

Value LoopBuilder::add(Value x, Value y) {
  return arith::AddIOp::create(*this, x, y);
}

Value LoopBuilder::subtract(Value x, Value y) {
  return arith::SubIOp::create(*this, x, y);
}

Value LoopBuilder::roundDown(Value count, int64_t multiple) {
  return arith::AndIOp::create(*this, count, index(-multiple));
}

Value LoopBuilder::equals(Value count, int64_t value) {
  return arith::CmpIOp::create(*this, arith::CmpIPredicate::eq, count,
                               index(value));
}

Values LoopBuilder::loop(Value begin, Value end, int64_t step,
                         ValueRange initial,
                         function_ref<Values(Value, ValueRange)> body) {
  auto op = scf::ForOp::create(*this, begin, end, index(step), initial,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  scf::YieldOp::create(*this,
                       body(op.getInductionVar(), op.getRegionIterArgs()));
  return op.getResults();
}

void LoopBuilder::loop(Value begin, Value end, int64_t step,
                       function_ref<void(Value)> body) {
  loop(begin, end, step, {}, [&](Value i, ValueRange) {
    body(i);
    return Values();
  });
}

void LoopBuilder::branch(Value condition, function_ref<void()> ifTrue,
                         function_ref<void()> ifFalse) {
  auto op = scf::IfOp::create(*this, condition, /*withElseRegion=*/true);
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  ifTrue();
  setInsertionPointToStart(op.elseBlock());
  ifFalse();
}

void LoopBuilder::unless(Value condition, function_ref<void()> body) {
  branch(condition, [] {}, body);
}

FloatAttr LoopBuilder::getIdentity(Reduction kind) {
  if (kind == Reduction::Sum)
    return getF32FloatAttr(0);
  return getF32FloatAttr(kind == Reduction::Max ? -HUGE_VALF : HUGE_VALF);
}

Value LoopBuilder::combine(Reduction kind, Value partial, Value next) {
  if (kind == Reduction::Sum)
    return arith::AddFOp::create(*this, partial, next);
  const Value better =
      arith::CmpFOp::create(*this,
                            kind == Reduction::Max ? arith::CmpFPredicate::OGT
                                                   : arith::CmpFPredicate::OLT,
                            next, partial);
  return arith::SelectOp::create(*this, better, next, partial);
}

Value LoopBuilder::finish(Reduction kind, Value partial) {
  auto type = dyn_cast<VectorType>(partial.getType());
  if (!type)
    return partial;
  const int64_t lanes = type.getNumElements();
  for (int64_t half = lanes / 2; half > 0; half /= 2) {
    const auto swapped = llvm::map_to_vector(
        llvm::seq(lanes), [&](int64_t lane) { return lane ^ half; });
    partial =
        combine(kind, partial,
                vector::ShuffleOp::create(*this, partial, partial, swapped));
  }
  return vector::ExtractOp::create(*this, partial, 0);
}

} // namespace fusestep::cpu
