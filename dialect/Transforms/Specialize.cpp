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

/// Whether `expr`, or a function that it calls and that is not yet `seen`,
/// reduces across tensors.
bool pools(ExprAttr expr, Operation *user, DenseSet<Operation *> &seen) {
  const auto any = [&](auto exprs, Operation *holder) {
    return llvm::any_of(exprs, [&](Attribute each) {
      return pools(cast<ExprAttr>(each), holder, seen);
    });
  };
  if (isReduction(expr.getOp()) && expr.getExtent() < Extent::Tensor)
    return true;
  if (expr.getOp() == Operator::Call)
    if (auto callee = SymbolTable::lookupNearestSymbolFrom<FuncOp>(
            user, expr.getCallee());
        callee && seen.insert(callee).second)
      for (auto holder : callee.getOps<ExprOpInterface>())
        if (any(holder.getExprs(), holder))
          return true;
  return any(expr.getArgs(), user);
}

/// Moves each expression that reduces across tensors into a let, which stays if
/// its state is dropped. Their order, which tells pools apart, stays too.
void hoistPools(UpdateOp update) {
  OpBuilder builder(update);
  auto exprs = llvm::to_vector(update.getExprs());
  for (Attribute &expr : exprs) {
    if (DenseSet<Operation *> seen; !pools(cast<ExprAttr>(expr), update, seen))
      continue;
    const Value value =
        LetOp::create(builder, update.getLoc(), update.getInputs(),
                      builder.getArrayAttr(expr), Extent::Constant);
    expr = ExprAttr::getInput(update.getContext(), update.getInputs().size());
    update.getInputsMutable().append(value);
  }
  update.setExprsAttr(builder.getArrayAttr(exprs));
}

/// Leaves what other tensors may store in `state`, for findEpochs.
void markDropped(StateOp state, UpdateOp update, ExprAttr next) {
  OpBuilder builder(update);
  MLIRContext *context = builder.getContext();
  SmallVector<Value> inputs(update.getInputs());
  const auto choice = ExprAttr::get(context, Operator::Select,
                                    {ExprAttr::getInput(context, inputs.size()),
                                     next, ExprAttr::getNumber(context, 0)},
                                    Attribute());
  inputs.push_back(state.getCondition());
  LetOp::create(builder, state.getLoc(), inputs, builder.getArrayAttr(choice),
                state.getExtent())
      ->setAttr(droppedAttrName, builder.getUnitAttr());
}

void dropState(StateOp state, UpdateOp update) {
  const unsigned index = llvm::find(update.getTargets(), state.getValue()) -
                         update.getTargets().begin();
  markDropped(state, update, cast<ExprAttr>(update.getExprs()[index]));
  SmallVector<Attribute> exprs(update.getExprs().getValue());
  exprs.erase(exprs.begin() + index);
  update.setExprsAttr(ArrayAttr::get(update.getContext(), exprs));
  update.getTargetsMutable().erase(index);
  replaceWithConstant(state, 0, state.getExtent());
}

LogicalResult decideState(RuleOp rule) {
  // From here on, each state has a list of all the update's inputs.
  constexpr size_t maxStates = 128;
  if (const size_t count = llvm::range_size(rule.getOps<StateOp>());
      count > maxStates)
    return rule.emitError("a rule may declare at most ")
           << maxStates << " states; this has " << count;

  ConstantEvaluator evaluator;
  ConstantEvaluator::Scope constants;
  for (LetOp let : rule.getOps<LetOp>())
    if (failed(evaluator.evaluate(let, constants)))
      return failure();

  auto update = cast<UpdateOp>(rule.getBody().front().back());
  const auto isDropped = [&](StateOp state) {
    return state.getCondition() && constants.lookup(state.getCondition()) == 0;
  };
  if (llvm::any_of(rule.getOps<StateOp>(), isDropped))
    hoistPools(update);
  for (StateOp state : llvm::make_early_inc_range(rule.getOps<StateOp>())) {
    if (isDropped(state)) {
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
