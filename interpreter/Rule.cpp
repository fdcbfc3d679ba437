#include "interpreter/Rule.h"

#include "dialect/IR/Optim.h"
#include "interpreter/Builder.h"

using namespace mlir;
using fusestep::optim::ExprAttr;
using fusestep::optim::Operator;

namespace fusestep::interpreter {
namespace {

Extent convert(optim::Extent extent) {
  constexpr uint8_t matrix = Extent::ofTensor().axes | Extent::matrices;
  switch (extent) {
  case optim::Extent::Constant:
  case optim::Extent::Global:
    return {};
  case optim::Extent::Group:
    return {Extent::groups};
  case optim::Extent::Tensor:
    return Extent::ofTensor();
  case optim::Extent::Matrix:
    return {matrix};
  case optim::Extent::Row:
  case optim::Extent::Block:
    return {matrix | Extent::rows};
  case optim::Extent::Column:
    return {matrix | Extent::columns};
  case optim::Extent::Element:
    break;
  }
  return Extent::ofElement();
}

using Scope = DenseMap<Value, Term>;

/// Reads expressions, with their calls, loops and tables.
class Unfolder : public Builder {
public:
  SmallVector<Term> evaluate(optim::ExprOpInterface op, Scope &scope) {
    const auto inputs = llvm::map_to_vector(
        op.getInputs(), [&](Value value) { return scope.lookup(value); });
    SmallVector<Term> results;
    for (const ExprAttr expr : op.getExprs().getAsRange<ExprAttr>())
      results.push_back(evaluate(expr, inputs, op));
    if (auto let = dyn_cast<optim::LetOp>(*op)) {
      scope[let] = results.front();
      if (let.getPer() != optim::Extent::Constant)
        scope[let] =
            apply(Operator::Select, {{number(1, convert(let.getPer()))},
                                     results.front(),
                                     results.front()});
    }
    return results;
  }

  SmallVector<Term> call(Region &body, ArrayRef<Term> args) {
    Scope scope;
    for (const auto &[argument, term] : llvm::zip(body.getArguments(), args))
      scope[argument] = term;
    SmallVector<Term> results;
    for (const auto op : body.getOps<optim::ExprOpInterface>())
      results = evaluate(op, scope);
    return results;
  }

private:
  Term evaluate(ExprAttr expr, ArrayRef<Term> inputs, Operation *holder) {
    const Operator op = expr.getOp();
    if (op == Operator::Number)
      return {number(expr.getValue())};
    if (op == Operator::Input)
      return inputs[expr.getIndex()];
    const bool unfolds = op == Operator::Repeat || op == Operator::Tabulate;
    const ExprAttr head = unfolds ? expr.getArgs().back() : expr;
    std::vector<Term> args;
    for (const ExprAttr arg : head.getArgs())
      args.push_back(evaluate(arg, inputs, holder));
    if (op == Operator::Size)
      return {size(convert(expr.getExtent()))};
    if (optim::isReduction(op))
      return {reduce(op, args, convert(expr.getExtent()))};
    if (head.getOp() != Operator::Call)
      return apply(op, args);

    Region &body =
        symbols.lookupNearestSymbolFrom<optim::FuncOp>(holder, head.getCallee())
            .getBody();
    if (op == Operator::Call)
      return call(body, args).front();
    if (op == Operator::Repeat) {
      const Term count = evaluate(expr.getArgs()[0], inputs, holder);
      // With no trips, the body still lends its extent, as the count does.
      Term result = call(body, args).front();
      for (int trip = 1; trip < getConstant(count); ++trip) {
        args.front() = result;
        result = call(body, args).front();
      }
      return apply(Operator::Select,
                   {count, result, getConstant(count) == 0 ? args[0] : result});
    }
    std::vector<Term> table = {args.front()};
    for (unsigned index = 0; index < expr.getIndex(); ++index) {
      args.front() = {number(index)};
      table.push_back(call(body, args).front());
    }
    return apply(Operator::Lookup, table);
  }

  SymbolTableCollection symbols;
};

double getTrait(StringRef trait, const Options &options,
                std::span<const int64_t> axes, Real type) {
  const Shape shape = Shape::of(axes);
  if (trait.consume_front("exceeds "))
    return std::min(shape.rows, shape.columns) > options.at(trait.str()) ? 1
                                                                         : 0;
  if (trait == "aspect")
    return (shape.rows > shape.columns) - (shape.rows < shape.columns);
  return trait == "axes" ? static_cast<double>(axes.size()) : type.epsilon();
}

/// Adds an output for each of the state's values, if it exists.
Term declare(optim::StateOp state, const Scope &scope, Unfolder &unfolder) {
  const auto get = [&](Value value) {
    return unfolder.getConstant(scope.lookup(value));
  };
  const Extent extent = convert(state.getExtent());
  if (state.getCondition() && get(state.getCondition()) == 0)
    return {unfolder.number(0, extent)};
  const std::string name = state.getName().str();
  std::vector<Output> &outputs = unfolder.graph.outputs;
  if (state.getWindow()) {
    Term truths;
    const auto length = static_cast<size_t>(get(state.getWindow()));
    for (size_t age = 0; age < length; ++age) {
      truths.push_back(unfolder.input(nameMember(name, age), extent,
                                      /*integer=*/true));
      outputs.push_back({nameMember(name, age), truths.back(), 0, false, false,
                         name, age, length});
    }
    return truths;
  }
  Space space;
  for (const auto [value, length] :
       llvm::zip(state.getShape(), std::array{&space.rows, &space.columns}))
    if (get(value) > 0)
      *length = static_cast<int64_t>(get(value));
  const bool precise = state.getPrecise() ||
                       (state.getPreciseIf() && get(state.getPreciseIf()) != 0);
  outputs.push_back({name,
                     unfolder.input(name, extent, /*integer=*/false, space), 0,
                     state.getExtent() == optim::Extent::Element && !precise,
                     state.getNonnegative()});
  return {outputs.back().input};
}

Format read(optim::FormatOp op) {
  Format format;
  const Type code = op.getCodeType();
  format.bits = code.getIntOrFloatBitWidth();
  if (code.isInteger())
    format.real.reset();
  else if (!code.isF32())
    format.real = code.isBF16() ? bf16 : f16;
  format.block = static_cast<int64_t>(op.getBlock().value_or(0));
  for (const StringRef scale : op.getScales().getAsValueRange<StringAttr>())
    format.scales.emplace_back(scale);
  if (op.getQuantize().empty())
    return format;

  for (const double nonnegative : {0, 1})
    for (const bool quantizes : {true, false}) {
      Unfolder unfolder;
      SmallVector<Term> from = {{unfolder.input("value", Extent::ofElement())}};
      SmallVector<Term> to = {
          {unfolder.input("code", Extent::ofElement(), !format.real)}};
      for (size_t index = 0; index < format.scales.size(); ++index)
        to.push_back({unfolder.input(nameMember("scale", index),
                                     convert(optim::Extent::Block))});
      if (!quantizes)
        from.swap(to);
      Region &body = quantizes ? op.getQuantize() : op.getDequantize();
      // This much noise rounds to nearest.
      if (quantizes && body.getNumArguments() == 3)
        from.push_back({unfolder.number(0x1p23)});
      from.push_back({unfolder.number(nonnegative)});
      const SmallVector<Term> results = unfolder.call(body, from);
      Graph &graph = unfolder.graph;
      for (const auto &[target, result] : llvm::zip(to, results))
        graph.outputs.push_back(
            {graph.nodes[target[0]].name, target[0], result[0]});
      (quantizes ? format.quantize : format.dequantize)
          .push_back(std::move(graph));
    }
  return format;
}

} // namespace

Rule::Rule(Operation *module) {
  auto spec = cast<ModuleOp>(module);
  optim::RuleOp op = *spec.getOps<optim::RuleOp>().begin();
  rule = op;
  name = op.getSymName();
  for (auto hyper : op.getOps<optim::HyperOp>())
    hypers[hyper.getName().str()] = hyper.getDefaults().vec();
  for (auto option : op.getOps<optim::OptionOp>()) {
    options[option.getName().str()] = option.getDefaultNumber();
    if (option.isSwitch())
      switches.emplace_back(option.getName());
  }
  for (auto trait : op.getOps<optim::TraitOp>())
    if (StringRef limit = trait.getTrait(); limit.consume_front("exceeds "))
      limits.emplace_back(limit);
  for (auto format : spec.getOps<optim::FormatOp>())
    formats[format.getSymName().str()] = read(format);
}

Graph Rule::unfold(const Options &chosen, std::span<const int64_t> shape,
                   Real type) const {
  auto op = cast<optim::RuleOp>(rule);
  Unfolder unfolder;
  Scope scope;
  scope[op.getParam()] = {unfolder.input("param", Extent::ofElement())};
  scope[op.getGrad()] = {unfolder.input("grad", Extent::ofElement())};
  if (op.getStep())
    scope[op.getStep()] = {unfolder.input("step", Extent::ofTensor())};
  std::vector<Output> &outputs = unfolder.graph.outputs;
  outputs.push_back({"param", scope[op.getParam()].front(), 0});

  for (Operation &each : op.getBody().front()) {
    if (auto hyper = dyn_cast<optim::HyperOp>(each)) {
      for (const auto [index, value] : llvm::enumerate(hyper.getValues()))
        scope[value] = {unfolder.input(nameMember(hyper.getName().str(), index),
                                       {Extent::groups})};
    } else if (auto option = dyn_cast<optim::OptionOp>(each)) {
      scope[option] = {unfolder.number(
          static_cast<double>(chosen.at(option.getName().str())))};
    } else if (auto trait = dyn_cast<optim::TraitOp>(each)) {
      scope[trait] = {unfolder.number(
          getTrait(trait.getTrait(), chosen, shape, type), Extent::ofTensor())};
    } else if (auto state = dyn_cast<optim::StateOp>(each)) {
      Term term = declare(state, scope, unfolder);
      scope[state] = std::move(term);
    } else if (auto let = dyn_cast<optim::LetOp>(each)) {
      unfolder.evaluate(let, scope);
    } else if (auto update = dyn_cast<optim::UpdateOp>(each)) {
      const SmallVector<Term> results = unfolder.evaluate(update, scope);
      for (const auto &[target, result] :
           llvm::zip(update.getTargets(), results))
        for (const auto [input, node] : llvm::zip(scope[target], result))
          for (Output &output : outputs)
            if (output.input == input)
              output.node =
                  unfolder.fit(node, unfolder.graph.nodes[input].space);
    }
  }
  return std::move(unfolder.graph);
}

} // namespace fusestep::interpreter
