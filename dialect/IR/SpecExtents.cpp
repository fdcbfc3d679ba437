// Checks a spec's calls, and that each value has an extent fit for its use.

#include "dialect/IR/Evaluator.h"
#include "dialect/IR/Extents.h"

using namespace mlir;

namespace fusestep::optim {
namespace {

class ExtentEvaluator final : public Evaluator<Extent> {
public:
  explicit ExtentEvaluator(bool hasBlocks) : hasBlocks(hasBlocks) {}

protected:
  Extent number(double /*value*/) override { return Extent::Constant; }

  FailureOr<Extent> apply(Operator op, ArrayRef<Extent> args,
                          ExprAttr expr) override {
    if (isReduction(op))
      return reduce(args.front(), expr.getExtent());
    if (op == Operator::Lookup &&
        llvm::accumulate(args.drop_front(), Extent::Constant, join) !=
            Extent::Constant)
      return emitError() << "the entries of a table must be constants";
    return llvm::accumulate(args, Extent::Constant, join);
  }

private:
  FailureOr<Extent> reduce(Extent from, Extent to) {
    if (to == Extent::Block && !hasBlocks)
      return emitError() << "only a format with a 'block' can reduce over it";
    if (from == to || !covers(from, to))
      return emitError() << "cannot reduce a value of extent '"
                         << stringifyExtent(from) << "' over '"
                         << stringifyExtent(to) << "'";
    return to;
  }

  bool hasBlocks;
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

LogicalResult verifyExprs(ExprOpInterface op, ExtentEvaluator &evaluator,
                          ExtentEvaluator::Scope &scope) {
  const auto extents = evaluator.evaluate(op, scope);
  if (failed(extents))
    return failure();
  if (isa<RequireOp>(op))
    return expectExtent(op, "a requirement", Extent::Group, (*extents)[0]);
  if (auto update = dyn_cast<UpdateOp>(*op))
    for (auto [index, target] : llvm::enumerate(update.getTargets()))
      if (failed(expectExtent(op, "the value of target " + Twine(index + 1),
                              scope[target], (*extents)[index])))
        return failure();
  return success();
}

} // namespace

LogicalResult RuleOp::verifySymbolUses(SymbolTableCollection & /*symbols*/) {
  if (awaitsImports(*this))
    return success();
  ExtentEvaluator evaluator(/*hasBlocks=*/false);
  ExtentEvaluator::Scope scope = {{getParam(), Extent::Element},
                                  {getGrad(), Extent::Element}};
  if (getStep())
    scope[getStep()] = Extent::Tensor;

  for (Operation &op : getBody().front()) {
    if (auto hyper = dyn_cast<HyperOp>(op)) {
      for (const Value value : hyper.getValues())
        scope[value] = Extent::Group;
    } else if (auto option = dyn_cast<OptionOp>(op)) {
      scope[option] = Extent::Constant;
    } else if (auto state = dyn_cast<StateOp>(op)) {
      scope[state] = state.getExtent();
      if (const Value condition = state.getCondition())
        if (failed(expectExtent(state, "a state's condition", Extent::Constant,
                                scope[condition])))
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
      return op->emitError("no function ")
             << missing << " is defined or imported";
  }
  return success();
}

LogicalResult FormatOp::verifySymbolUses(SymbolTableCollection & /*symbols*/) {
  if (awaitsImports(*this) || getQuantize().empty())
    return success();
  ExtentEvaluator evaluator(getBlock().has_value());
  const auto fields =
      evaluator.evaluate(getQuantize(), {Extent::Element, Extent::Constant});
  if (failed(fields))
    return failure();
  for (const Extent scale : llvm::drop_begin(*fields))
    if (failed(expectExtent(&getQuantize().front().back(), "a scale",
                            Extent::Block, scale)))
      return failure();

  SmallVector<Extent> args(getDequantize().getNumArguments(), Extent::Block);
  args.front() = Extent::Element;
  args.back() = Extent::Constant;
  return evaluator.evaluate(getDequantize(), args);
}

} // namespace fusestep::optim
