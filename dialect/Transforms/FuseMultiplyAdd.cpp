#include "dialect/Transforms/Passes.h"

#include "mlir/IR/PatternMatch.h"

using namespace mlir;

namespace fusestep::optim {

#define GEN_PASS_DEF_FUSEMULTIPLYADDPASS
#include "dialect/Transforms/Passes.h.inc"

namespace {

/// A product with other users is needed rounded anyway, and they should all see
/// the same number.
arith::MulFOp getFusibleProduct(Value value) {
  auto product = value.getDefiningOp<arith::MulFOp>();
  return product && value.hasOneUse() && value.getType().isF32() ? product
                                                                 : nullptr;
}

void fuse(Operation *sum) {
  const bool onLeft = getFusibleProduct(sum->getOperand(0)) != nullptr;
  arith::MulFOp product = getFusibleProduct(sum->getOperand(onLeft ? 0 : 1));
  if (!product)
    return;

  IRRewriter rewriter(sum);
  Value factor = product.getLhs();
  Value addend = sum->getOperand(onLeft ? 1 : 0);
  if (isa<arith::SubFOp>(sum)) {
    Value &subtracted = onLeft ? addend : factor;
    subtracted = arith::NegFOp::create(rewriter, sum->getLoc(), subtracted);
  }
  rewriter.replaceOpWithNewOp<math::FmaOp>(sum, factor, product.getRhs(),
                                           addend);
  rewriter.eraseOp(product);
}

struct FuseMultiplyAddPass
    : impl::FuseMultiplyAddPassBase<FuseMultiplyAddPass> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (isa<arith::AddFOp, arith::SubFOp>(op))
        fuse(op);
    });
  }
};

} // namespace
} // namespace fusestep::optim
