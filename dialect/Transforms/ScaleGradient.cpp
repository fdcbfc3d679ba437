#include "dialect/Transforms/Passes.h"
#include "dialect/Transforms/Plans.h"

using namespace mlir;

namespace fusestep::optim {

#define GEN_PASS_DEF_SCALEGRADIENTPASS
#include "dialect/Transforms/Passes.h.inc"

namespace {

void scaleGradient(PlanOp plan, LoadOp load, bool unscale, bool clip) {
  ImplicitLocOpBuilder b(load.getLoc(), load.getContext());
  BufferOp hypers = hoistBuffer(plan, Role::Hypers, "hypers", b.getF64Type(),
                                Extent::Group, /*slots=*/0);
  // Only now, since the buffer may have been the op that follows the load.
  b.setInsertionPointAfter(load);
  const uint64_t first = hypers.getSlots();
  hypers.setSlots(first + 2);
  const auto readHyper = [&](uint64_t slot) -> Value {
    return LoadOp::create(b, b.getType<ValueType>(), hypers, slot);
  };

  const auto uses = llvm::to_vector(llvm::make_pointer_range(load->getUses()));
  Value gradient = load;
  if (unscale)
    gradient = LetOp::create(b, "fusestep.unscale",
                             ValueRange{gradient, readHyper(first + 1)});
  if (clip) {
    const Value norm = LetOp::create(b, "fusestep.norm", gradient);
    const Value report = BufferOp::create(b, "grad_norm", Role::State,
                                          b.getF64Type(), Extent::Group);
    StoreOp::create(b, norm, report);
    gradient = LetOp::create(b, "fusestep.clip",
                             ValueRange{gradient, norm, readHyper(first)});
  }
  for (OpOperand *use : uses)
    use->set(gradient);
}

struct ScaleGradientPass : impl::ScaleGradientPassBase<ScaleGradientPass> {
  using Base::Base;

  void runOnOperation() override {
    if (!unscale && !clip)
      return;
    auto load = findAccess<LoadOp>(getOperation(), Role::Grad);
    if (!load || !isa<ValueType>(load.getType())) {
      getOperation().emitError(
          "expected a plan fresh from -optim-apply-storage");
      return signalPassFailure();
    }
    scaleGradient(getOperation(), load, unscale, clip);
  }
};

} // namespace
} // namespace fusestep::optim
