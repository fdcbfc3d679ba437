#include "dialect/IR/Evaluator.h"
#include "dialect/IR/ExprSyntax.h"
#include "dialect/Transforms/Epochs.h"
#include "dialect/Transforms/Passes.h"
#include "support/Suggest.h"

#include "llvm/ADT/StringSwitch.h"

#include <cmath>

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

  double spread(double value, Extent /*extent*/) override { return value; }

  /// A count that is out of range is reported when the loop is expanded.
  FailureOr<unsigned> getTrips(const double &count) override {
    return count >= 0 && count <= maxTrips ? static_cast<unsigned>(count) : 0;
  }

  FailureOr<double> apply(Operator op, ArrayRef<double> args,
                          ExprAttr /*expr*/) override {
    return getInfo(op).evaluate ? getInfo(op).evaluate(args) : 0;
  }
};

void replaceWithConstant(Operation *op, double value, Extent per) {
  OpBuilder builder(op);
  op->replaceAllUsesWith(LetOp::create(builder, op->getLoc(), value, per));
  op->erase();
}

FailureOr<int64_t> parseSetting(OptionOp option, StringRef text) {
  int64_t number = 0;
  if (option.isSwitch() ? text == "true" || text == "false"
                        : !text.getAsInteger(10, number))
    return text == "true" ? 1 : number;
  return option.emitError("expected ")
         << (option.isSwitch() ? "true or false" : "a whole number")
         << " for the option '" << option.getName() << "', found '" << text
         << "'";
}

LogicalResult fixOptions(RuleOp rule, ArrayRef<std::string> choices) {
  llvm::StringMap<StringRef> settings;
  for (const StringRef choice : choices) {
    const auto [name, text] = choice.split('=');
    settings[name] = text.empty() ? "true" : text;
  }
  std::string known;
  for (OptionOp option : llvm::make_early_inc_range(rule.getOps<OptionOp>())) {
    known += (" " + option.getName()).str();
    const StringRef text = settings.lookup(option.getName());
    const FailureOr<int64_t> value =
        text.empty() ? option.getDefaultNumber() : parseSetting(option, text);
    if (failed(value))
      return failure();
    settings.erase(option.getName());
    replaceWithConstant(option, static_cast<double>(*value), Extent::Constant);
  }
  if (!settings.empty())
    return rule.emitError("the rule has no option \"")
           << settings.begin()->first()
           << "\"; it has:" << (known.empty() ? " none" : known)
           << suggest(settings.begin()->first(), llvm::split(known, ' '));
  return success();
}

LogicalResult fixTraits(RuleOp rule, unsigned axes, StringRef type,
                        ArrayRef<std::string> choices) {
  llvm::StringMap<double> values = {{"axes", axes},
                                    {"epsilon", llvm::StringSwitch<double>(type)
                                                    .Case("bf16", 0x1p-7)
                                                    .Case("f16", 0x1p-10)
                                                    .Default(0x1p-23)}};
  for (const StringRef choice : choices) {
    const auto [name, text] = choice.split('=');
    if (llvm::none_of(rule.getOps<TraitOp>(),
                      [&](TraitOp trait) { return trait.getTrait() == name; }))
      return rule.emitError("the rule has no trait \"") << name << '"';
    if (text.getAsDouble(values[name]))
      return rule.emitError("expected a number for the trait \"")
             << name << "\", found '" << text << "'";
  }
  for (TraitOp trait : llvm::make_early_inc_range(rule.getOps<TraitOp>()))
    replaceWithConstant(trait,
                        values.try_emplace(trait.getTrait(), 1).first->second,
                        Extent::Tensor);
  return success();
}

/// Replaces a length with its value, which must be whole and in range.
LogicalResult fixLength(OpOperand &use, double length, StringRef what, int low,
                        int high) {
  Operation *state = use.getOwner();
  if (length < low || length > high || std::trunc(length) != length)
    return state->emitError("expected ")
           << what << " from " << low << " to " << high << ", found "
           << formatNumber(length);
  OpBuilder builder(state);
  use.set(LetOp::create(builder, state->getLoc(), length));
  return success();
}

/// Moves the first `count` expressions into lets of their own, and returns the
/// value of the last. Their order, which tells pools apart, stays as it was.
Value hoistExprs(UpdateOp update, unsigned count) {
  OpBuilder builder(update);
  auto exprs = llvm::to_vector(update.getExprs());
  for (Attribute &expr : MutableArrayRef(exprs).take_front(count)) {
    if (cast<ExprAttr>(expr).getOp() == Operator::Input)
      continue;
    const Value value =
        LetOp::create(builder, update.getLoc(), update.getInputs(),
                      builder.getArrayAttr(expr), Extent::Constant);
    expr = ExprAttr::getInput(update.getContext(), update.getInputs().size());
    update.getInputsMutable().append(value);
  }
  update.setExprsAttr(builder.getArrayAttr(exprs));
  return update.getInputs()[cast<ExprAttr>(exprs[count - 1]).getIndex()];
}

/// Leaves what other tensors may store in `state`, for findEpochs.
void markDropped(StateOp state, Value next, OpBuilder builder) {
  MLIRContext *context = builder.getContext();
  const auto choice = ExprAttr::get(context, Operator::Select,
                                    {ExprAttr::getInput(context, 0),
                                     ExprAttr::getInput(context, 1),
                                     ExprAttr::getNumber(context, 0)},
                                    Attribute());
  LetOp::create(builder, state.getLoc(), ValueRange{state.getCondition(), next},
                builder.getArrayAttr(choice), state.getExtent())
      ->setAttr(droppedAttrName, builder.getUnitAttr());
}

void dropState(StateOp state, UpdateOp update) {
  const unsigned index = llvm::find(update.getTargets(), state.getValue()) -
                         update.getTargets().begin();
  markDropped(state, hoistExprs(update, index + 1), OpBuilder(update));
  SmallVector<Attribute> exprs(update.getExprs().getValue());
  exprs.erase(exprs.begin() + index);
  update.setExprsAttr(ArrayAttr::get(update.getContext(), exprs));
  update.getTargetsMutable().erase(index);
  replaceWithConstant(state, 0, state.getExtent());
}

LogicalResult decideState(RuleOp rule) {
  ConstantEvaluator evaluator;
  ConstantEvaluator::Scope constants;
  for (LetOp let : rule.getOps<LetOp>())
    if (failed(evaluator.evaluate(let, constants)))
      return failure();

  auto update = cast<UpdateOp>(rule.getBody().front().back());
  for (StateOp state : llvm::make_early_inc_range(rule.getOps<StateOp>())) {
    if (state.getCondition() && constants.lookup(state.getCondition()) == 0) {
      dropState(state, update);
      continue;
    }
    state.getConditionMutable().clear();
    if (state.getPreciseIf() && constants.lookup(state.getPreciseIf()) != 0)
      state.setPrecise(true);
    state.getPreciseIfMutable().clear();
    for (OpOperand &use : state->getOpOperands()) {
      const double length = constants.lookup(use.get());
      if (failed(state.getWindow()
                     ? fixLength(use, length, "a window's length", 1, 64)
                     : fixLength(use, length, "a shape's length", 0, 1 << 24)))
        return failure();
    }
  }
  return success();
}

struct SpecializePass : impl::SpecializePassBase<SpecializePass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(fixTraits(getOperation(), axes, param, traits)) ||
        failed(fixOptions(getOperation(), settings)) ||
        failed(decideState(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace fusestep::optim
