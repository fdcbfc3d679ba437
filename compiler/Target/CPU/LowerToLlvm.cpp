#include "compiler/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <cmath>

using namespace mlir;

namespace fusestep {

#define GEN_PASS_DEF_LOWERTOLLVMPASS
#include "compiler/Passes.h.inc"

namespace {

/// The approximations know only normal numbers, so where the argument of a
/// `log` or the result of an `exp` would be subnormal, it is scaled and scaled
/// back.
void avoidSubnormals(Operation *op) {
  const Value x = op->getOperand(0);
  const Type element = getElementTypeOrSelf(x);
  if (!element.isF32())
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  const auto constant = [&](double value) -> Value {
    const FloatAttr number = b.getFloatAttr(element, value);
    auto vector = dyn_cast<VectorType>(x.getType());
    return arith::ConstantOp::create(
        b, vector ? TypedAttr(DenseElementsAttr::get(vector, number)) : number);
  };
  const bool isLog = isa<math::LogOp>(op);
  const Value tiny = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, x,
                                           constant(isLog ? 0x1p-126 : -80));
  const auto choose = [&](double ifTiny, double otherwise) -> Value {
    const Value first = constant(ifTiny);
    return arith::SelectOp::create(b, tiny, first, constant(otherwise));
  };
  constexpr double shift = 32;
  op->setOperand(
      0, isLog ? Value(arith::MulFOp::create(b, x, choose(std::exp(shift), 1)))
               : arith::AddFOp::create(b, x, choose(shift, 0)));
  b.setInsertionPointAfter(op);
  Value result = op->getResult(0);
  const Value undone =
      isLog ? Value(arith::SubFOp::create(b, result, choose(shift, 0)))
            : arith::MulFOp::create(b, result, choose(std::exp(-shift), 1));
  result.replaceAllUsesExcept(undone, undone.getDefiningOp());
}

/// LLVM would call the C library once for each lane. The patterns leave f64
/// alone.
LogicalResult inlineTranscendentals(ModuleOp module) {
  module.walk([](Operation *op) {
    if (isa<math::ExpOp, math::LogOp>(op))
      avoidSubnormals(op);
  });
  RewritePatternSet patterns(module.getContext());
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
    return name == math::ExpOp::getOperationName() ||
           name == math::LogOp::getOperationName() ||
           name == math::TanhOp::getOperationName();
  });
  return applyPatternsGreedily(module, std::move(patterns));
}

LogicalResult convert(ModuleOp module) {
  const LLVMTypeConverter types(module.getContext());
  RewritePatternSet patterns(module.getContext());
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  populateFuncToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget target(*module.getContext());
  target.addLegalOp<ModuleOp>();
  return applyFullConversion(module, target, std::move(patterns));
}

struct LowerToLlvmPass : impl::LowerToLlvmPassBase<LowerToLlvmPass> {
  void runOnOperation() override {
    if (failed(inlineTranscendentals(getOperation())) ||
        failed(convert(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace fusestep
