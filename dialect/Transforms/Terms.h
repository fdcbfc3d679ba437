// The operators that work on each value by itself, as arith and math.

#ifndef FUSESTEP_DIALECT_TRANSFORMS_TERMS_H
#define FUSESTEP_DIALECT_TRANSFORMS_TERMS_H

#include "dialect/IR/Optim.h"

namespace fusestep::optim {

/// How a value fills matrices.
struct Layout {
  [[nodiscard]] Space getSeen() const {
    const Space space = stored.value_or(Space());
    return transposed ? space.transposed() : space;
  }

  /// Nothing for a value that fits any shape.
  std::optional<Space> stored;
  /// The spec sees the transpose of what is computed.
  bool transposed = false;
  /// Why the value has no meaning, and where. That is no error in a branch that
  /// options or traits leave aside.
  mlir::StringAttr fault;
  mlir::LocationAttr faultLoc;
};

/// A value during expansion: a constant, which has no type until it is used, a
/// number of type i1, i32, f32 or f64, or a window in an i32 or i64.
struct Term {
  static Term number(double constant) { return {.constant = constant}; }
  static Term of(mlir::Value value, Extent extent) {
    return {.value = value, .extent = extent, .written = extent};
  }

  [[nodiscard]] bool isConstant() const { return !value; }
  [[nodiscard]] bool hasWidth(unsigned bits) const {
    return value && value.getType().isInteger(bits);
  }
  [[nodiscard]] bool isWhole() const;

  mlir::Value value = nullptr;
  double constant = 0;
  Extent extent = Extent::Constant;
  /// The extent in the spec, before anything was folded away. It decides how
  /// often a reduction counts the value.
  Extent written = Extent::Constant;
  /// The length of a window, or zero.
  unsigned window = 0;
  Layout layout = Layout();
};

class TermBuilder {
public:
  explicit TermBuilder(mlir::ImplicitLocOpBuilder &builder) : b(builder) {}

  /// Applies an operator that has a definition in f64.
  Term combine(Operator op, llvm::ArrayRef<Term> args);

  /// To i32, f32 or f64.
  mlir::Value convert(const Term &term, mlir::Type type);
  mlir::Value truth(const Term &term);
  mlir::Value integer(int64_t value);

private:
  mlir::Value real(double value, mlir::Type type);
  llvm::SmallVector<mlir::Value> convertAll(llvm::ArrayRef<Term> terms,
                                            mlir::Type type);
  Term foldOrEmit(Operator op, llvm::ArrayRef<Term> args);
  mlir::Value emit(Operator op, llvm::ArrayRef<Term> args, mlir::Type type);
  mlir::Value emitLdexp(mlir::Value x, mlir::Value power);
  mlir::Value emitExponent(mlir::Value x);
  mlir::Value emitInteger(Operator op, llvm::ArrayRef<mlir::Value> x);
  mlir::Value emitReal(Operator op, llvm::ArrayRef<mlir::Value> x);

  mlir::ImplicitLocOpBuilder &b;
};

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_TRANSFORMS_TERMS_H
