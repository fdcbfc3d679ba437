// Checks a spec's calls, and that each value has an extent fit for its use.

#include "dialect/IR/Evaluator.h"
#include "dialect/IR/Extents.h"
#include "support/Suggest.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace fusestep::optim {
namespace {

/// What can be said of a value before it is compiled.
struct Kind {
  Extent extent = Extent::Constant;
  /// Options and traits decide it.
  bool fixed = false;
  /// Set if it is that state's window, and not a number.
  StateOp window = {};
  /// It may be what is left of a window that an option has dropped.
  bool dropped = false;
  /// State or a reduction goes into it, so it is unknown until a step runs.
  bool late = false;
};

class ExtentEvaluator final : public Evaluator<Kind> {
public:
  explicit ExtentEvaluator(bool hasBlocks, const char *apart = nullptr)
      : hasBlocks(hasBlocks), apart(apart) {}

protected:
  Kind number(double /*value*/) override { return {Extent::Constant, true}; }

  Kind spread(Kind value, Extent extent) override {
    value.extent = join(value.extent, extent);
    value.dropped |= value.fixed && extent == Extent::Element;
    return value;
  }

  /// A second trip sees what the first makes of the value.
  FailureOr<unsigned> getTrips(const Kind &count) override {
    if (!count.fixed)
      return emitError()
             << "a loop's count may depend only on options and traits";
    return 2;
  }

  FailureOr<Kind> loop(const Kind &count, Values args, ExprAttr expr) override {
    const llvm::SaveAndRestore outer(apart);
    if (count.extent != Extent::Constant)
      apart = "a loop whose count depends on a trait";
    return Evaluator::loop(count, args, expr);
  }

  FailureOr<Kind> apply(Operator op, ArrayRef<Kind> args,
                        ExprAttr expr) override {
    const FailureOr<StateOp> window = findWindow(op, args);
    if (failed(window))
      return failure();
    const FailureOr<Extent> extent = findExtent(op, args, expr);
    if (failed(extent))
      return failure();
    return Kind{
        *extent,
        getInfo(op).evaluate && llvm::all_of(args, std::mem_fn(&Kind::fixed)),
        *window,
        op == Operator::Select ? args[1].dropped && args[2].dropped
                               : op == Operator::Push && args[0].dropped,
        isReduction(op) || llvm::any_of(args, std::mem_fn(&Kind::late))};
  }

private:
  static Extent joinAll(ArrayRef<Kind> args) {
    return llvm::accumulate(llvm::map_range(args, std::mem_fn(&Kind::extent)),
                            Extent::Constant, join);
  }

  /// The window that `op` gives, if it gives one.
  FailureOr<StateOp> findWindow(Operator op, ArrayRef<Kind> args) {
    const StringRef name = getInfo(op).spelling;
    StateOp window;
    if (op == Operator::Select) {
      window = args[1].window;
      if (window != args[2].window)
        return emitError() << "'select' cannot choose between a window and "
                              "anything but the same state's";
      args = args.take_front();
    } else if (op >= Operator::Push && op <= Operator::Ones) {
      if (!args[0].window && !args[0].dropped)
        return emitError() << "expected a window for '" << name << "'";
      window = op == Operator::Push ? args[0].window : StateOp();
      args = args.drop_front();
    }
    if (llvm::any_of(args, std::mem_fn(&Kind::window)))
      return emitError() << "expected a number for '" << name
                         << "', found a window";
    return window;
  }

  FailureOr<Extent> findExtent(Operator op, ArrayRef<Kind> args,
                               ExprAttr expr) {
    if (op == Operator::Quantile &&
        (!isUniform(joinAll(args)) || !covers(Extent::Group, args[2].extent)))
      return emitError() << "a quantile takes a value and a weight for each "
                            "tensor, and a fraction for the group";
    if (isReduction(op))
      return reduce(args.front().extent, expr.getExtent());
    if (op == Operator::Lookup &&
        joinAll(args.drop_front()) != Extent::Constant)
      return emitError() << "the entries of a table must be constants";
    if (op == Operator::Random && args[0].extent != Extent::Constant)
      return emitError() << "the argument of 'random' must be a constant";
    if (op == Operator::Random || op == Operator::Matmul ||
        op == Operator::Leading)
      return Extent::Element;
    return op == Operator::Size ? Extent::Tensor : joinAll(args);
  }

  FailureOr<Extent> reduce(Extent from, Extent to) {
    if (to == Extent::Block && !hasBlocks)
      return emitError() << "only a format with a 'block' can reduce over it";
    if (to < Extent::Tensor && apart)
      return emitError() << apart << " cannot reduce over '"
                         << stringifyExtent(to)
                         << "', since not every tensor would take part";
    if (from == to || from == Extent::Group || !covers(from, to))
      return emitError() << "cannot reduce a value of extent '"
                         << stringifyExtent(from) << "' over '"
                         << stringifyExtent(to) << "'";
    return to;
  }

  bool hasBlocks;
  /// Unless null, what is being evaluated, which only some tensors run.
  const char *apart;
};

LogicalResult expectExtent(Operation *op, const Twine &what, Extent allowed,
                           Extent found) {
  if (covers(allowed, found))
    return success();
  return op->emitError("expected ")
         << what << " to fit the extent '" << stringifyExtent(allowed)
         << "', found '" << stringifyExtent(found) << "'";
}

/// Until imports are resolved, callees may be missing.
bool awaitsImports(Operation *op) {
  return !op->getParentOfType<ModuleOp>().getOps<ImportOp>().empty();
}

LogicalResult verifyRequirement(Operation *op, const Kind &kind) {
  if (failed(expectExtent(op, "a requirement", Extent::Group, kind.extent)))
    return failure();
  if (kind.late)
    return op->emitError("a requirement is checked before the step, so it "
                         "cannot depend on state or on a reduction");
  return success();
}

LogicalResult verifyExprs(ExprOpInterface op, ExtentEvaluator &evaluator,
                          ExtentEvaluator::Scope &scope) {
  const auto kinds = evaluator.evaluate(op, scope);
  if (failed(kinds))
    return failure();
  if (isa<RequireOp>(op))
    return verifyRequirement(op, (*kinds)[0]);
  auto update = dyn_cast<UpdateOp>(*op);
  if (!update)
    return success();
  for (auto [index, target, kind] :
       llvm::enumerate(update.getTargets(), *kinds)) {
    const std::string what = "the value of target " + std::to_string(index + 1);
    if (kind.window != scope[target].window)
      return op->emitError("expected ")
             << what << " to be "
             << (scope[target].window ? "its own window" : "a number");
    if (failed(expectExtent(op, what, scope[target].extent, kind.extent)))
      return failure();
  }
  return success();
}

/// All of a group's tensors must agree on the state that they share.
LogicalResult verifyState(StateOp state, ExtentEvaluator::Scope &scope) {
  for (const Value length : state.getShape())
    if (!scope[length].fixed)
      return state.emitError(
          "a state's shape may depend only on options and traits");
  for (const auto &[what, value] :
       {std::pair("a state's condition", state.getCondition()),
        std::pair("the condition of 'precise'", state.getPreciseIf()),
        std::pair("a window's length", state.getWindow())})
    if (value && (!scope[value].fixed || state.getExtent() == Extent::Group) &&
        failed(
            expectExtent(state, what, Extent::Constant, scope[value].extent)))
      return failure();
  scope[state] = {.extent = state.getExtent(),
                  .window = state.getWindow() ? state : StateOp(),
                  .late = true};
  return success();
}

} // namespace

std::string describeMissing(FlatSymbolRefAttr callee, Operation *user) {
  return "no function @" + callee.getValue().str() + " is defined or imported" +
         suggest(callee.getValue(),
                 user->getParentOfType<ModuleOp>().getOps<FuncOp>(),
                 &FuncOp::getSymName, "@");
}

LogicalResult RuleOp::verifySymbolUses(SymbolTableCollection & /*symbols*/) {
  if (awaitsImports(*this))
    return success();
  ExtentEvaluator evaluator(/*hasBlocks=*/false);
  ExtentEvaluator::Scope scope = {{getParam(), {Extent::Element}},
                                  {getGrad(), {Extent::Element}}};
  if (getStep())
    scope[getStep()] = {Extent::Tensor};

  for (Operation &op : getBody().front()) {
    if (auto hyper = dyn_cast<HyperOp>(op)) {
      for (const Value value : hyper.getValues())
        scope[value] = {Extent::Group};
    } else if (auto option = dyn_cast<OptionOp>(op)) {
      scope[option] = {Extent::Constant, true};
    } else if (auto trait = dyn_cast<TraitOp>(op)) {
      scope[trait] = {Extent::Tensor, true};
    } else if (auto state = dyn_cast<StateOp>(op)) {
      if (failed(verifyState(state, scope)))
        return failure();
    } else if (failed(
                   verifyExprs(cast<ExprOpInterface>(op), evaluator, scope))) {
      return failure();
    }
  }
  return success();
}

LogicalResult FuncOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (awaitsImports(*this))
    return success();
  // Extents depend on the caller, but a missing callee is wrong for all.
  FlatSymbolRefAttr missing;
  for (ExprOpInterface op : getOps<ExprOpInterface>()) {
    op.getExprs().walk([&](FlatSymbolRefAttr callee) {
      if (!symbols.lookupNearestSymbolFrom<FuncOp>(*this, callee))
        missing = callee;
    });
    if (missing)
      return op->emitError(describeMissing(missing, op));
  }
  return success();
}

LogicalResult FormatOp::verifySymbolUses(SymbolTableCollection & /*symbols*/) {
  if (awaitsImports(*this) || getQuantize().empty())
    return success();
  ExtentEvaluator evaluator(getBlock().has_value(), "a format");
  SmallVector<Kind> inputs(getQuantize().getNumArguments(), {Extent::Element});
  inputs.back() = {Extent::Constant};
  const auto fields = evaluator.evaluate(getQuantize(), inputs);
  if (failed(fields))
    return failure();
  for (const Kind scale : llvm::drop_begin(*fields))
    if (failed(expectExtent(&getQuantize().front().back(), "a scale",
                            Extent::Block, scale.extent)))
      return failure();

  SmallVector<Kind> args(getDequantize().getNumArguments(), {Extent::Block});
  args.front() = {Extent::Element};
  args.back() = {Extent::Constant};
  return evaluator.evaluate(getDequantize(), args);
}

} // namespace fusestep::optim
