// Counting, looping and combining, for the emitters of a kernel.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_LOOPS_H
#define FUSESTEP_COMPILER_TARGET_CPU_LOOPS_H

#include "dialect/IR/Optim.h"

namespace fusestep::cpu {

using Values = llvm::SmallVector<mlir::Value>;

/// Counts are i64.
class LoopBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  mlir::Value index(int64_t value);
  mlir::Value add(mlir::Value x, mlir::Value y);
  mlir::Value subtract(mlir::Value x, mlir::Value y);
  /// To a multiple of a power of two.
  mlir::Value roundDown(mlir::Value count, int64_t multiple);
  mlir::Value equals(mlir::Value count, int64_t value);

  /// Builds `for (i = begin; i < end; i += step)`, threading `initial` through.
  Values loop(mlir::Value begin, mlir::Value end, int64_t step,
              mlir::ValueRange initial,
              llvm::function_ref<Values(mlir::Value, mlir::ValueRange)> body);
  void loop(mlir::Value begin, mlir::Value end, int64_t step,
            llvm::function_ref<void(mlir::Value)> body);
  void branch(mlir::Value condition, llvm::function_ref<void()> ifTrue,
              llvm::function_ref<void()> ifFalse);
  void unless(mlir::Value condition, llvm::function_ref<void()> body);

  mlir::FloatAttr getIdentity(optim::Reduction kind);
  /// Lane by lane. `max` and `min` pass over a NaN in `next`.
  mlir::Value combine(optim::Reduction kind, mlir::Value partial,
                      mlir::Value next);
  /// Folds a vector in halves, down to a scalar; a scalar passes through.
  mlir::Value finish(optim::Reduction kind, mlir::Value partial);
};

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_LOOPS_H
