#include "dialect/Transforms/Matrices.h"

#include "dialect/IR/Extents.h"
#include "dialect/Transforms/Passes.h"

using namespace mlir;

namespace fusestep::optim {
namespace {

bool isStoredTransposed(Space space) {
  return space.rows != space.columns && (space.rows == Space::weightColumns ||
                                         space.columns == Space::weightRows);
}

std::string describe(const Layout &layout) {
  return "(" + layout.getSeen().str() + ")";
}

Term withLayout(Term term, const Layout &layout) {
  term.layout = layout;
  term.written = Extent::Element;
  return term;
}

} // namespace

Layout MatrixBuilder::fail(const Twine &message) {
  return {std::nullopt, false, b.getStringAttr(message), b.getLoc()};
}

Layout MatrixBuilder::merge(ArrayRef<Term> args) {
  Layout merged;
  for (const Term &arg : args) {
    const Layout &next = arg.layout;
    if (next.fault)
      return next;
    if (!merged.stored && !next.stored)
      merged.transposed |= next.transposed;
    else if (!merged.stored)
      merged = next;
    else if (next.stored && next.getSeen() != merged.getSeen())
      return fail("cannot combine the shapes " + describe(merged) + " and " +
                  describe(next));
    else if (next.stored && next.transposed != merged.transposed)
      return fail("cannot combine a square matrix with a transposed one, "
                  "element by element");
  }
  return merged;
}

Layout MatrixBuilder::reduce(const Layout &layout, Extent extent) {
  if (layout.fault || extent == Extent::Block)
    return layout;
  if (layout.stored && layout.getSeen() != Space())
    return fail("cannot reduce a value of the shape " + describe(layout) +
                "; only the weight's shape has rows, columns and sums");
  Layout reduced;
  if (!isUniform(extent))
    reduced.stored = Space();
  return reduced;
}

LogicalResult MatrixBuilder::verifyStore(const Term &term, BufferOp buffer) {
  const Layout &layout = term.layout;
  if (layout.fault)
    return emitError(layout.faultLoc, layout.fault.getValue());
  const Space space = Space::of(buffer.getShapeAttr());
  if (layout.stored && (layout.getSeen() != space || layout.transposed))
    return b.emitError("expected a value of the shape (")
           << space.str() << ") for " << buffer.getNameAttr() << ", found "
           << (layout.transposed ? "a transposed one of " : "")
           << describe(layout);
  return success();
}

Value MatrixBuilder::stage(const Term &term) {
  return StageOp::create(
      b, TermBuilder(b).convert(term, b.getF32Type()),
      term.layout.stored.value_or(Space()).toAttr(b.getContext()),
      /*narrow=*/false);
}

Term MatrixBuilder::apply(Operator op, ArrayRef<Term> args) {
  for (const Term &arg : args)
    if (arg.layout.fault)
      return withLayout(Term::number(0), arg.layout);
  // Random numbers and dropped state fit any shape. Where nothing has given
  // them one, they have the weight's.
  const auto fillsMatrices = [](const Term &term) {
    return term.layout.stored || !isUniform(term.written);
  };
  if (op == Operator::Transpose) {
    Term term = args[0];
    term.layout.transposed = fillsMatrices(term) && !term.layout.transposed;
    return term;
  }
  if (!llvm::all_of(args, fillsMatrices))
    return withLayout(Term::number(0),
                      fail("expected matrices for '" + getInfo(op).spelling +
                           "', found a value with no shape"));
  return op == Operator::Matmul ? multiply(args[0], args[1])
                                : findLeading(args[0], args[1]);
}

Term MatrixBuilder::multiply(Term left, Term right) {
  if (left.layout.getSeen().columns != right.layout.getSeen().rows)
    return withLayout(Term::number(0), fail("cannot multiply the shapes " +
                                            describe(left.layout) + " and " +
                                            describe(right.layout)));
  Space space = {left.layout.getSeen().rows, right.layout.getSeen().columns};
  const bool turned = isStoredTransposed(space);
  if (turned) {
    std::swap(left, right);
    space = space.transposed();
  }
  const Value first = stage(left);
  const Value second = stage(right);
  const Value one = arith::ConstantOp::create(b, b.getF32FloatAttr(1));
  auto product = MatrixOp::create(
      b, Routine::Product, left.layout.transposed != turned,
      right.layout.transposed != turned, /*result_transposed=*/false,
      /*symmetric=*/false, first, second, /*addend=*/nullptr, one,
      /*beta=*/nullptr, /*guard=*/nullptr, space.toAttr(b.getContext()));
  return withLayout(Term::of(product, Extent::Element),
                    {space, turned, {}, {}});
}

Term MatrixBuilder::findLeading(const Term &source, const Term &old) {
  if (source.layout.getSeen().rows != old.layout.getSeen().rows)
    return withLayout(Term::number(0),
                      fail("the singular vectors of the shape " +
                           describe(source.layout) + " cannot have the shape " +
                           describe(old.layout)));
  const Value first = stage(source);
  auto fallback = stage(old).getDefiningOp<StageOp>();
  auto leading = MatrixOp::create(
      b, Routine::Leading, source.layout.transposed, /*right_transposed=*/false,
      old.layout.transposed, /*symmetric=*/false, first, /*right=*/nullptr,
      fallback, /*alpha=*/nullptr, /*beta=*/nullptr, /*guard=*/nullptr,
      fallback.getShapeAttr());
  return withLayout(
      Term::of(leading, Extent::Element),
      {old.layout.stored.value_or(Space()), old.layout.transposed, {}, {}});
}

} // namespace fusestep::optim
