// The structural checks of spec operations. SpecExtents.cpp has those that
// follow calls.

#include "dialect/IR/ExprSyntax.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <array>
#include <cmath>

using namespace mlir;

namespace fusestep::optim {
namespace {

/// The names that every optimizer uses, for keywords and for buffers.
constexpr auto reservedNames =
    std::to_array<StringLiteral>({"param",          "params",
                                  "param_names",    "grad",
                                  "copy",           "step",
                                  "hypers",         "scalars",
                                  "state_format",   "min_8bit_size",
                                  "rounding",       "seed",
                                  "master_weights", "max_grad_norm",
                                  "in_backward",    "is_paged",
                                  "offload",        "stochastic",
                                  "flatten_from",   "grad_norm",
                                  "master_weight",  "master_correction"});

/// Names become keywords in Python and keys in checkpoints.
LogicalResult verifyName(Operation *op, StringRef name) {
  const auto isLetter = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  if (name.empty() || llvm::isDigit(name.front()) ||
      !llvm::all_of(name, isLetter))
    return op->emitError("expected a name of letters, digits and '_', found \"")
           << name << '"';
  if (llvm::is_contained(reservedNames, name) || name.starts_with("fusestep_"))
    return op->emitError("the name \"") << name << "\" is reserved";
  return success();
}

/// Checks that a body holds only `Ops` over numbers and ends with `Terminator`.
template <typename Terminator, typename... Ops>
LogicalResult verifyBody(Operation *parent, Region &body) {
  if (!llvm::all_of(body.getArgumentTypes(), llvm::IsaPred<ValueType>))
    return parent->emitOpError("expected arguments of type !optim.value");
  for (Operation &op : body.front())
    if (!isa<Terminator, Ops...>(op))
      return op.emitOpError("is not allowed in ") << parent->getName();
  if (body.front().empty() || !isa<Terminator>(body.front().back()))
    return parent->emitOpError("must end with '")
           << Terminator::getOperationName() << "'";
  return success();
}

LogicalResult verifyFunction(Operation *parent, Region &body, StringRef what,
                             size_t arguments, size_t results) {
  if (failed(verifyBody<YieldOp, LetOp>(parent, body)))
    return failure();
  if (body.getNumArguments() != arguments)
    return parent->emitError("expected ")
           << arguments << " argument(s) for " << what << ", found "
           << body.getNumArguments();
  Operation &yield = body.front().back();
  const ArrayAttr exprs = cast<YieldOp>(yield).getExprsAttr();
  if (exprs && exprs.size() != results)
    return yield.emitError("expected ") << results << " result(s) from " << what
                                        << ", found " << exprs.size();
  return success();
}

LogicalResult verifySingleExpr(ExprOpInterface op) {
  if (op.getExprs().size() != 1)
    return op->emitOpError("expected one expression");
  return success();
}

} // namespace

LogicalResult detail::verifyInputs(Operation *op) {
  auto holder = cast<ExprOpInterface>(op);
  const WalkResult walk = holder.getExprs().walk([&](ExprAttr expr) {
    const bool missing = expr.getOp() == Operator::Input &&
                         expr.getIndex() >= holder.getInputs().size();
    return missing ? WalkResult::interrupt() : WalkResult::advance();
  });
  if (walk.wasInterrupted())
    return op->emitOpError("names an input that it does not have");
  return success();
}

LogicalResult RuleOp::verify() {
  if (getBody().getNumArguments() < 2 || getBody().getNumArguments() > 3)
    return emitError("expected the arguments (%p: param, %g: grad) or "
                     "(%p: param, %g: grad, %t: step)");
  if (failed(verifyBody<UpdateOp, HyperOp, OptionOp, TraitOp, StateOp, LetOp,
                        RequireOp>(*this, getBody())))
    return failure();
  llvm::StringSet<> names;
  for (Operation &op : getBody().front())
    if (auto name = op.getAttrOfType<StringAttr>("name"))
      if (!names.insert(name).second)
        return op.emitError("the name ") << name << " is declared twice";
  return success();
}

LogicalResult HyperOp::verify() {
  if (getDefaults().empty() || getDefaults().size() != getNumResults())
    return emitOpError("expected one result for each default");
  const double low = getLow().convertToDouble();
  const double high = getHigh().convertToDouble();
  if (getLowOpen() || getHighOpen() ? !(low < high) : !(low <= high))
    return emitError("the range ") << getRangeText() << " is empty";
  for (const double value : getDefaults())
    if ((getLowOpen() ? value <= low : value < low) ||
        (getHighOpen() ? value >= high : value > high))
      return emitError("expected a default in ")
             << getRangeText() << ", found " << formatNumber(value);
  return verifyName(*this, getName());
}

LogicalResult OptionOp::verify() { return verifyName(*this, getName()); }

int64_t OptionOp::getDefaultNumber() {
  const APInt value = cast<IntegerAttr>(getDefaultValue()).getValue();
  return isSwitch() ? int64_t{value.isOne()} : value.getSExtValue();
}

LogicalResult TraitOp::verify() {
  if (StringRef name = getTrait(); name.consume_front("exceeds ")) {
    if (llvm::none_of(getParentOp().getOps<OptionOp>(), [&](OptionOp option) {
          return option.getName() == name && !option.isSwitch();
        }))
      return emitError("the rule has no whole-number option \"") << name << '"';
  } else if (!llvm::is_contained({"axes", "epsilon", "aspect"}, name)) {
    return emitError(R"(expected the trait "axes", "epsilon", "aspect" or )"
                     R"("exceeds OPTION", found )")
           << getTraitAttr();
  }
  return success();
}

LogicalResult StateOp::verify() {
  if (getExtent() < Extent::Group || getExtent() == Extent::Block)
    return emitError("state cannot have the extent '")
           << stringifyExtent(getExtent()) << "'";
  if (getWindow() && getExtent() != Extent::Element)
    return emitError("a window must have the extent 'element'");
  if (!getShape().empty() &&
      (getShape().size() != 2 || getExtent() != Extent::Element || getWindow()))
    return emitError("a shape has two lengths, and is for state of the extent "
                     "'element' that is not a window");
  return verifyName(*this, getName());
}

void LetOp::build(OpBuilder &builder, OperationState &state, double constant,
                  Extent per) {
  build(
      builder, state, builder.getType<ValueType>(), ValueRange(),
      builder.getArrayAttr(ExprAttr::getNumber(builder.getContext(), constant)),
      per);
}

void LetOp::build(OpBuilder &builder, OperationState &state,
                  const Twine &callee, ValueRange args) {
  MLIRContext *context = builder.getContext();
  const auto inputs =
      llvm::map_to_vector(llvm::seq<unsigned>(args.size()), [&](unsigned i) {
        return ExprAttr::getInput(context, i);
      });
  const auto call =
      ExprAttr::get(context, Operator::Call, inputs,
                    FlatSymbolRefAttr::get(builder.getStringAttr(callee)));
  build(builder, state, builder.getType<ValueType>(), args,
        builder.getArrayAttr(call));
}

LogicalResult LetOp::verify() {
  if (getPer() == Extent::Block)
    return emitError("only a reduction can give a value for each block");
  return verifySingleExpr(*this);
}

LogicalResult RequireOp::verify() { return verifySingleExpr(*this); }

LogicalResult UpdateOp::verify() {
  if (getTargets().size() != getExprs().size())
    return emitOpError("expected one expression for each target");
  RuleOp rule = getParentOp();
  DenseSet<Value> assigned;
  for (auto [index, target] : llvm::enumerate(getTargets())) {
    if (target != rule.getParam() && !target.getDefiningOp<StateOp>())
      return emitError("target ")
             << index + 1 << " is neither the parameter nor a state";
    if (!assigned.insert(target).second)
      return emitError("target ") << index + 1 << " is assigned twice";
  }
  if (!assigned.contains(rule.getParam()))
    return emitError("the parameter is never assigned");
  for (StateOp state : rule.getOps<StateOp>())
    if (!assigned.contains(state))
      return emitError("the state ")
             << state.getNameAttr() << " is never assigned";
  return success();
}

LogicalResult FuncOp::verify() {
  return verifyFunction(*this, getBody(), "a function",
                        getBody().getNumArguments(), 1);
}

LogicalResult FormatOp::verify() {
  const Type code = getCodeType();
  if (!isa<Float32Type, BFloat16Type, Float16Type>(code) &&
      !code.isUnsignedInteger(8) && !code.isUnsignedInteger(4))
    return emitError("expected a code of type f32, bf16, f16, ui8 or ui4, "
                     "found ")
           << code;
  if (const std::optional<uint64_t> block = getBlock();
      block && (*block < 32 || *block > 1024 || !llvm::isPowerOf2_64(*block)))
    return emitError("expected a block whose length is a power of two from 32 "
                     "to 1024, found ")
           << static_cast<int64_t>(*block);
  if (getBlock().has_value() == getScales().empty())
    return emitError("a block and its scales go together");
  for (const StringAttr scale : getScales().getAsRange<StringAttr>()) {
    if (llvm::count(getScales(), scale) > 1)
      return emitError("the name ") << scale << " is declared twice";
    if (failed(verifyName(*this, scale)))
      return failure();
  }

  if (getQuantize().empty() || getDequantize().empty()) {
    if (getBlock() || !isa<FloatType>(code) ||
        getQuantize().empty() != getDequantize().empty())
      return emitError("this format needs 'quantize' and 'dequantize'");
    return success();
  }
  const size_t fields = 1 + getScales().size();
  const size_t inputs = getQuantize().getNumArguments() > 2 ? 3 : 2;
  return success(succeeded(verifyFunction(*this, getQuantize(), "quantize",
                                          inputs, fields)) &&
                 succeeded(verifyFunction(*this, getDequantize(), "dequantize",
                                          fields + 1, 1)));
}

} // namespace fusestep::optim
