// The operators that work on whole matrices, and the shapes of all values.

#ifndef FUSESTEP_DIALECT_TRANSFORMS_MATRICES_H
#define FUSESTEP_DIALECT_TRANSFORMS_MATRICES_H

#include "dialect/Transforms/Terms.h"

namespace fusestep::optim {

/// Nothing is ever moved to transpose it. Each shape has one way to be stored,
/// with the weight's rows first and its columns last, and a product is turned
/// round so as to come out that way.
class MatrixBuilder {
public:
  explicit MatrixBuilder(mlir::ImplicitLocOpBuilder &builder) : b(builder) {}

  /// `matmul`, `transpose` or `leading`.
  Term apply(Operator op, llvm::ArrayRef<Term> args);

  /// The layout of what is computed from `args`, element by element.
  Layout merge(llvm::ArrayRef<Term> args);
  /// The layout of a reduction of such a value.
  Layout reduce(const Layout &layout, Extent extent);
  /// Reports a value that has no meaning, or that does not fit `buffer`.
  mlir::LogicalResult verifyStore(const Term &term, BufferOp buffer);

private:
  Layout fail(const llvm::Twine &message);
  Term multiply(Term left, Term right);
  Term findLeading(const Term &source, const Term &old);
  mlir::Value stage(const Term &term);

  mlir::ImplicitLocOpBuilder &b;
};

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_TRANSFORMS_MATRICES_H
