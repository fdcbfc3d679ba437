// Orders the work on one block round its reductions.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_STAGES_H
#define FUSESTEP_COMPILER_TARGET_CPU_STAGES_H

#include "dialect/IR/Optim.h"

namespace fusestep::cpu {

/// A reduction's result is known only after a loop over the whole block, so
/// what uses it belongs to a later stage, with a loop of its own.
struct Stage {
  /// Runs once for the block, before the loop.
  llvm::SmallVector<mlir::Operation *> once;
  /// Runs for each element.
  llvm::SmallVector<mlir::Operation *> loop;
  /// Gathered by the loop, for the next stage.
  llvm::SmallVector<optim::ReduceOp> reductions;
};

struct Stages {
  explicit Stages(optim::PhaseOp phase);

  /// Runs once for the call.
  llvm::SmallVector<mlir::Operation *> uniform;
  llvm::SmallVector<Stage> stages;
  /// Element values that a later stage needs. They wait on the stack, which for
  /// one block stays in the first-level cache.
  llvm::SetVector<mlir::Value> carried;
};

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_STAGES_H
