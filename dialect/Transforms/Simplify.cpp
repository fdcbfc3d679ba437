#include "dialect/IR/Extents.h"
#include "dialect/Transforms/Passes.h"

#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace fusestep::optim {

#define GEN_PASS_DEF_SIMPLIFYPASS
#include "dialect/Transforms/Passes.h.inc"

namespace {

/// The f64 that `value` was narrowed from, or null. Only what a whole tensor
/// shares is computed in f64.
Value getUniform(Value value) {
  auto narrowing = value.getDefiningOp<arith::TruncFOp>();
  return narrowing ? narrowing.getIn() : Value();
}

/// A product with one uniform factor, which is given in f64.
struct Scaled {
  Value operand;
  Value factor;
};

std::optional<Scaled> matchScaled(arith::MulFOp product) {
  if (const Value factor = getUniform(product.getRhs()))
    return Scaled{product.getLhs(), factor};
  if (const Value factor = getUniform(product.getLhs()))
    return Scaled{product.getRhs(), factor};
  return std::nullopt;
}

void replaceWithScaled(PatternRewriter &rewriter, Operation *op, Scaled by) {
  const Value factor = arith::TruncFOp::create(rewriter, op->getLoc(),
                                               by.operand.getType(), by.factor);
  rewriter.replaceOpWithNewOp<arith::MulFOp>(op, by.operand, factor);
}

/// Whether the last bit of a value near its threshold hardly matters: it only
/// chooses between its own operands, or compares with zero or infinity.
bool isForgiving(arith::CmpFOp test) {
  const auto isExtreme = [](Value value) {
    APFloat constant(0.0F);
    return matchPattern(value, m_ConstantFloat(&constant)) &&
           (constant.isZero() || constant.isInfinity());
  };
  const auto choosesOperand = [&](Operation *user) {
    auto choice = dyn_cast<arith::SelectOp>(user);
    return choice &&
           llvm::is_contained(test->getOperands(), choice.getTrueValue()) &&
           llvm::is_contained(test->getOperands(), choice.getFalseValue());
  };
  return llvm::any_of(test->getOperands(), isExtreme) ||
         llvm::all_of(test->getUsers(), choosesOperand);
}

/// Whether `op` keeps an exact operand exact, as in clamping it or counting it
/// in quarters.
bool keepsExact(Operation *op) {
  if (isa<arith::MulFOp, arith::AddFOp, arith::SubFOp>(op))
    return llvm::any_of(op->getOperands(),
                        [](Value x) { return matchPattern(x, m_Constant()); });
  return isa<arith::NegFOp, math::AbsFOp, arith::SelectOp>(op);
}

/// Whether a change in the last bit of `op`'s result could make a value jump.
bool feedsThreshold(Operation *op) {
  SetVector<Operation *> users(op->user_begin(), op->user_end());
  for (size_t i = 0; i < users.size(); ++i) {
    auto test = dyn_cast<arith::CmpFOp>(users[i]);
    if ((test && !isForgiving(test)) ||
        isa<math::FloorOp, math::RoundEvenOp, arith::FPToSIOp>(users[i]))
      return true;
    if (keepsExact(users[i]))
      users.insert_range(users[i]->getUsers());
  }
  return false;
}

LogicalResult multiplyByReciprocal(arith::DivFOp op,
                                   PatternRewriter &rewriter) {
  const Value divisor = getUniform(op.getRhs());
  // 41 * (1 / 41) is less than 1.
  if (!divisor || feedsThreshold(op))
    return failure();
  const Value one = arith::ConstantOp::create(rewriter, op.getLoc(),
                                              rewriter.getF64FloatAttr(1));
  const Value factor =
      arith::DivFOp::create(rewriter, op.getLoc(), one, divisor);
  replaceWithScaled(rewriter, op, {op.getLhs(), factor});
  return success();
}

LogicalResult mergeFactors(arith::MulFOp op, PatternRewriter &rewriter) {
  const std::optional<Scaled> outer = matchScaled(op);
  if (!outer)
    return failure();
  auto product = outer->operand.getDefiningOp<arith::MulFOp>();
  if (!product || !product->hasOneUse())
    return failure();
  const std::optional<Scaled> inner = matchScaled(product);
  if (!inner)
    return failure();
  const Value factor = arith::MulFOp::create(rewriter, op.getLoc(),
                                             inner->factor, outer->factor);
  replaceWithScaled(rewriter, op, {inner->operand, factor});
  return success();
}

/// (x * s) * r, where s is a block's scale, becomes x * (s * r).
LogicalResult mergeIntoScale(arith::MulFOp op, PatternRewriter &rewriter) {
  const std::optional<Scaled> outer = matchScaled(op);
  auto product =
      outer ? outer->operand.getDefiningOp<arith::MulFOp>() : nullptr;
  if (!outer || !product || !product->hasOneUse())
    return failure();
  auto scale = product.getRhs().getDefiningOp<LoadOp>();
  if (!scale || scale.getBufferOp().getExtent() != Extent::Block)
    return failure();
  const Value factor = arith::TruncFOp::create(rewriter, op.getLoc(),
                                               op.getType(), outer->factor);
  const Value merged =
      arith::MulFOp::create(rewriter, op.getLoc(), scale, factor);
  rewriter.replaceOpWithNewOp<arith::MulFOp>(op, product.getLhs(), merged);
  return success();
}

/// An index wraps round, so an offset is a rotation of the table, and a mask
/// that keeps the low bits does nothing.
LogicalResult simplifyIndex(LookupOp op, PatternRewriter &rewriter) {
  Operation *index = op.getIndex().getDefiningOp();
  APInt constant;
  if (!isa_and_present<arith::AddIOp, arith::AndIOp>(index) ||
      !matchPattern(index->getOperand(1), m_ConstantInt(&constant)))
    return failure();

  SmallVector<double> table(op.getTable());
  const uint64_t lowBits = constant.getZExtValue() % table.size();
  if (isa<arith::AddIOp>(index))
    std::ranges::rotate(table, table.begin() + lowBits);
  else if (lowBits != table.size() - 1)
    return failure();
  rewriter.replaceOpWithNewOp<LookupOp>(op, op.getType(), index->getOperand(0),
                                        table);
  return success();
}

/// x / s, where a block shares s, becomes x * (1 / s) wherever that is as good:
/// if the reciprocal is a normal number, or s is zero.
void guardReciprocal(arith::DivFOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op->getNextNode());
  const auto constant = [&](float value) -> Value {
    return arith::ConstantOp::create(b, b.getF32FloatAttr(value));
  };
  const Value size = math::AbsFOp::create(b, op.getRhs());
  const auto is = [&](arith::CmpFPredicate predicate, float limit) -> Value {
    return arith::CmpFOp::create(b, predicate, size, constant(limit));
  };
  const Value zero = is(arith::CmpFPredicate::OEQ, 0);
  Value safe = is(arith::CmpFPredicate::OGE, 0x1p-126);
  safe = arith::OrIOp::create(b, zero, safe);
  safe = arith::AndIOp::create(b, safe, is(arith::CmpFPredicate::OLE, 0x1p126));
  const Value reciprocal = arith::DivFOp::create(b, constant(1), op.getRhs());
  auto choice = arith::SelectOp::create(
      b, safe, arith::MulFOp::create(b, op.getLhs(), reciprocal), op);
  choice->setAttr(likelyAttrName, b.getUnitAttr());
  op.getResult().replaceAllUsesExcept(choice, choice);
}

struct SimplifyPass : impl::SimplifyPassBase<SimplifyPass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(multiplyByReciprocal)
        .add(mergeFactors)
        .add(mergeIntoScale)
        .add(simplifyIndex);
    populateMathAlgebraicSimplificationPatterns(patterns);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      return signalPassFailure();

    const Extents extents = inferExtents(*getOperation().getBody());
    for (auto op : llvm::to_vector(getOperation().getOps<arith::DivFOp>()))
      if (extents.at(op) == Extent::Element && !op->use_empty() &&
          extents.at(op.getRhs().getDefiningOp()) == Extent::Block)
        guardReciprocal(op);
  }
};

} // namespace
} // namespace fusestep::optim
