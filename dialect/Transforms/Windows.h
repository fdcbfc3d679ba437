// Window state as integers, whose lowest bit is the newest.

#ifndef FUSESTEP_DIALECT_TRANSFORMS_WINDOWS_H
#define FUSESTEP_DIALECT_TRANSFORMS_WINDOWS_H

#include "dialect/Transforms/Terms.h"

namespace fusestep::optim {

class WindowBuilder {
public:
  WindowBuilder(mlir::ImplicitLocOpBuilder &builder, bool wholeBytes)
      : b(builder), wholeBytes(wholeBytes) {}

  /// Declares the planes that stand for `buffer`, and reads them.
  Term load(BufferOp buffer);
  void store(const Term &window, BufferOp buffer);

  /// `push`, `flips`, `ones`, or `select` between windows.
  Term apply(Operator op, llvm::ArrayRef<Term> args);

private:
  mlir::Value constant(mlir::Type type, uint64_t bits);
  mlir::Value resize(mlir::Value value, mlir::Type type);
  /// How many of the low `length` bits are set.
  Term count(mlir::Value bits, unsigned length);

  mlir::ImplicitLocOpBuilder &b;
  /// No plane packs the bits of several elements together.
  bool wholeBytes;
  /// The newest bits come first.
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<BufferOp>> planes;
};

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_TRANSFORMS_WINDOWS_H
