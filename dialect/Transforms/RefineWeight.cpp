#include "dialect/Transforms/Passes.h"
#include "dialect/Transforms/Plans.h"

using namespace mlir;

namespace fusestep::optim {

#define GEN_PASS_DEF_REFINEWEIGHTPASS
#include "dialect/Transforms/Passes.h.inc"

namespace {

/// Rewrites what lies between a weight's load and store, and the rule.
class Refiner {
public:
  Refiner(PlanOp plan, LoadOp load, StoreOp store)
      : load(load), store(store), copy(findAccess<StoreOp>(plan, Role::Copy)),
        b(load.getLoc(), store) {}

  void roundStochastically() {
    write(
        call("stochastic", {store.getValue(), LetOp::create(b, weightStream)}));
  }

  void addMaster() {
    const Value master = read("adopt", "master_weight", b.getF32Type());
    StoreOp::create(b, store.getValue(), master);
  }

  void addCorrection(bool stochastic) {
    const Value correction = read("join", "master_correction",
                                  b.getIntegerType(8, /*isSigned=*/false));
    const Value noise = drawNoise(b, stochastic, weightStream);
    StoreOp::create(b, call("low", {store.getValue(), noise}), correction);
    write(call("high", {store.getValue(), noise}));
  }

private:
  Value call(StringRef job, ArrayRef<Value> args) {
    return LetOp::create(
        b, getTransform(job, load.getBufferOp().getStoredType()), args);
  }

  /// Declares state, and shows the rule `job` of it and the weight.
  Value read(StringRef job, StringRef name, Type type) {
    const OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfter(load);
    const Value buffer =
        BufferOp::create(b, name, Role::State, type, Extent::Element);
    const Value weight =
        call(job, {load, LoadOp::create(b, b.getType<ValueType>(), buffer)});
    load.getValue().replaceAllUsesExcept(weight, weight.getDefiningOp());
    return buffer;
  }

  void write(Value value) {
    if (copy && copy.getValue() == store.getValue())
      copy.getValueMutable().assign(value);
    store.getValueMutable().assign(value);
  }

  LoadOp load;
  StoreOp store;
  StoreOp copy;
  ImplicitLocOpBuilder b;
};

struct RefineWeightPass : impl::RefineWeightPassBase<RefineWeightPass> {
  using Base::Base;

  LogicalResult refine(PlanOp plan) {
    if (!llvm::is_contained({"", "f32", "split"}, StringRef(master)))
      return emitError(UnknownLoc::get(&getContext()),
                       "expected master weights of f32 or split, found '")
             << master << "'";
    if (master.empty() && !stochastic)
      return success();
    auto load = findAccess<LoadOp>(plan, Role::Param);
    auto store = findAccess<StoreOp>(plan, Role::Param);
    if (!load || !store || !isa<ValueType>(load.getType()))
      return plan.emitError("expected a plan fresh from -optim-apply-storage");
    if (load.getBufferOp().getStoredBits() != 16)
      return success();

    Refiner refiner(plan, load, store);
    if (master.empty())
      refiner.roundStochastically();
    else if (master == "f32")
      refiner.addMaster();
    else
      refiner.addCorrection(stochastic);
    return success();
  }

  void runOnOperation() override {
    if (failed(refine(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace fusestep::optim
