// Walks expressions and calls, for any meaning given to the operators.

#ifndef FUSESTEP_DIALECT_IR_EVALUATOR_H
#define FUSESTEP_DIALECT_IR_EVALUATOR_H

#include "dialect/IR/Optim.h"

namespace fusestep::optim {

/// Says that `user` calls a function that does not exist.
std::string describeMissing(mlir::FlatSymbolRefAttr callee,
                            mlir::Operation *user);

/// Evaluates a spec's expressions over values of type `T`: extents to verify
/// it, numbers to fold it, or SSA values to expand it. Calls and loops are
/// unfolded here, so a subclass sees only numbers and built-in operators.
template <typename T> class Evaluator {
public:
  using Scope = llvm::DenseMap<mlir::Value, T>;
  using Values = llvm::SmallVector<T, 4>;

  virtual ~Evaluator() = default;

  /// The values of `op`'s expressions. The result of an `optim.let` also goes
  /// into `scope`.
  mlir::FailureOr<Values> evaluate(ExprOpInterface op, Scope &scope) {
    const Values inputs = llvm::map_to_vector<4>(
        op.getInputs(), [&](mlir::Value input) { return scope.lookup(input); });
    stack.push_back(op);
    mlir::FailureOr<Values> results = evaluateAll(
        llvm::to_vector(op.getExprs().template getAsRange<ExprAttr>()), inputs);
    stack.pop_back();
    if (auto let = dyn_cast<LetOp>(*op); let && succeeded(results))
      scope[let] = spread(results->front(), let.getPer());
    return results;
  }

  /// What a function, or one half of a format, yields for `args`.
  mlir::FailureOr<Values> evaluate(mlir::Region &body, llvm::ArrayRef<T> args) {
    Scope scope;
    for (auto [argument, value] : llvm::zip_equal(body.getArguments(), args))
      scope[argument] = value;
    for (LetOp let : body.getOps<LetOp>())
      if (failed(evaluate(let, scope)))
        return mlir::failure();
    return evaluate(cast<YieldOp>(body.front().back()), scope);
  }

protected:
  static constexpr unsigned maxTrips = 1000;

  virtual T number(double value) = 0;
  /// `value`, counted as having at least this extent.
  virtual T spread(T value, Extent extent) = 0;
  /// How often to run a loop whose count is `count`.
  virtual mlir::FailureOr<unsigned> getTrips(const T &count) = 0;
  /// `expr` is given for its detail; `op` may be one that it was unfolded into.
  virtual mlir::FailureOr<T> apply(Operator op, llvm::ArrayRef<T> args,
                                   ExprAttr expr) = 0;

  /// The value of a loop with no trips. Like a choice that is not taken, the
  /// result of its `body` still lends its extent.
  virtual mlir::FailureOr<T> skipLoop(T start, T body, ExprAttr expr) {
    return apply(Operator::Select, {number(0), body, start}, expr);
  }

  /// Runs the loop `expr`, whose body is first called with `args`.
  virtual mlir::FailureOr<T> loop(const T &count, Values args, ExprAttr expr) {
    const mlir::FailureOr<unsigned> trips = getTrips(count);
    if (failed(trips))
      return mlir::failure();
    for (unsigned trip = 0; trip < std::max(*trips, 1U); ++trip) {
      mlir::FailureOr<T> next = call(expr.getArgs()[1], args);
      if (failed(next))
        return mlir::failure();
      if (*trips == 0)
        return skipLoop(args.front(), *next, expr);
      args.front() = *next;
    }
    return args.front();
  }

  /// What holds the expression under evaluation.
  [[nodiscard]] mlir::Operation *getHolder() const { return stack.back(); }
  mlir::Location getLoc() const { return getHolder()->getLoc(); }

  /// Reports an error there, with a note at the outermost call that led to it.
  mlir::InFlightDiagnostic emitError() const {
    mlir::InFlightDiagnostic error = mlir::emitError(getLoc());
    if (stack.size() > 1)
      error.attachNote(stack.front()->getLoc()) << "called from here";
    return error;
  }

private:
  static constexpr unsigned maxCallDepth = 32;
  static constexpr unsigned maxOperators = 200'000;

  mlir::FailureOr<Values> evaluateAll(llvm::ArrayRef<ExprAttr> exprs,
                                      llvm::ArrayRef<T> inputs) {
    Values values;
    for (const ExprAttr expr : exprs) {
      mlir::FailureOr<T> value = evaluate(expr, inputs);
      if (failed(value))
        return mlir::failure();
      values.push_back(*value);
    }
    return values;
  }

  mlir::FailureOr<T> evaluate(ExprAttr expr, llvm::ArrayRef<T> inputs) {
    if (++operators > maxOperators)
      return emitError() << "the spec unfolds into more than " << maxOperators
                         << " operators";
    const Operator op = expr.getOp();
    if (op == Operator::Number)
      return number(expr.getValue());
    if (op == Operator::Input)
      return inputs[expr.getIndex()];

    if (op == Operator::Repeat)
      return repeat(expr, inputs);

    const ExprAttr head = op == Operator::Tabulate ? expr.getArgs()[0] : expr;
    mlir::FailureOr<Values> args = evaluateAll(head.getArgs(), inputs);
    if (failed(args))
      return mlir::failure();
    if (op == Operator::Call)
      return call(expr, *args);
    if (op == Operator::Tabulate)
      return tabulate(expr, *args);
    return apply(op, *args, expr);
  }

  mlir::FailureOr<T> repeat(ExprAttr expr, llvm::ArrayRef<T> inputs) {
    const mlir::FailureOr<T> count = evaluate(expr.getArgs()[0], inputs);
    if (failed(count))
      return mlir::failure();
    const mlir::FailureOr<Values> args =
        evaluateAll(expr.getArgs()[1].getArgs(), inputs);
    if (failed(args))
      return mlir::failure();
    const mlir::FailureOr<T> result = loop(*count, *args, expr);
    if (failed(result))
      return mlir::failure();
    // It differs between tensors if the count does.
    return apply(Operator::Select, {*count, *result, *result}, expr);
  }

  mlir::FailureOr<T> tabulate(ExprAttr expr, Values args) {
    Values lookup = {args.front()};
    for (unsigned index = 0; index < expr.getIndex(); ++index) {
      args.front() = number(index);
      mlir::FailureOr<T> entry = call(expr.getArgs()[0], args);
      if (failed(entry))
        return mlir::failure();
      lookup.push_back(*entry);
    }
    return apply(Operator::Lookup, lookup, expr);
  }

  mlir::FailureOr<T> call(ExprAttr expr, llvm::ArrayRef<T> args) {
    const mlir::FlatSymbolRefAttr name = expr.getCallee();
    auto callee = symbols.lookupNearestSymbolFrom<FuncOp>(stack.back(), name);
    if (!callee)
      return emitError() << describeMissing(name, stack.back());
    const unsigned arity = callee.getBody().getNumArguments();
    if (arity != args.size())
      return emitError() << "expected " << arity << " argument(s) for " << name
                         << ", found " << args.size();
    if (llvm::any_of(stack, [&](auto op) { return callee->isAncestor(op); }))
      return emitError() << name << " calls itself";
    if (stack.size() > maxCallDepth)
      return emitError() << "calls nest more than " << maxCallDepth << " deep";
    mlir::FailureOr<Values> results = evaluate(callee.getBody(), args);
    if (failed(results))
      return mlir::failure();
    return results->front();
  }

  mlir::SymbolTableCollection symbols;
  llvm::SmallVector<mlir::Operation *> stack;
  unsigned operators = 0;
};

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_IR_EVALUATOR_H
