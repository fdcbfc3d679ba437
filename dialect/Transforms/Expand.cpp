#include "dialect/IR/Evaluator.h"
#include "dialect/IR/ExprSyntax.h"
#include "dialect/IR/Extents.h"
#include "dialect/Transforms/Epochs.h"
#include "dialect/Transforms/Matrices.h"
#include "dialect/Transforms/Passes.h"
#include "dialect/Transforms/Plans.h"
#include "dialect/Transforms/Random.h"
#include "dialect/Transforms/Windows.h"

using namespace mlir;

namespace fusestep::optim {

#define GEN_PASS_DEF_EXPANDPASS
#include "dialect/Transforms/Passes.h.inc"

namespace {

/// The slots of the buffer with the role `facts`.
enum Fact : uint8_t { Matrices, Rows, Columns, Key0, Key1, Origin, Facts };

class Expander final : public Evaluator<Term> {
public:
  Expander(PlanOp plan, bool wholeBytes)
      : plan(plan), b(plan.getLoc(), plan), terms(b), windows(b, wholeBytes),
        matrices(b) {}

  LogicalResult run() {
    const auto isUntyped = [](Type type) { return isa<ValueType>(type); };
    SmallVector<Operation *> replaced;
    for (Operation &op : *plan.getBody()) {
      auto buffer = dyn_cast<BufferOp>(op);
      if (isa<ExprOpInterface>(op) ||
          (buffer && buffer.getRole() == Role::Window) ||
          llvm::any_of(op.getOperandTypes(), isUntyped) ||
          llvm::any_of(op.getResultTypes(), isUntyped))
        replaced.push_back(&op);
    }
    for (Operation *op : replaced) {
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      if (!isa<BufferOp>(op) && !op->hasAttr(droppedAttrName) &&
          failed(expand(op)))
        return failure();
    }
    if (!poolings.empty() && failed(settlePools(replaced)))
      return failure();
    for (Operation *op : llvm::reverse(replaced))
      op->erase();
    return success();
  }

protected:
  Term number(double value) override { return Term::number(value); }

  Term spread(Term term, Extent extent) override {
    term.written = join(term.written, extent);
    return term;
  }

  FailureOr<Term> apply(Operator op, ArrayRef<Term> args,
                        ExprAttr expr) override {
    b.setLoc(getLoc());
    if (op >= Operator::Matmul && op <= Operator::Leading)
      return matrices.apply(op, args);
    if (op == Operator::Random && failed(verifyStream(args[0])))
      return failure();
    const bool decided =
        op == Operator::Select && args[0].isConstant() && !args[0].layout.fault;
    Layout layout = decided ? args[args[0].constant != 0 ? 1 : 2].layout
                            : matrices.merge(args);
    if (isReduction(op))
      layout = matrices.reduce(layout, expr.getExtent());
    if (isReduction(op) && expr.getExtent() < Extent::Tensor)
      poolings.push_back({layout, {}});
    Term result = compute(op, args, expr);
    result.layout = layout;
    return result;
  }

  FailureOr<unsigned> getTrips(const Term &count) override {
    if (!count.isConstant() || !count.isWhole() || count.constant < 0 ||
        count.constant > maxTrips)
      return emitError() << "expected a loop's count from 0 to " << maxTrips
                         << ", found " << formatNumber(count.constant);
    return static_cast<unsigned>(count.constant);
  }

  /// The verifier has taken the loop's extent to be its body's.
  FailureOr<Term> skipLoop(Term start, Term body, ExprAttr expr) override {
    if (!covers(body.written, start.written))
      return emitError() << "a loop that never runs needs a start that fits "
                         << "the extent '" << stringifyExtent(body.written)
                         << "' of its body, found '"
                         << stringifyExtent(start.written) << "'";
    return Evaluator::skipLoop(start, body, expr);
  }

private:
  /// One of the spec's reductions across tensors.
  struct Pooling {
    Layout layout;
    /// A mean has two.
    SmallVector<PoolOp, 2> pools;
  };

  /// Gives pools their epochs, and removes those that no tensor needs.
  LogicalResult settlePools(ArrayRef<Operation *> unexpanded) {
    const FailureOr<Epochs> epochs = findEpochs(unexpanded);
    if (failed(epochs))
      return failure();
    if (epochs->size() != poolings.size())
      return plan.emitError("expected the same pools for any traits");
    for (const auto &[pooling, epoch] : llvm::zip_equal(poolings, *epochs)) {
      if (const Layout &layout = pooling.layout; epoch && layout.fault)
        return mlir::emitError(layout.faultLoc, layout.fault.getValue());
      for (PoolOp pool : pooling.pools) {
        if (epoch) {
          pool.setEpoch(*epoch);
          continue;
        }
        b.setInsertionPoint(pool);
        pool.replaceAllUsesWith(terms.convert(number(0), pool.getType()));
        pool.erase();
      }
    }
    return success();
  }

  Term compute(Operator op, ArrayRef<Term> args, ExprAttr expr) {
    switch (op) {
    case Operator::SumOver:
      return reduce(Reduction::Sum, args[0], expr.getExtent());
    case Operator::MaxOver:
      return reduce(Reduction::Max, args[0], expr.getExtent());
    case Operator::MinOver:
      return reduce(Reduction::Min, args[0], expr.getExtent());
    case Operator::MeanOver:
      return mean(args[0], expr.getExtent());
    case Operator::Quantile:
      return pool(Reduction::Quantile, args, expr.getExtent());
    case Operator::Size:
      return size(expr.getExtent());
    case Operator::Random:
      return random(args[0]);
    default:
      if (!getInfo(op).evaluate || (op == Operator::Select && args[1].window))
        return windows.apply(op, args);
      return terms.combine(op, args);
    }
  }

  LogicalResult expand(Operation *op) {
    if (auto access = dyn_cast<LoadOp>(op)) {
      BufferOp buffer = access.getBufferOp();
      Term &term = scope[access] = load(buffer, access.getSlot());
      if (!isUniform(buffer.getExtent()))
        term.layout.stored = Space::of(buffer.getShapeAttr());
      return success();
    }
    if (auto access = dyn_cast<StoreOp>(op)) {
      const Term term = scope.lookup(access.getValue());
      if (failed(matrices.verifyStore(term, access.getBufferOp())))
        return failure();
      store(term, access.getBufferOp(), access.getSlot());
      return success();
    }
    auto holder = dyn_cast<ExprOpInterface>(op);
    if (!holder)
      return op->emitOpError("cannot be expanded");
    const FailureOr<Values> values = evaluate(holder, scope);
    if (auto require = dyn_cast<RequireOp>(op); require && succeeded(values))
      cf::AssertOp::create(b, terms.truth((*values)[0]), require.getMessage());
    return values;
  }

  Term load(BufferOp buffer, uint64_t slot) {
    if (buffer.getRole() == Role::Window)
      return windows.load(buffer);
    return Term::of(LoadOp::create(b, buffer.getComputedType(), buffer, slot),
                    buffer.getExtent());
  }

  void store(Term term, BufferOp buffer, uint64_t slot) {
    if (buffer.getRole() == Role::Window) {
      windows.store(term, buffer);
      return;
    }
    const Type type = buffer.getComputedType();
    if (type.isInteger() && !term.isWhole())
      term = terms.combine(
          Operator::Min,
          {terms.combine(Operator::Max, {number(0), term}), number(UINT8_MAX)});
    StoreOp::create(b, terms.convert(term, type), buffer, slot);
  }

  Term fact(Fact slot) {
    return load(hoistBuffer(plan, Role::Facts, "tensor.facts", b.getI64Type(),
                            Extent::Tensor, Facts),
                slot);
  }

  /// The number of elements in one unit of `extent`.
  Term size(Extent extent) {
    Term count = number(1);
    for (const auto &[axis, along] :
         {std::pair(Columns, Extent::Row), std::pair(Rows, Extent::Column),
          std::pair(Matrices, Extent::Tensor)})
      if (covers(along, extent))
        count = terms.combine(Operator::Mul, {count, fact(axis)});
    return count;
  }

  [[nodiscard]] bool isInTransform() const {
    auto function = getHolder()->getParentOfType<FuncOp>();
    return function && function.getSymName().starts_with("fusestep.");
  }

  /// Negative streams are for the shipped transforms, whose rounding must not
  /// share its bits with the rule.
  LogicalResult verifyStream(const Term &stream) const {
    if ((stream.isWhole() && stream.constant >= 0) || isInTransform())
      return success();
    return emitError() << "expected a whole number from 0 to 2^31 - 1 for "
                       << "'random', found " << formatNumber(stream.constant);
  }

  Term random(const Term &stream) {
    const auto lowBits = [&](const Term &term) -> Value {
      return arith::TruncIOp::create(
          b, b.getI32Type(),
          arith::FPToSIOp::create(b, b.getI64Type(), term.value));
    };
    const BufferOp step = hoistBuffer(plan, Role::Step, "step", b.getI64Type(),
                                      Extent::Tensor, /*slots=*/1);
    const Counter counter = {
        lowBits(fact(Key0)), lowBits(fact(Key1)), lowBits(load(step, 0)),
        terms.convert(stream, b.getI32Type()), lowBits(fact(Origin))};
    return Term::of(emitRandom(b, counter), Extent::Element);
  }

  Term pool(Reduction kind, ArrayRef<Term> args, Extent extent) {
    const auto inputs = llvm::map_to_vector(args, [&](const Term &term) {
      return terms.convert(term, b.getF64Type());
    });
    // The pool of clipping must neither move the rule's, nor be moved by them.
    auto op = PoolOp::create(b, kind, inputs, extent,
                             isInTransform() ? 0 : ++lastKey);
    poolings.back().pools.push_back(op);
    return Term::of(op, extent);
  }

  Term reduce(Reduction kind, const Term &term, Extent extent) {
    const Extent per = extent == Extent::Block ? Extent::Element : term.written;
    if (extent < Extent::Tensor)
      return pool(kind,
                  isUniform(per) ? term : reduce(kind, term, Extent::Tensor),
                  extent);
    if (extent == Extent::Matrix && per == Extent::Element)
      return reduce(kind, reduce(kind, term, Extent::Row), extent);
    return Term::of(ReduceOp::create(
                        b, ReduceOp::getReducedType(b.getContext(), extent),
                        kind, terms.convert(term, b.getF32Type()), extent, per),
                    extent);
  }

  Term mean(const Term &term, Extent extent) {
    const Term sum = reduce(Reduction::Sum, term, extent);
    if (extent == Extent::Block)
      return terms.combine(Operator::Div,
                           {sum, reduce(Reduction::Sum, number(1), extent)});
    const Term whole = size(std::max(extent, Extent::Tensor));
    Term count = terms.combine(Operator::Div, {whole, size(term.written)});
    if (extent < Extent::Tensor)
      count = pool(Reduction::Sum, count, extent);
    Term result = terms.combine(Operator::Div, {sum, count});
    result.written = extent;
    return result;
  }

  PlanOp plan;
  ImplicitLocOpBuilder b;
  TermBuilder terms;
  WindowBuilder windows;
  MatrixBuilder matrices;
  Scope scope;
  std::vector<Pooling> poolings;
  uint64_t lastKey = 0;
};

struct ExpandPass : impl::ExpandPassBase<ExpandPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    for (const PlanOp plan : module.getOps<PlanOp>())
      if (failed(Expander(plan, wholeBytes).run()))
        return signalPassFailure();
    if (module.getOps<RuleOp>().empty() && module.getOps<FormatOp>().empty())
      for (FuncOp func : llvm::make_early_inc_range(module.getOps<FuncOp>()))
        func.erase();
  }
};

} // namespace
} // namespace fusestep::optim
