#include "dialect/IR/Evaluator.h"
#include "dialect/Transforms/Passes.h"

using namespace mlir;

namespace fusestep::optim {

#define GEN_PASS_DEF_SPECIALIZEPASS
#include "dialect/Transforms/Passes.h.inc"

namespace {

/// Folds expressions. A value that is not constant reads as zero, which is
/// harmless: the verifier has shown that no condition depends on one.
class ConstantEvaluator final : public Evaluator<double> {
protected:
  double number(double value) override { return value; }

  FailureOr<double> apply(Operator op, ArrayRef<double> args,
                          ExprAttr /*expr*/) override {
    return isReduction(op) ? 0 : getInfo(op).evaluate(args);
  }
};

void replaceWithConstant(Operation *op, double value) {
  OpBuilder builder(op);
  op->replaceAllUsesWith(LetOp::create(builder, op->getLoc(), value));
  op->erase();
}

LogicalResult fixOptions(RuleOp rule, llvm::StringMap<bool> settings) {
  std::string known;
  for (OptionOp option : llvm::make_early_inc_range(rule.getOps<OptionOp>())) {
    known += (" " + option.getName()).str();
    const bool value =
        settings.try_emplace(option.getName(), option.getDefaultValue())
            .first->second;
    settings.erase(option.getName());
    replaceWithConstant(option, value ? 1 : 0);
  }
  if (!settings.empty())
    return rule.emitError("the rule has no option \"")
           << settings.begin()->first()
           << "\"; it has:" << (known.empty() ? " none" : known);
  return success();
}

void dropState(StateOp state, UpdateOp update) {
  const unsigned index = llvm::find(update.getTargets(), state.getValue()) -
                         update.getTargets().begin();
  SmallVector<Attribute> exprs(update.getExprs().getValue());
  exprs.erase(exprs.begin() + index);
  update.setExprsAttr(ArrayAttr::get(update.getContext(), exprs));
  update.getTargetsMutable().erase(index);
  replaceWithConstant(state, 0);
}

LogicalResult decideState(RuleOp rule) {
  ConstantEvaluator evaluator;
  ConstantEvaluator::Scope constants;
  for (LetOp let : rule.getOps<LetOp>())
    if (failed(evaluator.evaluate(let, constants)))
      return failure();

  auto update = cast<UpdateOp>(rule.getBody().front().back());
  for (StateOp state : llvm::make_early_inc_range(rule.getOps<StateOp>())) {
    if (state.getCondition() && constants.lookup(state.getCondition()) == 0)
      dropState(state, update);
    else
      state.getConditionMutable().clear();
  }
  return success();
}

struct SpecializePass : impl::SpecializePassBase<SpecializePass> {
  using Base::Base;

  void runOnOperation() override {
    llvm::StringMap<bool> settings;
    for (const std::string &name : enable)
      settings[name] = true;
    for (const std::string &name : disable)
      settings[name] = false;
    if (failed(fixOptions(getOperation(), std::move(settings))) ||
        failed(decideState(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace fusestep::optim
